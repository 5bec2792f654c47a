#include "reference/row_gradients.hpp"

#include <algorithm>

#include "reference/bounded.hpp"
#include "reference/layers.hpp"

namespace gemmet::reference {
namespace {

/// Its range holds the square of any f64.
using Long = long double;

double real_at(const ConstView& view, const Dims& index) { return read(view, index).real(); }

Bounded near(Long value, Long error) {
  return {static_cast<double>(value), static_cast<double>(error)};
}

/// Calls `visit` with the indices of each row, which runs along the dimensions from `first` up to
/// `end`, and with the row's own index, which lacks those.
void each_row(const Dims& shape, int first, int end,
              const std::function<void(const std::vector<Dims>&, const Dims&)>& visit) {
  Dims outer;
  Dims inner;
  for (int dim = 0; dim < shape.size(); ++dim) {
    (dim >= first && dim < end ? inner : outer).push_back(shape[dim]);
  }
  each_index(outer, [&](const Dims& row) {
    std::vector<Dims> indices;
    each_index(inner, [&](const Dims& column) {
      Dims& index = indices.emplace_back(shape);
      for (int dim = 0; dim < shape.size(); ++dim) {
        index[dim] =
            dim < first ? row[dim] : (dim < end ? column[dim - first] : row[dim - end + first]);
      }
    });
    visit(indices, row);
  });
}

std::vector<Expected> listed(const Dims& shape, const std::function<Expected(const Dims&)>& at) {
  std::vector<Expected> all;
  each_index(shape, [&](const Dims& index) { all.push_back(at(index)); });
  return all;
}

/// For many equal addends, whose sum in f64 would itself drift beyond the bound.
class LongSum {
 public:
  void add(Bounded term) {
    bound_.add(term);
    value_ += term.value;
  }
  Bounded total(DType dtype) const { return near(value_, bound_.total(dtype).error); }

 private:
  BoundedSum bound_;
  Long value_ = 0;
};

/// A gradient, which may be absent, that is summed where its operand was broadcast.
class Gradient {
 public:
  Gradient(const std::optional<View>& view, bool accumulate)
      : view_(view), sums_(view ? view->shape() : Dims{}) {
    if (!view || !accumulate) return;
    each_index(view->shape(), [&](const Dims& at) { sums_[at].add({real_at(*view, at)}); });
  }

  void add(const Dims& index, Bounded addend) { sums_[index].add(addend); }
  std::vector<Expected> expected() {
    if (!view_) return {};
    return listed(view_->shape(), [&](const Dims& at) {
      return expected_in(view_->dtype(), sums_[at].total(sums_dtype(view_->dtype())));
    });
  }

 private:
  std::optional<View> view_;
  Table<BoundedSum> sums_;
};

/// What the norm is of, which rounds as it does in the forward pass.
Long input_at(const ConstView& x, const LayerNormOptions& options, const Dims& at) {
  if (options.sum) return real_at(*options.sum, at);
  if (!options.residual) return real_at(x, at);
  const double half = (real_at(x, at) / 2) + (real_at(*options.residual, at) / 2);
  return 2 * Long{rounded(half, format_of(sums_dtype(x.dtype())))};
}

double weight_of(const CrossEntropyOptions& options, std::int64_t label) {
  return options.weight ? real_at(*options.weight, {label}) : 1;
}

/// A row's log_softmax, and its logsumexp last.
std::vector<Long> log_probabilities(const ConstView& logits, const std::vector<Dims>& row) {
  std::vector<Long> values;
  Long top = std::numeric_limits<Long>::lowest();
  for (const Dims& at : row) top = std::max(top, values.emplace_back(real_at(logits, at)));
  Long sum = 0;
  for (const Long value : values) sum += std::exp(value - top);
  for (Long& value : values) value = value - top - std::log(sum);
  values.push_back(top + std::log(sum));
  return values;
}

}  // namespace

NormGradients norm_backward(const ConstView& x, const ConstView& dout,
                            const RowNormGradients& gradients, const LayerNormOptions& options,
                            bool is_centred) {
  const DType wide = sums_dtype(x.dtype());
  Gradient dx{gradients.dx, false};
  Gradient dresidual{gradients.dresidual, false};
  Gradient dscale{gradients.dscale, gradients.accumulate};
  Gradient dbias{gradients.dbias, gradients.accumulate};
  const auto add_row = [&](const std::vector<Dims>& row, const Dims& /*index*/) {
    if (row.empty()) return;
    std::vector<Long> scores;
    scores.reserve(row.size());
    for (const Dims& at : row) scores.push_back(input_at(x, options, at));
    const Long inverse = 1 / std::sqrt(centre_row(scores, is_centred).variance + options.epsilon);
    for (Long& score : scores) score *= inverse;
    // The forward pass's bound, which does not grow with the mean.
    const auto count = static_cast<double>(row.size());
    const double error = (16 + (2 * std::sqrt(count))) * format_of(wide).roundoff;
    const auto score_at = [&](std::size_t i) {
      return near(scores[i], error * (std::abs(scores[i]) + (is_centred ? 1 : 0)));
    };
    const auto upstream_at = [&](const Dims& at) {
      const double scaled = real_at(dout, at) * (options.scale ? real_at(*options.scale, at) : 1);
      return near(scaled, 4 * format_of(wide).roundoff * std::abs(scaled));
    };
    BoundedSum upstreams;
    BoundedSum products;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (is_centred) upstreams.add(upstream_at(row[i]));
      products.add(upstream_at(row[i]) * score_at(i));
    }
    const Bounded mean_upstream = upstreams.total(wide) * Bounded{1 / count};
    const Bounded mean_product = products.total(wide) * Bounded{1 / count};
    for (std::size_t i = 0; i < row.size(); ++i) {
      const Dims& at = row[i];
      Bounded own = (upstream_at(at) - mean_upstream - (score_at(i) * mean_product)) *
                    near(inverse, error * inverse);
      if (gradients.dsum) own = own + Bounded{real_at(*gradients.dsum, at)};
      own = own.stored_as(wide, 2);
      dx.add(at, own);
      dresidual.add(at, own);
      dscale.add(at, score_at(i) * Bounded{real_at(dout, at)});
      dbias.add(at, {real_at(dout, at)});
    }
  };
  each_row(x.shape(), (options.axis + x.rank()) % x.rank(), x.rank(), add_row);
  return {dx.expected(), dscale.expected(), dbias.expected(), dresidual.expected()};
}

