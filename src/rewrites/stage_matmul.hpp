#pragma once

#include <optional>

#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// The copies that bring a GEMM to a form that a vendor takes, or takes at full speed.
struct MatmulStaging {
  /// For each of a, b and out that is copied, the dimension to make contiguous: -2 or -1.
  MatmulOperands<std::optional<int>> contiguous;
  /// The sizes after padding.
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool copies_bias = false;
  /// Whether out's copy is in the accumulator's dtype, with the whole epilogue left to the copy
  /// back.
  bool wide_result = false;
  /// An estimate for all the copies. It is 0 when there are none.
  double seconds = 0;
};

/// The cheapest copies after which a, b and out are BLAS matrices with one batch dimension, whose
/// addresses, leading dimensions and contiguous sizes are all multiples of `multiple` elements. An
/// operand may be transposed as it is copied, where that spares the others a copy.
MatmulStaging cheapest_staging(const MatmulProblem& problem, std::int64_t multiple,
                               const DeviceTraits& device);

/// Copies the operands that BLAS cannot address.
Offer stage_matmul(const MatmulProblem& problem, const Planner& planner);

/// Copies and pads the operands whose rows or columns are not whole, aligned 16-byte vectors.
Offer pad_matmul(const MatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
