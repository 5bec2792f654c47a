#include "backends/cpu/gemm/long_gemv.hpp"

#include <array>

#include "backends/cpu/common/blas_blocks.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "core/compensated_sum.hpp"

namespace gemmet::detail::cpu {
namespace {

using vendor::openblas::Product;

constexpr std::int64_t chunk_k = 1024;
/// A strip's accumulators fit on the stack, and its reads of the matrix still span whole pages.
constexpr std::size_t strip_bytes = 8192;

template <class T>
void by_chunks(const Product& whole, DType dtype) {
  using Real = decltype(std::real(T{}));
  constexpr std::int64_t parts = is_real<T> ? 1 : 2;
  constexpr auto strip = static_cast<std::int64_t>(strip_bytes / sizeof(T));
  const vendor::openblas::Multiply multiply = vendor::openblas::multiplier(dtype);
  const bool is_row = whole.n > 1;
  const std::int64_t outputs = is_row ? whole.n : whole.m;
  const T alpha = scalar_as<T>(whole.alpha);
  const T beta = scalar_as<T>(whole.beta);
  for (std::int64_t first = 0; first < outputs; first += strip) {
    const std::int64_t count = std::min(strip, outputs - first);
    std::array<T, strip> sums{};
    auto* const reals = reinterpret_cast<Real*>(sums.data());
    std::array<CompensatedSum<Real>, strip * parts> totals;
    for (std::int64_t k = 0; k < whole.k; k += chunk_k) {
      std::fill_n(sums.begin(), count, T{});
      multiply({is_row ? 1 : count, is_row ? count : 1, std::min(chunk_k, whole.k - k), 1,
                from_element(whole.a, is_row ? 0 : first, k, sizeof(T)),
                from_element(whole.b, k, is_row ? first : 0, sizeof(T)), 1, sums.data(),
                is_row ? 1 : count});
      for (std::int64_t at = 0; at < count * parts; ++at) totals[at].add(reals[at]);
    }
    for (std::int64_t at = 0; at < count * parts; ++at) reals[at] = totals[at].value();
    for (std::int64_t at = 0; at < count; ++at) {
      T& out = static_cast<T*>(whole.c)[(first + at) * (is_row ? whole.ldc : 1)];
      const T scaled = times(alpha, sums[at]);
      out = beta == T{} ? scaled : scaled + times(beta, out);
    }
  }
}

}  // namespace

void chunked_gemv(const Product& product, DType dtype) {
  with_blas_type(dtype, [&]<class T>(T /*type*/) { by_chunks<T>(product, dtype); });
}

}  // namespace gemmet::detail::cpu
