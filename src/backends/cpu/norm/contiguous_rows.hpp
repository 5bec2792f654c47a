#pragma once

// Softmax and the row norms on contiguous rows of f32 or a 16-bit float, which are read where they
// lie. Each function returns null if the problem or the processor does not suit.

#include "families/norm.hpp"
#include "families/softmax.hpp"

namespace gemmet::detail::cpu {

struct SoftmaxRowTask {
  const std::byte* x;
  std::byte* out;
  /// The unmasked elements, of which there are some.
  std::int64_t length;
  float scale;
};

using SoftmaxRowKernel = void (*)(SoftmaxRowTask task);
SoftmaxRowKernel contiguous_row_kernel(const SoftmaxProblem& problem);

struct NormRowTask {
  const RowNormOperands<std::byte*>& data;
  std::int64_t length;
  float epsilon;
  /// The results. If the squares would overflow, underflow or cancel, nothing is written, and the
  /// row needs NormRow's scaling.
  bool is_done = false;
  float mean = 0;
  float inverse_deviation = 0;
};

using NormRowKernel = void (*)(NormRowTask* task);
NormRowKernel contiguous_row_kernel(const RowNormProblem& problem);

}  // namespace gemmet::detail::cpu
