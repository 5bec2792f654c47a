#pragma once

// The grid-stride loop over a vector. A block takes a tile at a time, of which each thread has
// `unroll` packets of `width` elements in flight at once.

#include "backends/cuda/blas/vectors.hpp"
#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"

namespace gemmet::detail::cuda::kernels {

/// An `Unaligned` loop reads 16-byte packets at any alignment, and never writes. It leaves the last
/// packet to the remainder, as the aligned vector after it may be outside the operand.
template <class T, Access How, bool Unaligned = false>
struct TileLoop {
  static constexpr int width = How == Access::aligned || Unaligned ? 16 / sizeof(T) : 1;
  using Packet = Chunk<T, width>;
  static constexpr int unroll = Unaligned ? 2 : (width == 1 && How == Access::contiguous ? 8 : 4);
  static constexpr std::int64_t tile_packets = unroll * block_threads;

  __device__ static std::int64_t offset(std::int64_t stride, std::int64_t packet) {
    return How == Access::strided ? packet * stride : packet;
  }
  __device__ static Packet* at(void* data, std::int64_t stride, std::int64_t packet) {
    return static_cast<Packet*>(data) + offset(stride, packet);
  }

  __device__ static std::int64_t packets_of(const VectorRange& range) {
    const auto whole = static_cast<std::int64_t>(static_cast<std::uint64_t>(range.size) / width);
    return Unaligned && whole > 0 ? whole - 1 : whole;
  }

  /// Calls `load(slot, packet)` for a thread's packets of each tile, and then `use(slot, packet)`.
  template <class Load, class Use>
  __device__ __forceinline__ static void run(const VectorRange& range, const Load& load,
                                             const Use& use) {
    const std::int64_t packets = packets_of(range);
    if (range.is_spread) {
      const std::int64_t packet = (blockIdx.x * block_threads) + threadIdx.x;
      if (packet >= packets) return;
      load(0, packet);
      return use(0, packet);
    }
    std::int64_t first = (blockIdx.x * tile_packets) + threadIdx.x;
    for (; first + tile_packets - block_threads < packets; first += gridDim.x * tile_packets) {
#pragma unroll
      for (int slot = 0; slot < unroll; ++slot) load(slot, first + (slot * block_threads));
#pragma unroll
      for (int slot = 0; slot < unroll; ++slot) use(slot, first + (slot * block_threads));
    }
    if (first >= packets) return;
    const int left = static_cast<int>(packets - first);
#pragma unroll
    for (int slot = 0; slot < unroll - 1; ++slot) {
      if (slot * block_threads < left) load(slot, first + (slot * block_threads));
    }
#pragma unroll
    for (int slot = 0; slot < unroll - 1; ++slot) {
      if (slot * block_threads < left) use(slot, first + (slot * block_threads));
    }
  }

  static constexpr std::int64_t none = INT64_MIN;

  /// This thread's element of the peeled head or of the tail after the last packet, or `none`.
  __device__ static std::int64_t remainder(const VectorRange& range) {
    const int index = static_cast<int>(threadIdx.x) - range.head;
    const int tail = static_cast<int>(range.size - (packets_of(range) * width));
    if (blockIdx.x != 0 || index >= tail) return none;
    return index < 0 ? index : range.size - tail + index;
  }
};

template <template <Routine, class, Access> class Kernels, Routine Which, class T, Access How>
auto instance_of() {
  using Loop = typename Kernels<Which, T, How>::Loop;
  return VectorKernel<typename Kernels<Which, T, How>::Params>{Kernels<Which, T, How>::kernel,
                                                               Loop::tile_packets * Loop::width,
                                                               block_threads * Loop::width};
}

/// `Kernels<Which, T, How>::kernel`, for a dtype and an access.
template <template <Routine, class, Access> class Kernels, Routine Which>
auto kernel_of(DType dtype, Access access) {
  const auto for_type = [access](auto element) {
    using T = decltype(element);
    if constexpr (is_reduction(Which)) {
      if (access == Access::gathered) return instance_of<Kernels, Which, T, Access::gathered>();
    }
    if (access == Access::aligned) return instance_of<Kernels, Which, T, Access::aligned>();
    // For wider elements the strided kernel is as fast.
    constexpr Access narrow = sizeof(T) <= 8 ? Access::contiguous : Access::strided;
    if (access == Access::contiguous) return instance_of<Kernels, Which, T, narrow>();
    return instance_of<Kernels, Which, T, Access::strided>();
  };
  switch (dtype) {
    case DType::f16: return for_type(__half{});
    case DType::bf16: return for_type(__nv_bfloat16{});
    case DType::f32: return for_type(float{});
    case DType::f64: return for_type(double{});
    case DType::c64: return for_type(Complex<float>{});
    default: return for_type(Complex<double>{});
  }
}

}  // namespace gemmet::detail::cuda::kernels
