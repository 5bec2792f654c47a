#include "reference/conv_gradients.hpp"

#include <algorithm>

#include "reference/derivatives.hpp"

namespace gemmet::reference {
namespace {

/// Calls `visit` with each index of dimensions `first` and later, the others being 0.
template <class Visit>
void for_each_index(const Dims& sizes, int first, const Visit& visit) {
  Dims index = sizes;
  std::int64_t count = 1;
  for (int dim = 0; dim < sizes.size(); ++dim) {
    index[dim] = 0;
    if (dim >= first) count *= sizes[dim];
  }
  for (; count > 0; --count) {
    visit(index);
    for (int dim = sizes.size() - 1; dim >= first && ++index[dim] == sizes[dim]; --dim) {
      index[dim] = 0;
    }
  }
}

/// Which elements a weight joins: one of the fine image, which a convolution reads, and one of the
/// coarse image, which it writes. A transposed convolution goes the other way.
class Links {
 public:
  Links(const Dims& x, const Dims& w, const Dims& out, const ConvTransposeOptions& options,
        bool transposed)
      : fine_(transposed ? out : x),
        coarse_(transposed ? x : out),
        w_(w),
        filters_(w[0] / options.groups),
        is_flipped_(options.mode == ConvMode::convolution) {
    for (int dim = 2; dim < w.size(); ++dim) {
      Axis& axis = axes_[dim - 2];
      axis = {per_axis(options.stride, dim - 2), per_axis(options.dilation, dim - 2)};
      if (transposed && options.padding.is_same()) {
        const std::int64_t full = ((x[dim] - 1) * axis.stride) + ((w[dim] - 1) * axis.dilation) +
                                  1 + per_axis(options.output_padding, dim - 2);
        axis.before = std::max<std::int64_t>(full - out[dim], 0) / 2;
      } else {
        axis.before =
            padding_of(options.padding, dim - 2, fine_[dim], w[dim], axis.stride, axis.dilation)
                .before;
      }
    }
  }

  /// Each of these three calls `visit(fine, weight, coarse)` for the links of one element.
  template <class Visit>
  void of_fine(const Dims& fine, const Visit& visit) const {
    for_each_index(w_, 2, [&](Dims weight) {
      Dims coarse = fine;
      for (int dim = 2; dim < w_.size(); ++dim) {
        const std::int64_t start = fine[dim] - shift(dim, weight);
        coarse[dim] = start / axes_[dim - 2].stride;
        if (start < 0 || start % axes_[dim - 2].stride != 0 || coarse[dim] >= coarse_[dim]) return;
      }
      weight[1] = fine[1] % w_[1];
      for (std::int64_t filter = 0; filter < filters_; ++filter) {
        weight[0] = coarse[1] = (fine[1] / w_[1] * filters_) + filter;
        visit(fine, weight, coarse);
      }
    });
  }

  template <class Visit>
  void of_coarse(const Dims& coarse, const Visit& visit) const {
    for_each_index(w_, 1, [&](Dims weight) {
      weight[0] = coarse[1];
      follow(weight, coarse, visit);
    });
  }

  template <class Visit>
  void of_weight(const Dims& weight, const Visit& visit) const {
    for_each_index(coarse_, 2, [&](Dims coarse) {
      coarse[1] = weight[0];
      for (coarse[0] = 0; coarse[0] < coarse_[0]; ++coarse[0]) follow(weight, coarse, visit);
    });
  }

 private:
  struct Axis {
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    std::int64_t before = 0;
  };

  std::int64_t shift(int dim, const Dims& weight) const {
    const std::int64_t tap = is_flipped_ ? w_[dim] - 1 - weight[dim] : weight[dim];
    return (tap * axes_[dim - 2].dilation) - axes_[dim - 2].before;
  }

  template <class Visit>
  void follow(const Dims& weight, const Dims& coarse, const Visit& visit) const {
    Dims fine = coarse;
    fine[1] = (weight[0] / filters_ * w_[1]) + weight[1];
    for (int dim = 2; dim < w_.size(); ++dim) {
      fine[dim] = (coarse[dim] * axes_[dim - 2].stride) + shift(dim, weight);
      if (fine[dim] < 0 || fine[dim] >= fine_[dim]) return;
    }
    visit(fine, weight, coarse);
  }

  Dims fine_;
  Dims coarse_;
  Dims w_;
  /// Of one group.
  std::int64_t filters_;
  bool is_flipped_;
  std::array<Axis, 3> axes_;
};

Expected forward(const ConstView& x, const ConstView& w, const ConstView& out,
                 const ConvTransposeOptions& options, bool transposed, const Dims& index) {
  const Links links{x.shape(), w.shape(), out.shape(), options, transposed};
  Sum sum;
  const auto add = [&](const Dims& fine, const Dims& weight, const Dims& coarse) {
    sum.add(read(x, transposed ? coarse : fine), read(w, weight));
  };
  if (transposed) {
    links.of_fine(index, add);
  } else {
    links.of_coarse(index, add);
  }
  return apply_epilogue(sum, x.dtype(), out, options, index, {index[1]});
}

}  // namespace

Expected conv_transpose(const ConstView& x, const ConstView& w, const ConstView& out,
                        const ConvTransposeOptions& options, const Dims& index) {
  return forward(x, w, out, options, true, index);
}

ConvTransposeOptions as_transposed(const ConvOptions& options) {
  return {options.bias,          options.residual, options.activation,
          options.stride,        options.padding,  0,
          options.dilation,      options.groups,   options.mode,
          options.alpha,         options.beta,     options.precision,
          options.deterministic, options.tune,     options.preactivation};
}

/// A sum of products with dz, whose errors it carries.
class ConvBackward::Total {
 public:
  void add(const Expected& dz, Value factor) {
    sum_.add(dz.value, factor);
    error_ += dz.tolerance * size_of(factor);
  }

