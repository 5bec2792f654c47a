#pragma once

// Moves boxes between global and shared memory, as aligned 16-byte vectors.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/gemm/small/params.hpp"
#include "backends/cuda/gemm/small/shared.cuh"

namespace gemmet::detail::cuda::kernels::small {

/// An element's index within its aligned vector. A box begins that far into its shared memory.
template <class T>
__device__ __forceinline__ int skew_of(const T* element) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(element) % 16 / sizeof(T));
}

/// Where an item of the outer batch begins.
__device__ __forceinline__ Offsets origin_of(const Product& product, int item) {
  return product.outer.rank == 0 ? Offsets{} : product.outer.offsets(item);
}

/// An aligned vector that holds some of a run. All is of its first element, which may lie before
/// the run.
struct Vector {
  /// From the box's first element.
  std::int64_t global;
  /// From the start of the box's shared memory.
  int shared;
  int run;
  int first;
  /// The run's.
  int length;

  __device__ __forceinline__ bool has(int i) const {
    return static_cast<unsigned>(first + i) < static_cast<unsigned>(length);
  }
  __device__ __forceinline__ bool is_whole(int count) const {
    return first >= 0 && first + count <= length;
  }
};

/// Shares out a box's vectors of `Count` elements among the block's threads.
template <int Count, class Visit>
__device__ __forceinline__ void for_each_vector(const Box& box, bool is_last, int skew,
                                                const Visit& visit) {
  const Box::Limits limits = box.limits[is_last ? 1 : 0];
  const Box::Period period = box.period;
#pragma unroll 1
  for (int place = threadIdx.x; place < period.vectors; place += threads) {
    const int run = box.run_vectors.quotient(place);
    const int plane = box.plane_vectors.quotient(place);
    const int shared =
        skew + (place * Count) + (run * box.shared_skips[0]) + (plane * box.shared_skips[1]);
    const int start = (place * Count) - (shared & (Count - 1));
    Vector vector{start + (std::int64_t{run} * box.global_skips[0]) +
                      (std::int64_t{plane} * box.global_skips[1]),
                  shared & -Count, run, start - (run * Count * box.run_vectors.value),
                  limits.run_length};
    if (vector.first >= vector.length ||
        run - (plane * box.limits[0].runs_per_plane) >= limits.runs_per_plane) {
      continue;
    }
#pragma unroll 1
    for (int index = place; index < limits.vectors; index += period.vectors) {
      visit(vector);
      vector.global += period.global;
      vector.shared += period.shared;
      vector.run += period.runs;
    }
  }
}

/// Starts to copy the box that begins at element `at` of an input. Vectors overhang the runs into
/// the operand's gaps, but never its two ends.
template <class T>
__device__ __forceinline__ void load_box(const Box& box, bool is_last, const void* data,
                                         std::int64_t at, int stage_offset = 0) {
  constexpr int count = per_vector<T>;
  const T* const from = static_cast<const T*>(data) + at;
  const int skew = skew_of(from);
  T* const to = &shared_at<T>(shared_base() + box.byte_offset + stage_offset);
  const std::int64_t extent = box.limits[is_last ? 1 : 0].extent;
  if (count > 1 &&
      (at < skew || at + extent + (-skew_of(from + extent) & (count - 1)) > box.span)) {
    for_each_vector<count>(box, is_last, skew, [&](const Vector& vector) {
      if (at + vector.global >= 0 && at + vector.global + count <= box.span) {
        return cp_async_16(to + vector.shared, from + vector.global);
      }
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (vector.has(i)) to[vector.shared + i] = from[vector.global + i];
      }
    });
  } else if (box.is_one_run) {
#pragma unroll 4
    for (int i = threadIdx.x * count; i < static_cast<int>(extent) + skew; i += threads * count) {
      cp_async_16(to + i, from - skew + i);
    }
  } else {
    for_each_vector<count>(box, is_last, skew, [&](const Vector& vector) {
      cp_async_16(to + vector.shared, from + vector.global);
    });
  }
}

/// Where load_box puts the box's first element.
template <class T>
__device__ __forceinline__ int loaded_box(const Box& box, const void* data, std::int64_t at,
                                          int stage_offset = 0) {
  return shared_base() + box.byte_offset + stage_offset +
         (skew_of(static_cast<const T*>(data) + at) * static_cast<int>(sizeof(T)));
}

}  // namespace gemmet::detail::cuda::kernels::small
