#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"
#include "core/reductions.hpp"

namespace gemmet::detail::cuda::kernels {

/// A routine of level 1. The formula has its operands, and alpha.
struct Vectors {
  Formula formula;
  Each<std::int64_t> strides;
  std::int64_t size = 0;
  /// Elements of an update that lie just before the operands' addresses, and are not in `size`.
  int head = 0;
  /// Whether each thread has one packet at most, which spreads a short vector over more blocks.
  bool is_shallow = false;
  /// A reduction's: out's dtype, each block's state, and the count of blocks that have finished.
  DType result_dtype = DType::f32;
  void* states = nullptr;
  unsigned* counter = nullptr;
};

/// No reduction's state is larger.
inline constexpr std::size_t most_state_bytes = 32;

struct VectorKernel {
  void (*function)(Vectors) = nullptr;
  /// The elements that a block has under way at once.
  std::int64_t tile = 0;
  std::int64_t shallow_tile = 0;
};

/// What all the vectors allow: any stride; contiguous elements; or those aligned to 16 bytes.
enum class Access : std::uint8_t { strided, elements, vectors };

VectorKernel reduction_kernel(Routine routine, DType dtype, Access access);
VectorKernel update_kernel(Routine routine, DType dtype, Access access);
cudaError_t launch_vectors(const VectorKernel& kernel, std::int64_t blocks, const Vectors& work,
                           const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