  Expected result(DType input, const ConstView& gradient, const Dims& index,
                  const MatmulOptions& epilogue) {
    sum_.has_small_integers = sum_.has_small_integers && error_ == 0;
    Expected expected = apply_epilogue(sum_, input, gradient, epilogue, index, {});
    expected.tolerance += 1.01 * error_ * size_of(value_of(epilogue.alpha));
    return expected;
  }

 private:
  Sum sum_;
  double error_ = 0;
};

ConvBackward::ConvBackward(const ConstView& x, const ConstView& w, const ConstView& dout,
                           const ConvTransposeOptions& options, bool transposed, bool accumulate)
    : x_(x),
      w_(w),
      dout_(dout),
      options_(options),
      transposed_(transposed),
      accumulate_(accumulate) {
  const Activation activation = options.activation;
  if (activation.kind() == ActivationKind::identity) return;
  ConvTransposeOptions linear = options;
  linear.activation = {};
  const Format stored = format_of(dout.dtype());
  for_each_index(dout.shape(), 0, [&](const Dims& index) {
    const Expected z = options.preactivation ? Expected{read(*options.preactivation, index)}
                                             : forward(x, w, dout, linear, transposed, index);
    const double upstream = read(dout, index).real();
    const double value = upstream * slope_of(activation, z.value.real());
    double error = std::abs(upstream) * slope_error(activation, z.value.real(), z.tolerance);
    if (activation.kind() > ActivationKind::clipped_relu) {
      // It is computed in the accumulators' type, and kept in dout's.
      error += 16 / exact_limit(dout.dtype()) * std::abs(upstream) * (1 + size_of(z.value));
      error += stored.roundoff * (std::abs(value) + error + stored.least_normal);
    }
    dz_.push_back({value, error});
  });
}

Expected ConvBackward::dz(const Dims& index) const {
  if (dz_.empty()) return {read(dout_, index)};
  std::int64_t position = 0;
  for (int dim = 0; dim < index.size(); ++dim) {
    position = (position * dout_.shape()[dim]) + index[dim];
  }
  return dz_[position];
}

Expected ConvBackward::dx(const ConstView& gradient, const Dims& index) const {
  const Links links{x_.shape(), w_.shape(), dout_.shape(), options_, transposed_};
  Total total;
  const auto add = [&](const Dims& fine, const Dims& weight, const Dims& coarse) {
    total.add(dz(transposed_ ? fine : coarse), read(w_, weight));
  };
  if (transposed_) {
    links.of_coarse(index, add);
  } else {
    links.of_fine(index, add);
  }
  return total.result(x_.dtype(), gradient, index,
                      {.alpha = options_.alpha, .precision = options_.precision});
}

Expected ConvBackward::dw(const ConstView& gradient, const Dims& index) const {
  Total total;
  Links{x_.shape(), w_.shape(), dout_.shape(), options_, transposed_}.of_weight(
      index, [&](const Dims& fine, const Dims& /*weight*/, const Dims& coarse) {
        total.add(dz(transposed_ ? fine : coarse), read(x_, transposed_ ? coarse : fine));
      });
  return total.result(
      x_.dtype(), gradient, index,
      {.alpha = options_.alpha, .beta = accumulate_ ? 1 : 0, .precision = options_.precision});
}

Expected ConvBackward::dbias(const ConstView& gradient, const Dims& index) const {
  Dims sizes = dout_.shape();
  Dims first = sizes;
  std::ranges::fill(first, 0);
  sizes[1] = 1;
  first[1] = index[0];
  return sum_of_dz(gradient, index, first, sizes, accumulate_);
}

Expected ConvBackward::dresidual(const ConstView& gradient, const Dims& index) const {
  Dims sizes = dout_.shape();
  Dims first = sizes;
  std::ranges::fill(first, 0);
  for (int dim = -gradient.rank(); dim < 0; ++dim) {
    if (gradient.shape()[dim] == 1) continue;
    sizes[dim] = 1;
    first[dim] = index[dim];
  }
  return sum_of_dz(gradient, index, first, sizes, false);
}

Expected ConvBackward::sum_of_dz(const ConstView& gradient, const Dims& index, const Dims& first,
                                 const Dims& sizes, bool accumulate) const {
  Total total;
  for_each_index(sizes, 0, [&](Dims at) {
    for (int dim = 0; dim < at.size(); ++dim) at[dim] += first[dim];
    total.add(dz(at), 1);
  });
  return total.result(dout_.dtype(), gradient, index, {.beta = accumulate ? 1 : 0});
}

}  // namespace gemmet::reference
