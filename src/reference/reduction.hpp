#pragma once

// The reference for reductions over axes, and for top_k. Integers must be below 2^53, where a
// double holds them.

#include <gemmet/reduction.hpp>
#include <string_view>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// `operation` is the public function's name, and `index` is in out, which has the dtype `result`.
Expected reduction(std::string_view operation, const ConstView& x, const ReduceOptions& options,
                   DType result, const Dims& index);

/// The indices of the k largest in the row that `index` lies in.
std::vector<std::int64_t> top_k(const ConstView& x, std::int64_t k, const Dims& index);

}  // namespace gemmet::reference
