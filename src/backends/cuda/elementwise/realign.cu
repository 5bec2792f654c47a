#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/elementwise/realign.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

__global__ void __launch_bounds__(block_threads)
    realign(const __grid_constant__ RealignParams params) {
  const auto* const x = static_cast<const unsigned char*>(params.x);
  int row = (blockIdx.x * block_threads) + threadIdx.x;
  const int in_row = 16 * params.out_row_vectors.divmod(row);
  const int bytes = row < params.rows ? min(params.row_bytes - in_row, 16) : 0;
  const std::int64_t at = (row * params.pitch) + in_row;
  const int skew = static_cast<int>(reinterpret_cast<std::uintptr_t>(x + at) % 16);
  // Whether the two aligned vectors that cover these bytes lie inside x.
  const bool is_inside =
      at >= skew && at - skew + 32 <= ((params.rows - 1) * params.pitch) + params.row_bytes;
  char* const to = static_cast<char*>(params.out) + (row * params.out_pitch) + in_row;

#if __CUDA_ARCH__ >= 900
  // An early PDL trigger, as the GEMM's prologue outlasts a small copy. The GEMM waits by itself.
  if (!params.precedes_independent) cudaTriggerProgrammaticLaunchCompletion();
#endif
  const PdlScope pdl{params.is_independent};
  if (row >= params.out_rows) return;
  Chunk<std::uint32_t, 4> words{};
  if (bytes > 0 && is_inside) {
    // Streaming (evict-first) loads, so that L2 keeps the copy for the kernel that follows.
    const auto* const first = reinterpret_cast<const uint4*>(x + at - skew);
    const uint4 vectors[2] = {__ldcs(first), skew + bytes > 16 ? __ldcs(first + 1) : uint4{}};
    words = realigned<std::uint32_t, 4>(vectors, skew);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      words.values[word] &= __funnelshift_lc(~0U, 0, max(8 * (bytes - (4 * word)), 0));
    }
  } else if (bytes > 0) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      words.values[i / 4] |= (i < bytes ? x[at + i] : 0U) << (i % 4 * 8);
    }
  }
  *reinterpret_cast<decltype(words)*>(to) = words;
}

}  // namespace

Launcher<RealignParams> realign_launcher() {
  return [](const RealignParams& params, const Target& target, cudaStream_t stream) {
    return launch(realign, grid_for_threads(params.out_row_vectors.value * params.out_rows), 0,
                  target, stream, params);
  };
}

}  // namespace gemmet::detail::cuda::kernels
