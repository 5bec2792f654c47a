#pragma once

// Attention whose heads pass through shared memory in chunks, so that they may have any size. The
// FMA kernel takes every dtype and stride. The tensor-core kernel takes f32, and 16-bit heads too
// wide for the others, and leaves to the FMA kernel each tile whose result is not finite.

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels::general {

inline constexpr int threads = 128;
/// The rows of a block's tile, where a row is one query of one head: many, or few for decoding.
inline constexpr int tall_rows = 64;
inline constexpr int short_rows = 8;
/// A step takes as many keys as this has accumulators. So many columns are an FMA kernel's chunk.
inline constexpr int step_bytes = 256;
/// A block has this many chunks of out's columns. Wider heads take more blocks, which repeat the
/// scores.
inline constexpr int fma_value_chunks = 2;
inline constexpr int tensor_value_chunks = 4;

inline constexpr int tensor_row_bytes = 128;
inline constexpr int tensor_chunk_bytes = tall_rows * tensor_row_bytes;
inline constexpr int tensor_stages = 4;
/// Room for what the tensor-core kernel knows of each row.
inline constexpr int tensor_header_bytes = tall_rows * 32;

struct Params : AttentionParams {
  /// A part is a tile's share of the keys.
  std::int64_t parts = 0;
  /// The parts of a tile. With more than one, each leaves in `partials`, for each of out's rows,
  /// its unnormalised columns, its maximum and its sum.
  std::int64_t splits = 1;
  void* partials = nullptr;
  /// The blocks of a part, in each kernel.
  std::int64_t fma_blocks = 1;
  std::int64_t tensor_blocks = 1;
  /// For each of the tensor-core kernel's blocks, whether its work must be done again.
  bool* needs_redo = nullptr;
  int tensor_shared_bytes = 0;
  /// Whether each one's rows are contiguous, and made of whole aligned vectors.
  bool q_has_vectors = false;
  bool k_has_vectors = false;
  bool v_has_vectors = false;
  /// Whether steps begin at multiples of their length, and not at a tile's first key. With one
  /// split, that makes the FMA kernel batch-invariant.
  bool aligns_steps = false;
};

/// These two are null if the device has too little shared memory.
Launcher<Params> fma_launcher(DType dtype, int tile_rows);
Launcher<Params> tensor_launcher(DType dtype);

/// Enqueues the FMA kernel, and the merge of the splits.
template <class T, int Rows>
cudaError_t launch_fma(const Params& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::general
