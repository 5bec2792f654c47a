#pragma once

// Softmax and the row norms on contiguous rows, which are read where they lie.
// `contiguous_row_kernel` returns null if the problem or the processor does not suit.

#include <algorithm>
#include <array>

#include "families/norm.hpp"
#include "families/softmax.hpp"

namespace gemmet::detail::cpu {

/// A short row is one chain of latencies. So a kernel takes each pass over several rows in turn,
/// which the processor then overlaps.
inline constexpr std::int64_t most_batched_rows = 8;

/// Evenly spaced rows. The pitches count elements.
struct RowBatch {
  const std::byte* x;
  std::byte* out;
  std::int64_t x_pitch;
  std::int64_t out_pitch;
  std::int64_t count;
  /// Of the unmasked elements, of which there are some.
  std::int64_t length;
};

/// As many rows as stay in the L1 cache.
inline std::int64_t batched_rows(std::int64_t length) {
  return std::clamp<std::int64_t>(2048 / length, 1, most_batched_rows);
}

using SoftmaxRowKernel = void (*)(const RowBatch* rows, double scale);
SoftmaxRowKernel contiguous_row_kernel(const SoftmaxProblem& problem);

struct NormTask {
  RowBatch rows;
  /// The same for all the rows.
  const std::byte* scale;
  const std::byte* bias;
  double epsilon;
  std::array<double, most_batched_rows> means;
  std::array<double, most_batched_rows> inverse_deviations;
  std::int64_t done = 0;
};

/// It counts its rows in `done`. It stops at one whose squares would overflow, underflow or cancel,
/// which needs NormRow's scaling.
using NormRowKernel = void (*)(NormTask* task);
NormRowKernel contiguous_row_kernel(const RowNormProblem& problem);

/// The kernels for rows of f64, and for a norm's rows that are shorter than `avx2_lanes`. `terms`
/// is the dtype of the scale and the bias.
SoftmaxRowKernel row_kernel_in_f64(const SoftmaxProblem& problem);
NormRowKernel row_kernel_in_f64(const RowNormProblem& problem, DType terms);

}  // namespace gemmet::detail::cpu
