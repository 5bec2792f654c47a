#include "reference/attention_backward.hpp"

#include <span>

#include "reference/attention_terms.hpp"
#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

/// A value, and a bound on its error.
struct Inexact {
  double value = 0;
  double error = 0;
};

/// Where `index` lies in a row-major array of this shape. It broadcasts.
std::size_t position_in(const Dims& shape, const Dims& index) {
  std::int64_t position = 0;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const std::int64_t at = shape[dim] == 1 ? 0 : index[index.size() - shape.size() + dim];
    position = (position * shape[dim]) + at;
  }
  return static_cast<std::size_t>(position);
}

template <class Visit>
void for_each_index(const Dims& shape, int rank, const Visit& visit) {
  Dims index = shape;
  for (std::int64_t& at : index) at = 0;
  if (std::ranges::count(shape, 0) > 0) return;
  for (int dim = 0; dim >= 0;) {
    visit(index);
    for (dim = rank - 1; dim >= 0 && ++index[dim] == shape[dim]; --dim) index[dim] = 0;
  }
}

/// An operand of four dimensions, decoded once.
class Rows {
 public:
  explicit Rows(const ConstView& view) : shape_(view.shape()) {
    for_each_index(shape_, 3, [&](const Dims& index) {
      const std::int64_t first = offset_in(view, index);
      for (std::int64_t d = 0; d < shape_[3]; ++d) {
        values_.push_back(element(view, first + (d * view.strides()[3])).real());
      }
    });
  }
  std::span<const double> operator[](const Dims& index) const {
    return {&values_[position_in(shape_, index)], static_cast<std::size_t>(shape_[3])};
  }

 private:
  Dims shape_;
  std::vector<double> values_;
};

/// The sums of one gradient, whose factors may first be rounded by `rounding`.
class Sums {
 public:
  Sums(const std::optional<View>& gradient, double rounding, bool accumulate = false)
      : gradient_(gradient), rounding_(rounding) {
    if (!gradient) return;
    sums_.resize(static_cast<std::size_t>(gradient->layout().element_count()));
    if (!accumulate) return;
    for_each_index(gradient->shape(), gradient->rank(),
                   [&](const Dims& index) { add(index, {read(*gradient, index).real()}); });
  }

  /// Adds `factor` times `row`, from `index` on.
  void add(const Dims& index, Inexact factor, std::span<const double> row = one) {
    if (!gradient_) return;
    Total* total = &sums_[position_in(gradient_->shape(), index)];
    total->count += 1;
    for (const double entry : row) {
      const double addend = factor.value * entry;
      total->value += addend;
      total->size += std::abs(addend);
      total->squares += addend * addend;
      total->drift += factor.error * std::abs(entry);
      ++total;
    }
  }

  std::vector<Expected> expected(double roundoff) const {
    std::vector<Expected> all;
    double count = 0;
    for (const Total& total : sums_) {
      // A row's count stands with its first element.
      if (total.count > 0) count = total.count;
      // The factors' roundings grow like a random walk, unless the factors are equal.
      const double walk =
          std::min(total.size, (4 * std::sqrt(total.squares)) + std::abs(total.value));
      const double error = total.drift + (rounding_ * walk) +
                           (roundoff * (16 + (4 * std::sqrt(count))) * total.size);
      const Format format = format_of(gradient_->dtype());
      const double stored = format.roundoff * (std::abs(total.value) + error + format.least_normal);
      all.push_back({total.value, error == 0 ? 0 : error + stored});
    }
    return all;
  }

 private:
  static constexpr std::array one{1.0};
  struct Total {
    double value = 0;
    double size = 0;
    double squares = 0;
    double drift = 0;
    double count = 0;
  };

  const std::optional<View>& gradient_;
  double rounding_;
  std::vector<Total> sums_;
};

Inexact dot_of(std::span<const double> x, std::span<const double> y, double roundoff) {
  Inexact dot;
  for (std::size_t d = 0; d < x.size(); ++d) {
    dot.value += x[d] * y[d];
    dot.error += std::abs(x[d] * y[d]);
  }
  dot.error *= roundoff * (8 + (2 * std::sqrt(x.size())));
  return dot;
}

Inexact product(Inexact x, Inexact y, double roundoff) {
  const double value = x.value * y.value;
  return {value, (x.error * (std::abs(y.value) + y.error)) + (y.error * std::abs(x.value)) +
                     (4 * roundoff * std::abs(value))};
}