std::vector<Expected> softmax_backward(const ConstView& out, const ConstView& dout,
                                       const SoftmaxOptions& options, bool is_log) {
  const DType wide = sums_dtype(out.dtype());
  const int axis = (options.axis + out.rank()) % out.rank();
  const Bounded scale = Bounded{value_of(options.scale).real()}.stored_as(wide);
  Table<Bounded> dx{out.shape()};
  each_row(out.shape(), axis, axis + 1, [&](std::vector<Dims> row, const Dims& /*index*/) {
    if (!row.empty()) row.resize(unmasked(out, options, axis, row.front()));
    BoundedSum terms;
    for (const Dims& at : row) {
      terms.add(Bounded{(is_log ? 1 : real_at(out, at)) * real_at(dout, at)}.stored_as(wide));
    }
    const Bounded sum = terms.total(wide);
    for (const Dims& at : row) {
      const Bounded upstream{real_at(dout, at)};
      const double y = real_at(out, at);
      const double error = std::isinf(y) ? 0 : (8 + (2 * std::abs(y))) * format_of(wide).roundoff;
      const Bounded probability{std::exp(y), (error * std::exp(y)) + format_of(wide).least_normal};
      const Bounded unscaled =
          is_log ? upstream - (probability * sum) : (upstream - sum) * Bounded{y};
      dx[at] = (unscaled * scale).stored_as(wide, 4);
    }
  });
  return listed(out.shape(), [&](const Dims& at) { return expected_in(out.dtype(), dx[at]); });
}

Loss cross_entropy(const ConstView& logits, const ConstView& targets,
                   const std::optional<ConstView>& dout, DType out,
                   const CrossEntropyOptions& options) {
  const DType wide = sums_dtype(logits.dtype());
  const double roundoff = format_of(wide).roundoff;
  const int axis = logits.rank() == 1 ? 0 : 1;
  const auto classes = static_cast<double>(logits.shape()[axis]);
  const auto target_at = [&](const Dims& at) {
    return static_cast<std::int64_t>(real_at(targets, at));
  };
  Long divisor = 0;
  each_index(targets.shape(), [&](const Dims& at) {
    if (target_at(at) != options.ignore_index) divisor += weight_of(options, target_at(at));
  });
  if (options.reduction != LossReduction::mean) divisor = 1;

  const Long most_subtracted = wide == logits.dtype() ? 16 : 1024;
  Loss loss;
  LongSum total;
  Table<Bounded> dlogits{logits.shape()};
  each_row(logits.shape(), axis, axis + 1, [&](const std::vector<Dims>& row, const Dims& index) {
    const std::vector<Long> logs = log_probabilities(logits, row);
    // log_softmax's bound. A logsumexp that is given adds its own rounding, up to a limit.
    const auto error_of = [&](Long log) {
      return std::isinf(log) ? 0 : roundoff * (32 + (4 * std::abs(log)) + (2 * std::sqrt(classes)));
    };
    const Long lost = dout && options.logsumexp
                          ? error_of(std::min<Long>(std::abs(logs.back()), most_subtracted))
                          : 0;
    loss.logsumexp.push_back(expected_in(wide, near(logs.back(), error_of(logs.back()))));
    LongSum terms;
    if (const std::int64_t target = target_at(index); target != options.ignore_index) {
      const auto share_of = [&](std::int64_t label) {
        return weight_of(options, label) * ((label == target ? 1 - options.label_smoothing : 0) +
                                            (options.label_smoothing / classes));
      };
      Long shares = 0;
      for (std::int64_t label = 0; label < std::ssize(row); ++label) {
        shares += share_of(label);
        if (label != target && options.label_smoothing == 0) continue;
        terms.add(near(-logs[label], error_of(logs[label])) * Bounded{share_of(label)});
      }
      const Long upstream = (dout ? real_at(*dout, index) : 1) / divisor;
      for (std::int64_t label = 0; label < std::ssize(row); ++label) {
        const Long probability = std::exp(logs[label]);
        const Long error = (shares * ((probability * (error_of(logs[label]) + lost)) +
                                      format_of(wide).least_normal)) +
                           (8 * roundoff * share_of(label));
        dlogits[row[label]] =
            near(upstream * ((shares * probability) - share_of(label)), std::abs(upstream) * error);
      }
    }
    const Bounded own = terms.total(wide);
    total.add(own);
    loss.out.push_back(expected_in(out, own));
  });
  if (options.reduction != LossReduction::none) {
    loss.out = {expected_in(out, total.total(wide) * near(1 / divisor, 0))};
  }
  loss.dlogits = listed(logits.shape(),
                        [&](const Dims& at) { return expected_in(logits.dtype(), dlogits[at]); });
  return loss;
}

}  // namespace gemmet::reference
