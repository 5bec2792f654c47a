#pragma once

// OpenBLAS's gemv has one running sum per output, which is off by percents after millions of
// addends of one sign.

#include <gemmet/dtype.hpp>

#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {

inline bool is_long_gemv(const vendor::openblas::Product& product) {
  constexpr std::int64_t most_plain_k = 1 << 11;
  return product.k > most_plain_k && (product.m == 1 || product.n == 1);
}

/// Has OpenBLAS sum short chunks of k, and adds those by Kahan summation.
void chunked_gemv(const vendor::openblas::Product& product, DType dtype);

}  // namespace gemmet::detail::cpu
