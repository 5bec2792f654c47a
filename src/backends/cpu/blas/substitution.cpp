#include "backends/cpu/blas/substitution.hpp"

#include <cmath>
#include <limits>

#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/parallel.hpp"

namespace gemmet::detail::cpu {
namespace {

using vendor::openblas::Operation;
using vendor::openblas::Triangular;

template <class T>
using RealOf = decltype(std::real(T{}));
template <class T>
using WiderReal = std::conditional_t<sizeof(RealOf<T>) == sizeof(float), double, long double>;
template <class T>
using Wider = std::conditional_t<is_real<T>, WiderReal<T>, std::complex<WiderReal<T>>>;

std::int64_t order_of(const Triangular& call) { return call.is_right ? call.n : call.m; }

template <class T>
bool is_extreme(T value) {
  // A complex reciprocal divides by up to twice the larger part.
  constexpr RealOf<T> least = 4 * std::numeric_limits<RealOf<T>>::min();
  const RealOf<T> size = std::max(std::abs(std::real(value)), std::abs(std::imag(value)));
  return (size > 0 && size < least) || (size > 1 / least && std::isfinite(size));
}

template <class T>
void solve(const Triangular& call) {
  // X op(A) = B is op(A)^T X^T = B^T, so either side is one system for each column or row of B.
  const bool is_transposed = (call.a.operation != Operation::none) != call.is_right;
  const bool goes_forward = call.is_upper == is_transposed;
  const std::int64_t order = order_of(call);
  const std::int64_t step = call.is_right ? call.out_leading : 1;
  const auto coefficient = [&](std::int64_t row, std::int64_t column) {
    if (is_transposed) std::swap(row, column);
    const auto value =
        static_cast<Wider<T>>(static_cast<const T*>(call.a.data)[row + (column * call.a.leading)]);
    return call.a.operation == Operation::conjugate_transpose ? conjugated_if<true>(value) : value;
  };
  const auto alpha = static_cast<Wider<T>>(scalar_as<T>(call.alpha));
  const auto position = [&](std::int64_t done) { return goes_forward ? done : order - 1 - done; };

  parallel_for(call.is_right ? call.m : call.n, order * order, [&](auto begin, auto end) {
    for (std::int64_t system = begin; system < end; ++system) {
      T* const x = static_cast<T*>(call.out) + (system * (call.is_right ? 1 : call.out_leading));
      for (std::int64_t solved = 0; solved < order; ++solved) {
        const std::int64_t i = position(solved);
        Wider<T> sum = times(alpha, static_cast<Wider<T>>(x[i * step]));
        for (std::int64_t earlier = 0; earlier < solved; ++earlier) {
          const std::int64_t j = position(earlier);
          sum -= times(coefficient(i, j), static_cast<Wider<T>>(x[j * step]));
        }
        x[i * step] = static_cast<T>(sum / coefficient(i, i));
      }
    }
  });
}

}  // namespace

bool has_extreme_diagonal(const Triangular& call, DType dtype) {
  return with_blas_type(dtype, [&]<class T>(T /*type*/) {
    // With an alpha of 0, A is not read.
    if (scalar_as<T>(call.alpha) == T{}) return false;
    for (std::int64_t at = 0; at < order_of(call); ++at) {
      if (is_extreme(static_cast<const T*>(call.a.data)[at * (call.a.leading + 1)])) return true;
    }
    return false;
  });
}

void substitute(const Triangular& call, DType dtype) {
  with_blas_type(dtype, [&]<class T>(T /*type*/) { solve<T>(call); });
}

}  // namespace gemmet::detail::cpu