/// Each term's weight, which is never above 1.
std::vector<Inexact> weights_of(const std::vector<Term>& terms, double logsumexp, bool adds_mask,
                                DType dtype) {
  const double roundoff = 1 / exact_limit(dtype);
  // A log-sum-exp so large has lost the logarithm of the sum.
  const bool is_absorbed = adds_mask && roundoff * std::abs(logsumexp) >= 0x1p-6;
  std::vector<Inexact> weights;
  Inexact sum;
  for (const Term& term : terms) {
    const auto gap = static_cast<double>(term.score - logsumexp);
    const bool is_tie = is_absorbed && gap == 0 && term.score == term.added;
    const double error =
        (is_tie ? 0 : static_cast<double>(term.error) + (4 * roundoff * std::abs(logsumexp))) +
        (roundoff * (8 + (4 * std::abs(gap))));
    const auto weight_at = [](double exponent) { return std::exp(exponent > 0 ? 0 : exponent); };
    const double weight = weight_at(gap);
    const double drift = std::max(weight_at(gap + error) - weight, weight - weight_at(gap - error));
    const double flushed = std::min(weight, dtype == DType::f64 ? 0x1p-1021 : 0x1p-125);
    weights.push_back({weight, std::isinf(gap) ? 0 : drift + flushed});
    sum = {sum.value + weight, sum.error + weights.back().error};
  }
  if (!is_absorbed || !(sum.value > 0)) return weights;
  const Inexact inverse{1 / sum.value, sum.error / (sum.value * sum.value)};
  for (Inexact& weight : weights) weight = product(weight, inverse, roundoff);
  return weights;
}

}  // namespace

ExpectedAttentionGradients attention_backward(const ConstView& q, const ConstView& k,
                                              const ConstView& v, const ConstView& out,
                                              const ConstView& dout,
                                              const AttentionGradients& gradients,
                                              const AttentionOptions& options) {
  const AttentionInputs inputs = attention_inputs(q, k, v, options);
  const double roundoff = 1 / exact_limit(q.dtype());
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape()[3])));
  const bool adds_mask = options.mask && options.mask->dtype() != DType::u8;
  // Tensor cores take p and g in q's dtype, g before or after its scale. Small ones may be lost.
  const Format narrow = format_of(q.dtype());
  const double least = q.dtype() == DType::f16 ? 0x1p-25 : 2 * narrow.least_normal;
  const auto narrowed = [least](Inexact factor, double unit) {
    return Inexact{factor.value, factor.error + std::min(std::abs(factor.value), least * unit)};
  };
  const Rows of_q{q};
  const Rows of_k{k};
  const Rows of_v{v};
  const Rows of_out{out};
  const Rows of_dout{dout};
  Sums dq{gradients.dq, narrow.roundoff};
  Sums dk{gradients.dk, narrow.roundoff};
  Sums dv{gradients.dv, narrow.roundoff};
  Sums dmask{gradients.dmask, 0, gradients.accumulate};
  Sums dsinks{gradients.dsinks, 0, gradients.accumulate};

  for_each_index(out.shape(), 3, [&](const Dims& query) {
    const Dims row{query[0], query[1], query[2]};
    const std::vector<Term> terms = terms_of(inputs, options, query);
    const std::vector<Inexact> weights =
        weights_of(terms, read(options.logsumexp.value(), row).real(), adds_mask, q.dtype());
    Inexact delta = dot_of(of_dout[query], of_out[query], roundoff);
    if (gradients.dlogsumexp) delta.value -= read(*gradients.dlogsumexp, row).real();
    delta.error += 2 * roundoff * std::abs(delta.value);
    for (std::size_t at = 0; at < terms.size(); ++at) {
      const Term& term = terms[at];
      if (term.row < 0) {
        dsinks.add({query[1]}, product(weights[at], {-delta.value, delta.error}, roundoff));
        continue;
      }
      const Dims key{term.batch, key_head_of(inputs, query[1]), term.row, 0};
      const Inexact dp = dot_of(of_dout[query], of_v[key], roundoff);
      const Inexact ds =
          product(weights[at], {dp.value - delta.value, dp.error + delta.error}, roundoff);
      const Inexact slope{scale * term.slope, std::abs(scale) * term.slope_error};
      const Inexact g = narrowed(product(ds, slope, roundoff), 1 + std::abs(scale));
      dq.add(query, g, of_k[key]);
      dk.add(key, g, of_q[query]);
      dv.add(key, narrowed(weights[at], 1), of_dout[query]);
      dmask.add({query[0], query[1], query[2], term.column}, ds);
    }
  });
  return {dq.expected(roundoff), dk.expected(roundoff), dv.expected(roundoff),
          dmask.expected(roundoff), dsinks.expected(roundoff)};
}

}  // namespace gemmet::reference
