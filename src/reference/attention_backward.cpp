#include "reference/attention_backward.hpp"

#include <cfloat>
#include <span>

#include "reference/attention_terms.hpp"
#include "reference/bounded.hpp"

namespace gemmet::reference {
namespace {

/// An operand of four dimensions, decoded once.
class Rows {
 public:
  explicit Rows(const ConstView& view) : size_(view.shape()[3]), values_(view.shape()) {
    each_index(view.shape(), [&](const Dims& index) { values_[index] = read(view, index).real(); });
  }
  std::span<const double> operator[](const Dims& index) {
    return {&values_[index], static_cast<std::size_t>(size_)};
  }

 private:
  std::int64_t size_;
  Table<double> values_;
};

/// The sums of one gradient, whose factors may first be rounded by `rounding`.
class Sums {
 public:
  Sums(const std::optional<View>& gradient, double rounding, bool accumulate = false)
      : gradient_(gradient), rounding_(rounding), sums_(gradient ? gradient->shape() : Dims{}) {
    if (!gradient || !accumulate) return;
    each_index(gradient->shape(),
               [&](const Dims& index) { add(index, {read(*gradient, index).real()}); });
  }

  /// Adds `factor` times `row`, from `index` on.
  void add(const Dims& index, Bounded factor, std::span<const double> row = one) {
    if (!gradient_) return;
    Total* total = &sums_[index];
    for (const double entry : row) {
      const double addend = factor.value * entry;
      total->value += addend;
      total->size += std::abs(addend);
      total->squares += addend * addend;
      total->drift += factor.error * std::abs(entry);
      total->count += 1;
      ++total;
    }
  }

