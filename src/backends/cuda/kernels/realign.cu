#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/realign.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

__global__ void __launch_bounds__(block_threads) realign(const __grid_constant__ Realignment work) {
  const auto* const source = static_cast<const unsigned char*>(work.formula.data.a);
  int line = (blockIdx.x * block_threads) + threadIdx.x;
  const int along = 16 * work.out_vectors.take(line);
  const int bytes = line < work.lines ? min(work.length - along, 16) : 0;
  const std::int64_t at = (line * work.stride) + along;
  const int skew = static_cast<int>(reinterpret_cast<std::uintptr_t>(source + at) % 16);
  const bool is_inside =
      at >= skew && at - skew + 32 <= ((work.lines - 1) * work.stride) + work.length;
  char* const to = static_cast<char*>(work.formula.data.out) + (line * work.out_stride) + along;

#if __CUDA_ARCH__ >= 900
  // The product takes longer to set up than a small copy lasts. It waits by itself.
  if (!work.precedes_independent) cudaTriggerProgrammaticLaunchCompletion();
#endif
  const Turn turn{work.is_independent};
  if (line >= work.out_lines) return;
  Chunk<std::uint32_t, 4> words{};
  if (bytes > 0 && is_inside) {
    // Marked as read once, so that the cache keeps the copy for the kernel that follows.
    const auto* const first = reinterpret_cast<const uint4*>(source + at - skew);
    const uint4 vectors[2] = {__ldcs(first), skew + bytes > 16 ? __ldcs(first + 1) : uint4{}};
    words = unskewed<std::uint32_t, 4>(vectors, skew);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      words.values[word] &= __funnelshift_lc(~0U, 0, max(8 * (bytes - (4 * word)), 0));
    }
  } else if (bytes > 0) {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      words.values[i / 4] |= (i < bytes ? source[at + i] : 0U) << (i % 4 * 8);
  }
  *reinterpret_cast<decltype(words)*>(to) = words;
}

}  // namespace

Launcher<Realignment> realignment_launcher() {
  return [](const Realignment& work, const Target& target, cudaStream_t stream) {
    return launch(realign, grid_for_threads(work.out_vectors.value * work.out_lines), 0, target,
                  stream, work);
  };
}

}  // namespace gemmet::detail::cuda::kernels
