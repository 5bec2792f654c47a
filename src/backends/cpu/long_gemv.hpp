#pragma once

// OpenBLAS's gemv adds each product to a running sum, so millions of one sign drift by percents.

#include <gemmet/dtype.hpp>

#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {

inline bool is_long_gemv(const vendor::openblas::Product& product) {
  constexpr std::int64_t most_plain_terms = 1 << 14;
  return product.k > most_plain_terms && (product.m == 1 || product.n == 1);
}

/// Has OpenBLAS sum short runs of k, and adds those with compensation.
void multiply_by_runs(const vendor::openblas::Product& product, DType dtype);

}  // namespace gemmet::detail::cpu
