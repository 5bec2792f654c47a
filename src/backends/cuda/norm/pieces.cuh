#pragma once

#include "backends/cuda/norm/fused_rows.cuh"

namespace gemmet::detail::cuda::kernels {

/// A thread's pieces of one row: every `threads`-th, from its own number on. A piece is a quad or
/// one element.
template <int Width, int Slots>
class Pieces {
 public:
  using Values = float[Slots][Width];
  using Wide = std::conditional_t<Width == quad, uint4, std::uint32_t>;
  using Narrow = std::conditional_t<Width == quad, uint2, std::uint16_t>;
  /// As loaded. They are widened later, so that nothing stalls until then.
  using Bits = Wide[Slots];

  __device__ __forceinline__ Pieces(int thread, int threads, int length)
      : thread_(thread), threads_(threads), left_((length / Width) - thread) {}

  template <class Use>
  __device__ __forceinline__ void for_each(const Use& use) const {
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      if (slot * threads_ < left_) use(slot, slot * threads_);
    }
  }

  __device__ __forceinline__ void load(const TypedArray& array, std::int64_t start,
                                       Bits& bits) const {
    if (array.data == nullptr) return;
    if (array.dtype == DType::f32) {
      const Wide* const own = first_of<Wide, float>(array, start);
      for_each([&](int slot, int at) { bits[slot] = own[at]; });
      return;
    }
    const Narrow* const own = first_of<Narrow, std::uint16_t>(array, start);
    for_each([&](int slot, int at) {
      const Narrow halves = own[at];
      if constexpr (Width == quad) {
        bits[slot].x = halves.x;
        bits[slot].y = halves.y;
      } else {
        bits[slot] = halves;
      }
    });
  }

  /// Calls `use(value, loaded)` for each element, unless the array is absent.
  template <class Use>
  __device__ __forceinline__ static void combine(Values& values, const TypedArray& array,
                                                 const Bits& bits, const Use& use) {
    if (array.data == nullptr) return;
    with_type(array.dtype, [&](auto type) {
#pragma unroll
      for (int slot = 0; slot < Slots; ++slot) {
        const auto chunk = as_chunk<decltype(type)>(bits[slot]);
#pragma unroll
        for (int i = 0; i < Width; ++i) use(values[slot][i], static_cast<float>(chunk.values[i]));
      }
    });
  }

  /// Those of the slots past the row's end too, which start as 0.
  template <class Use>
  __device__ __forceinline__ static void for_all(Values& values, const Use& use) {
#pragma unroll
    for (int i = 0; i < Slots * Width; ++i) use(values[i / Width][i % Width]);
  }

  template <class Use>
  __device__ __forceinline__ static void for_both(Values& values, const Values& others,
                                                  const Use& use) {
#pragma unroll
    for (int i = 0; i < Slots * Width; ++i) {
      use(values[i / Width][i % Width], others[i / Width][i % Width]);
    }
  }

  __device__ __forceinline__ void store(const Values& values, const TypedArray& array,
                                        std::int64_t start) const {
    if (array.data == nullptr) return;
    with_type(array.dtype, [&](auto type) {
      using T = decltype(type);
      Chunk<T, Width>* const own = first_of<Chunk<T, Width>, T>(array, start);
      for_each([&](int slot, int at) { own[at] = narrowed<T>(values[slot]); });
    });
  }

 private:
  template <class Piece, class T>
  __device__ __forceinline__ Piece* first_of(const TypedArray& array, std::int64_t start) const {
    return reinterpret_cast<Piece*>(static_cast<T*>(array.data) + start) + thread_;
  }

  int thread_;
  int threads_;
  /// The row's pieces from this thread's first on.
  int left_;
};

}  // namespace gemmet::detail::cuda::kernels
