#pragma once

// Vectorised loads and stores. A vector is 16 bytes. A chunk is the elements of a row that one
// thread handles at once: usually a vector of the output, and as many elements of each input.

#include <cstdint>
#include <cstring>

#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/common/span.hpp"

namespace gemmet::detail::cuda::kernels {

template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Chunk {
  T values[Count];
};

template <class T>
constexpr int per_vector = 16 / sizeof(T);

/// A bit cast. It takes `bits` by value, as a memcpy from global memory loads byte by byte.
template <class T, class Bits>
__device__ __forceinline__ auto as_chunk(const Bits bits) {
  Chunk<T, sizeof(Bits) / sizeof(T)> chunk;
  memcpy(&chunk, &bits, sizeof chunk);
  return chunk;
}

template <class T, class Real, int Count>
__device__ __forceinline__ Chunk<T, Count> narrowed(const Real (&values)[Count]) {
  Chunk<T, Count> chunk;
#pragma unroll
  for (int i = 0; i < Count; ++i) chunk.values[i] = static_cast<T>(values[i]);
  return chunk;
}

/// Peels a contiguous row for alignment: scalars up to `head`, aligned vectors, and scalars from
/// `tail` on. At least `margin` elements stay at each end.
template <class T>
struct Peeled {
  __device__ __forceinline__ Peeled(const T* row, int size, int margin)
      : head(min(size, margin + static_cast<int>(-reinterpret_cast<std::uintptr_t>(row) % 16 /
                                                 sizeof(T)))),
        vectors(static_cast<unsigned>(max(size - head - margin, 0)) / per_vector<T>),
        tail(head + (vectors * per_vector<T>)) {}
  int head;
  int vectors;
  int tail;
};

/// Starts to copy one aligned vector to shared memory, bypassing the registers.
__device__ __forceinline__ void cp_async_16(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}

/// Waits only for this thread's copies.
__device__ __forceinline__ void cp_async_wait_all() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// The chunk that starts `skew` bytes into the aligned `vectors`. It is branch-free.
template <class T, int Count, int Vectors>
__device__ __forceinline__ Chunk<T, Count> funnel_shifted(const uint4 (&vectors)[Vectors],
                                                          int skew) {
  constexpr int words = 4 * (Vectors - 1);
  std::uint32_t window[words + 4];
  memcpy(window, vectors, sizeof window);
  // Only constant indices: an array indexed at run time would go to local memory.
#pragma unroll
  for (int i = 0; i < words + 2; ++i) window[i] = (skew & 8) != 0 ? window[i + 2] : window[i];
#pragma unroll
  for (int i = 0; i < words + 1; ++i) window[i] = (skew & 4) != 0 ? window[i + 1] : window[i];
#pragma unroll
  for (int i = 0; i < words; ++i) {
    window[i] = __funnelshift_r(window[i], window[i + 1], 8 * (skew & 3));
  }
  Chunk<T, Count> chunk;
  memcpy(&chunk, window, sizeof chunk);
  return chunk;
}

/// The same, with a fast path for a skew of 0.
template <class T, int Count, int Vectors>
__device__ __forceinline__ Chunk<T, Count> realigned(const uint4 (&vectors)[Vectors], int skew) {
  if (skew != 0) return funnel_shifted<T, Count>(vectors, skew);
  Chunk<T, Count> chunk;
  memcpy(&chunk, vectors, sizeof chunk);
  return chunk;
}

/// Loads the elements from `first` on as the aligned vectors that cover them, which must all be
/// readable.
template <int Count, class T>
__device__ __forceinline__ Chunk<T, Count> load_unaligned(const T* first) {
  constexpr int whole = Count / per_vector<T>;
  const int skew = static_cast<int>(reinterpret_cast<std::uintptr_t>(first) % 16);
  const auto* const aligned =
      reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(first) - skew);
  uint4 vectors[whole + 1];
#pragma unroll
  for (int i = 0; i < whole; ++i) vectors[i] = aligned[i];
  vectors[whole] = skew != 0 ? aligned[whole] : uint4{};
  return realigned<T, Count>(vectors, skew);
}

