#include <utility>

#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

Value at(const ConstView& x, std::int64_t index) { return element(x, index * x.strides()[0]); }

Expected expected_of(const Sum& sum, DType input, DType result) {
  if (sum.has_small_integers && sum.size < exact_limit(input)) return exactly(sum.value, result);
  const Format stored = format_of(result);
  const double error =
      (8 + (2 * std::sqrt(sum.terms))) * std::min(format_of(input).roundoff, 0x1p-24) * sum.size;
  return {sum.value,
          error + (stored.roundoff * (size_of(sum.value) + error + (2 * stored.least_normal)))};
}

/// A long sum of equal terms drifts in f64 by more than the bound that it is to check.
template <class AddTerm>
Sum wide_sum(std::int64_t count, const AddTerm& add_term) {
  Sum sum;
  std::complex<long double> total;
  for (std::int64_t i = 0; i < count; ++i) {
    add_term(sum, i);
    total += std::exchange(sum.value, 0);
  }
  sum.value = Value{total};
  return sum;
}

}  // namespace

Expected asum(const ConstView& x, DType result) {
  const Sum sum =
      wide_sum(x.shape()[0], [&](Sum& own, std::int64_t i) { own.add(1, size_of(at(x, i))); });
  return expected_of(sum, x.dtype(), result);
}

Expected nrm2(const ConstView& x, DType result) {
  static_assert(std::numeric_limits<long double>::max_exponent > 4096, "it must hold any square");
  long double squares = 0;
  for (std::int64_t i = 0; i < x.shape()[0]; ++i) {
    const std::complex<long double> value{at(x, i)};
    squares += (value.real() * value.real()) + (value.imag() * value.imag());
  }
  const auto norm = static_cast<double>(std::sqrt(squares));
  return expected_of({.value = norm,
                      .size = norm,
                      .terms = static_cast<double>(x.shape()[0]),
                      .has_small_integers = false},
                     x.dtype(), result);
}

Expected dot(const ConstView& x, const ConstView& y, DType result) {
  const Sum sum =
      wide_sum(x.shape()[0], [&](Sum& own, std::int64_t i) { own.add(at(x, i), at(y, i)); });
  return expected_of(sum, x.dtype(), result);
}

Expected iamax(const ConstView& x) {
  double largest = -1;
  std::int64_t index = -1;
  for (std::int64_t i = 0; i < x.shape()[0] && !std::isnan(largest); ++i) {
    double size = size_of(at(x, i));
    // BLAS adds the two parts in their own precision, which decides what is a tie.
    if (x.dtype() == DType::c64) size = static_cast<float>(size);
    if (size <= largest) continue;
    largest = size;
    index = i;
  }
  return {static_cast<double>(index)};
}

Expected axpy(const Scalar& alpha, const ConstView& x, const ConstView* y, std::int64_t index) {
  Sum sum;
  sum.add(value_of(alpha), at(x, index));
  if (y != nullptr) sum.add(1, at(*y, index));
  return expected_of(sum, x.dtype(), x.dtype());
}

Expected syrk(const ConstView& a, const ConstView& c, const blas::SyrkOptions& options,
              const Dims& index) {
  const bool is_upper = options.triangle == blas::Triangle::upper;
  if (is_upper ? index[0] > index[1] : index[0] < index[1]) return {read(c, index)};
  return matmul(a, a.t(), c, {.alpha = options.alpha, .beta = options.beta}, index);
}

Expected trsm(const ConstView& a, const ConstView& b, const blas::TrsmOptions& options,
              const Dims& index) {
  const bool is_left = options.side == blas::Side::left;
  const bool goes_forward = is_left == (options.triangle == blas::Triangle::lower);
  const std::int64_t order = a.shape()[0];
  const auto position = [&](std::size_t step) {
    return goes_forward ? static_cast<std::int64_t>(step)
                        : order - 1 - static_cast<std::int64_t>(step);
  };
  std::vector<Value> solved;
  double largest = 0;
  while (true) {
    const std::int64_t i = position(solved.size());
    Sum sum;
    sum.add(value_of(options.alpha), read(b, is_left ? Dims{i, index[1]} : Dims{index[0], i}));
    for (std::size_t step = 0; step < solved.size(); ++step) {
      const std::int64_t j = position(step);
      sum.add(-element(a, (i * a.strides()[is_left ? 0 : 1]) + (j * a.strides()[is_left ? 1 : 0])),
              solved[step]);
    }
    const Value diagonal = options.unit_diagonal ? 1 : read(a, {i, i});
    solved.push_back(sum.value / diagonal);
    // Each unknown inherits the errors of those before it.
    largest = std::max(largest, sum.size / std::abs(diagonal));
    if (i == index[is_left ? 0 : 1]) {
      return expected_of({.value = solved.back(),
                          .size = 2 * largest,
                          .terms = sum.terms,
                          .has_small_integers = false},
                         a.dtype(), a.dtype());
    }
  }
}

}  // namespace gemmet::reference