  std::vector<Expected> expected(double roundoff) {
    std::vector<Expected> all;
    if (!gradient_) return all;
    const Format format = format_of(gradient_->dtype());
    each_index(gradient_->shape(), [&](const Dims& index) {
      const Total& total = sums_[index];
      // The factors' roundings grow like a random walk, unless the factors are equal.
      const double walk =
          std::min(total.size, (4 * std::sqrt(total.squares)) + std::abs(total.value));
      const double error = total.drift + (rounding_ * walk) +
                           (roundoff * (16 + (4 * std::sqrt(total.count))) * total.size);
      const double stored = format.roundoff * (std::abs(total.value) + error + format.least_normal);
      // Beside the largest f64s, the bound may overflow.
      all.push_back({total.value, error == 0 ? 0 : std::min(error + stored, DBL_MAX)});
    });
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
  Table<Total> sums_;
};

Bounded dot_of(std::span<const double> x, std::span<const double> y, double roundoff) {
  Bounded dot;
  for (std::size_t d = 0; d < x.size(); ++d) {
    dot.value += x[d] * y[d];
    dot.error += std::abs(x[d] * y[d]);
  }
  dot.error *= roundoff * (8 + (2 * std::sqrt(x.size())));
  return dot;
}

Bounded product(Bounded x, Bounded y, double roundoff) {
  return (x * y) + Bounded{0, 4 * roundoff * std::abs(x.value * y.value)};
}

/// Smaller weights may be flushed.
double least_weight(DType dtype) { return dtype == DType::f64 ? 0x1p-1021 : 0x1p-125; }

/// The softmax of the scores. Only the errors of their gaps count, and ties have none.
std::vector<Bounded> softmax_of(const std::vector<Term>& terms, DType dtype) {
  const double roundoff = 1 / exact_limit(dtype);
  const Term& top = *std::ranges::max_element(terms, {}, &Term::score);
  std::vector<Bounded> weights(terms.size());
  if (top.score == -HUGE_VAL) return weights;
  // Each is a weight's least, exact and largest value.
  std::vector<std::array<double, 3>> ranges;
  std::array<double, 3> sums{};
  for (const Term& term : terms) {
    const Long gap = term.score - top.score;
    const bool is_tie = &term == &top || (gap == 0 && term.added == top.added &&
                                          term.is_repeatable && top.is_repeatable);
    const Long error = is_tie ? 0 : term.error + top.error;
    const auto at = [](Long exponent) {
      return std::exp(static_cast<double>(exponent > 50 ? 50 : exponent));
    };
    ranges.push_back({at(gap - error), at(gap), at(gap + error)});
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += ranges.back()[i];
  }
  std::ranges::transform(ranges, weights.begin(), [&](const std::array<double, 3>& range) {
    const double weight = range[1] / sums[1];
    const double drift =
        std::max(std::min(range[2] / sums[0], 1.0) - weight, weight - (range[0] / sums[2]));
    return Bounded{weight,
                   drift + (16 * roundoff * weight) + std::min(weight, least_weight(dtype))};
  });
  return weights;
}

/// Each term's weight, which is never above 1.
std::vector<Bounded> weights_of(const std::vector<Term>& terms, double logsumexp, DType dtype) {
  const double roundoff = 1 / exact_limit(dtype);
  // A log-sum-exp so large has lost the logarithm of the sum.
  if (!terms.empty() && roundoff * std::abs(logsumexp) >= 0x1p-6) return softmax_of(terms, dtype);
  std::vector<Bounded> weights;
  for (const Term& term : terms) {
    const auto gap = static_cast<double>(term.score - logsumexp);
    const double error = static_cast<double>(term.error) + (4 * roundoff * std::abs(logsumexp)) +
                         (roundoff * (8 + (4 * std::abs(gap))));
    const auto weight_at = [](double exponent) { return std::exp(exponent > 0 ? 0 : exponent); };
    const double weight = weight_at(gap);
    const double drift = std::max(weight_at(gap + error) - weight, weight - weight_at(gap - error));
    weights.push_back(
        {weight, std::isinf(gap) ? 0 : drift + std::min(weight, least_weight(dtype))});
  }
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
  // Tensor cores take p and g in q's dtype, g before or after its scale. Small ones may be lost.
  const Format narrow = format_of(q.dtype());
  const double least = q.dtype() == DType::f16 ? 0x1p-25 : 2 * narrow.least_normal;
  const auto narrowed = [least](Bounded factor, double unit) {
    return Bounded{factor.value, factor.error + std::min(std::abs(factor.value), least * unit)};
  };
  Rows of_q{q};
  Rows of_k{k};
  Rows of_v{v};
  Rows of_out{out};
  Rows of_dout{dout};
  Sums dq{gradients.dq, narrow.roundoff};
  Sums dk{gradients.dk, narrow.roundoff};
  Sums dv{gradients.dv, narrow.roundoff};
  Sums dmask{gradients.dmask, 0, gradients.accumulate};
  Sums dsinks{gradients.dsinks, 0, gradients.accumulate};

  each_index(options.logsumexp.value().shape(), [&](const Dims& row) {
    const Dims query{row[0], row[1], row[2], 0};
    const std::vector<Term> terms = terms_of(inputs, options, query);
    const std::vector<Bounded> weights =
        weights_of(terms, read(options.logsumexp.value(), row).real(), q.dtype());
    Bounded delta = dot_of(of_dout[query], of_out[query], roundoff);
    if (gradients.dlogsumexp) delta.value -= read(*gradients.dlogsumexp, row).real();
    delta.error += 2 * roundoff * std::abs(delta.value);
    for (std::size_t at = 0; at < terms.size(); ++at) {
      const Term& term = terms[at];
      if (term.row < 0) {
        dsinks.add({query[1]}, product(weights[at], {-delta.value, delta.error}, roundoff));
        continue;
      }
      const Dims key{term.batch, key_head_of(inputs, query[1]), term.row, 0};
      const Bounded dp = dot_of(of_dout[query], of_v[key], roundoff);
      const Bounded ds = product(weights[at], dp - delta, roundoff);
      const Bounded slope{scale * term.slope, std::abs(scale) * term.slope_error};
      Bounded g = narrowed(product(ds, slope, roundoff), 1 + std::abs(scale));
      // With a tiny scale, the bound itself underflows.
      if (ds.error > 0 && scale != 0) g.error += 4 * DBL_TRUE_MIN;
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