/// The part of a chunk that lies inside a row of `size`, when the chunk starts at `first`.
template <int Count>
struct ChunkBounds {
  __device__ ChunkBounds(std::int64_t first, std::int64_t size)
      : begin(static_cast<int>(max(-first, std::int64_t{0}))),
        end(static_cast<int>(max(min(size - first, std::int64_t{Count}), std::int64_t{0}))) {}
  __device__ bool is_whole() const { return begin == 0 && end == Count; }
  __device__ bool has(int index) const { return index >= begin && index < end; }
  int begin;
  int end;
};

/// Elements `first` and on of a row of `size`, with zeros for those outside it. The constructor
/// only issues the loads, so that a thread can have several in flight before it stalls in `get`.
///
/// A contiguous row is read as the aligned vectors that cover its elements, wherever it starts.
/// No byte outside the operand's `span` is touched.
template <class T, int Count>
class ChunkLoad {
 public:
  __device__ __forceinline__ ChunkLoad(const T* row, std::int64_t stride, std::int64_t first,
                                       std::int64_t size, const Span& span)
      : bounds_(first, size) {
    if (bounds_.begin >= bounds_.end) return;
    const T* const start = row + (first * stride);
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    const int skew = static_cast<int>(address % 16);
    const int low = (skew + (bounds_.begin * element_bytes)) & ~15;
    const int high = (skew + (bounds_.end * element_bytes) + 15) & ~15;
    if (stride == 1 && address - skew + low >= span.begin && address - skew + high <= span.end) {
      skew_ = skew;
      const auto* const vectors =
          reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(start) - skew);
#pragma unroll
      for (int i = 0; i <= words / 4; ++i) {
        if (16 * i >= low && 16 * i < high) vectors_[i] = vectors[i];
      }
    } else {
      Chunk<T, Count> chunk;
#pragma unroll
      for (int i = 0; i < Count; ++i) chunk.values[i] = bounds_.has(i) ? start[i * stride] : T{};
      memcpy(vectors_, &chunk, sizeof chunk);
    }
  }

  __device__ __forceinline__ Chunk<T, Count> get() const {
    Chunk<T, Count> chunk = realigned<T, Count>(vectors_, skew_);
    if (!bounds_.is_whole()) {
#pragma unroll
      for (int i = 0; i < Count; ++i) chunk.values[i] = bounds_.has(i) ? chunk.values[i] : T{};
    }
    return chunk;
  }

 private:
  static constexpr int element_bytes = sizeof(T);
  static constexpr int words = element_bytes * Count / 4;
  ChunkBounds<Count> bounds_;
  int skew_ = 0;
  uint4 vectors_[(words / 4) + 1] = {};
};

/// The counterpart of ChunkLoad. A whole chunk of a contiguous row must be aligned.
template <class T, int Count>
__device__ __forceinline__ void store_chunk(const Chunk<T, Count>& chunk, T* row,
                                            std::int64_t stride, std::int64_t first,
                                            std::int64_t size) {
  const ChunkBounds<Count> bounds{first, size};
  T* const start = row + (first * stride);
  if (stride == 1 && bounds.is_whole()) {
    *reinterpret_cast<Chunk<T, Count>*>(start) = chunk;
    return;
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (bounds.has(i)) start[i * stride] = chunk.values[i];
  }
}

/// Keeps nvcc from unpacking a vector any earlier, which would stall on its load or take registers.
template <class T, class Bits>
__device__ __forceinline__ auto unpacked_here(Bits bits) {
  if constexpr (sizeof bits == 16) {
    asm volatile("" : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w));
  }
  return as_chunk<T>(bits);
}

}  // namespace gemmet::detail::cuda::kernels
