#pragma once

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/derivative.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels {

template <class T>
struct PointwiseOperands {
  T x{};
  T y{};
  T dout{};
  T dx{};
  /// dy, or with a sum the terms.
  T second{};
};

/// The accumulators' bytes that a thread takes from one row: 16 bytes of a 16-bit operand.
inline constexpr int pointwise_chunk_bytes = 32;

GEMMET_INLINE constexpr int summing_blocks_per_sm(bool has_whole_vectors) {
  return has_whole_vectors ? 4 : 3;
}

/// PointwiseGradientProblem has the meanings. Threads take chunks of `columns`.
struct PointwiseParams {
  using Offsets = PointwiseOperands<std::int64_t>;

  /// An absent operand's is null.
  PointwiseOperands<void*> data;
  PointwiseOperands<DType> dtypes;
  Nest<Offsets> rows;
  NestDim<Offsets> columns;
  /// A row's chunks, or with a sum its tiles of `lanes` chunks.
  Divisor row_parts;
  Factor alpha;
  double number = 0;
  double parameter = 0;
  Derivative derivative = Derivative::one;
  ActivationKind activation = ActivationKind::identity;
  bool accumulate = false;

  /// What each output is summed over. A block takes `split_length` of it, and its sums go to
  /// dx + split * split_stride.
  Nest<Offsets> summed;
  Divisor splits;
  std::int64_t split_length = 0;
  std::int64_t split_stride = 0;
  int lane_bits = 0;
  /// Whether `columns` is one chunk, whose elements all go to one output.
  bool sums_columns = false;
};

/// `dtype` is dout's. `has_whole_vectors` is for 16 bits, where the general chunks are too slow.
Launcher<PointwiseParams> pointwise_launcher(DType dtype, bool sums, bool has_whole_vectors);

struct TopKGradientParams {
  struct Offsets {
    std::int64_t indices;
    std::int64_t dout;
    std::int64_t dx;
  };

  Indices indices;
  const void* dout = nullptr;
  void* dx = nullptr;
  /// Over dout. The last dimension does not move in dx.
  Nest<Offsets> places;
  std::int64_t length = 0;
  std::int64_t step = 0;
  int element_bytes = 0;
  IndexFault fault;
};

/// dx is 0 already.
cudaError_t launch_top_k_gradient(const TopKGradientParams& params, const Target& target,
                                  cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
