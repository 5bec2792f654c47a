#pragma once

// The kernels of BLAS level 1.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/reductions.hpp"

namespace gemmet::detail::cuda::kernels {

/// The elements that a grid covers.
struct VectorRange {
  std::int64_t size = 0;
  /// Elements peeled off for alignment. They lie just before the pointers, and are not in `size`.
  int head = 0;
  /// Whether each thread has one packet at most, which spreads a short vector over more blocks.
  bool is_spread = false;
};

/// x and y where their dimensions do not coalesce. Dimensions count from the innermost.
struct GatherLayout {
  int rank = 0;
  std::int64_t sizes[8]{};
  std::int64_t x_strides[8]{};
  std::int64_t y_strides[8]{};
};

/// asum, nrm2, iamax and dot. Only dot has y.
struct ReductionParams {
  const void* x = nullptr;
  const void* y = nullptr;
  void* result = nullptr;
  std::int64_t x_stride = 0;
  std::int64_t y_stride = 0;
  VectorRange range;
  DType result_dtype = DType::f32;
  bool conjugate_x = false;
  bool conjugate_y = false;
  bool conjugate_result = false;
  /// Each block's partial result, and the count of blocks that have finished.
  void* states = nullptr;
  unsigned* counter = nullptr;
  GatherLayout gather{};
};

/// No reduction's state is larger.
inline constexpr std::size_t most_state_bytes = 32;

/// axpy, scal, swap and copy. scal has no x.
struct UpdateParams {
  void* x = nullptr;
  void* y = nullptr;
  std::int64_t x_stride = 0;
  std::int64_t y_stride = 0;
  VectorRange range;
  Factor alpha{};
  bool conjugate_x = false;
  bool conjugate_y = false;
};

template <class Params>
struct VectorKernel {
  void (*function)(Params) = nullptr;
  /// The elements that a block has in flight at once: as a rule, and if the range is spread.
  std::int64_t tile = 0;
  std::int64_t spread_tile = 0;
};

/// The widest access that all the operands allow: strided; contiguous; or contiguous and aligned
/// to 16 bytes. Only reductions gather, which is for operands of several dimensions.
enum class Access : std::uint8_t { gathered, strided, contiguous, aligned };

VectorKernel<ReductionParams> reduction_kernel(Routine routine, DType dtype, Access access);
VectorKernel<UpdateParams> update_kernel(Routine routine, DType dtype, Access access);

cudaError_t launch_vectors(const VectorKernel<ReductionParams>& kernel, std::int64_t blocks,
                           const ReductionParams& params, const Target& target,
                           cudaStream_t stream);
cudaError_t launch_vectors(const VectorKernel<UpdateParams>& kernel, std::int64_t blocks,
                           const UpdateParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
