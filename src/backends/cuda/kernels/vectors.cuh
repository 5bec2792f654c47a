#pragma once

// How a block walks a vector: in tiles, of which each thread has `depth` packets of `width`
// elements under way at once.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "backends/cuda/kernels/vectors.hpp"

namespace gemmet::detail::cuda::kernels {

/// A `Skewed` walk takes whole vectors wherever they start. It only reads, and leaves the last
/// packet among the leftovers, as the aligned vector after that may not be the caller's.
template <class T, Access How, bool Skewed = false>
struct Walk {
  static constexpr int width = How == Access::vectors || Skewed ? 16 / sizeof(T) : 1;
  using Packet = Chunk<T, width>;
  static constexpr int depth = Skewed ? 2 : (width == 1 && How == Access::elements ? 8 : 4);
  static constexpr std::int64_t tile_packets = depth * block_threads;

  __device__ static Packet* at(void* data, std::int64_t stride, std::int64_t packet) {
    return static_cast<Packet*>(data) + (How == Access::strided ? packet * stride : packet);
  }

  __device__ static std::int64_t packets_of(const Vectors& work) {
    const auto whole = static_cast<std::int64_t>(static_cast<std::uint64_t>(work.size) / width);
    return Skewed && whole > 0 ? whole - 1 : whole;
  }

  /// Calls `load(slot, packet)` for a thread's packets of each tile, and then `use(slot, packet)`.
  template <class Load, class Use>
  __device__ __forceinline__ static void run(const Vectors& work, const Load& load,
                                             const Use& use) {
    const std::int64_t packets = packets_of(work);
    if (work.is_shallow) {
      const std::int64_t packet = (blockIdx.x * block_threads) + threadIdx.x;
      if (packet >= packets) return;
      load(0, packet);
      return use(0, packet);
    }
    std::int64_t first = (blockIdx.x * tile_packets) + threadIdx.x;
    for (; first + tile_packets - block_threads < packets; first += gridDim.x * tile_packets) {
#pragma unroll
      for (int slot = 0; slot < depth; ++slot) load(slot, first + (slot * block_threads));
#pragma unroll
      for (int slot = 0; slot < depth; ++slot) use(slot, first + (slot * block_threads));
    }
    if (first >= packets) return;
    const int left = static_cast<int>(packets - first);
#pragma unroll
    for (int slot = 0; slot < depth - 1; ++slot) {
      if (slot * block_threads < left) load(slot, first + (slot * block_threads));
    }
#pragma unroll
    for (int slot = 0; slot < depth - 1; ++slot) {
      if (slot * block_threads < left) use(slot, first + (slot * block_threads));
    }
  }

  static constexpr std::int64_t none = INT64_MIN;

  /// This thread's element among the head and those after the last whole packet, or `none`.
  __device__ static std::int64_t leftover(const Vectors& work) {
    const int index = static_cast<int>(threadIdx.x) - work.head;
    const int tail = static_cast<int>(work.size - (packets_of(work) * width));
    if (blockIdx.x != 0 || index >= tail) return none;
    return index < 0 ? index : work.size - tail + index;
  }
};

template <template <Routine, class, Access> class Family, Routine Which, class T, Access How>
VectorKernel member_of() {
  using Path = typename Family<Which, T, How>::Path;
  return {Family<Which, T, How>::kernel, Path::tile_packets * Path::width,
          block_threads * Path::width};
}

/// `Family<Which, T, How>::kernel`, for a dtype and an access.
template <template <Routine, class, Access> class Family, Routine Which>
VectorKernel kernel_of(DType dtype, Access access) {
  const auto pick = [access](auto element) {
    using T = decltype(element);
    if (access == Access::vectors) return member_of<Family, Which, T, Access::vectors>();
    // Wider elements are as fast by their stride.
    constexpr Access narrow = sizeof(T) <= 8 ? Access::elements : Access::strided;
    if (access == Access::elements) return member_of<Family, Which, T, narrow>();
    return member_of<Family, Which, T, Access::strided>();
  };
  switch (dtype) {
    case DType::f16: return pick(__half{});
    case DType::bf16: return pick(__nv_bfloat16{});
    case DType::f32: return pick(float{});
    case DType::f64: return pick(double{});
    case DType::c64: return pick(Complex<float>{});
    default: return pick(Complex<double>{});
  }
}

}  // namespace gemmet::detail::cuda::kernels
