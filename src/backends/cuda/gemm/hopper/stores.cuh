#pragma once

// Loads and stores of a thread's elements of a tile, in wgmma's accumulator layout. `own` is the
// position of its first element.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backends/cuda/gemm/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

// Predicated accesses. From C++ the compiler makes a branch of each, which is several times slower.

__device__ __forceinline__ void store_if(bool is_inside, std::uint16_t* to, std::uint16_t bits) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2;}" ::"r"(int{is_inside}),
      "l"(to), "h"(bits)
      : "memory");
}
__device__ __forceinline__ void store_if(bool is_inside, float* to, float value) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2;}" ::"r"(int{is_inside}),
      "l"(to), "f"(value)
      : "memory");
}
__device__ __forceinline__ std::uint32_t load_if(bool is_inside, const std::uint16_t* from) {
  std::uint32_t bits = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u16 %0, [%2];}"
               : "+r"(bits)
               : "r"(int{is_inside}), "l"(from)
               : "memory");
  return bits;
}
__device__ __forceinline__ std::uint32_t load_if(bool is_inside, const float* from) {
  std::uint32_t bits = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u32 %0, [%2];}"
               : "+r"(bits)
               : "r"(int{is_inside}), "l"(from)
               : "memory");
  return bits;
}

/// `visit(i, is_inside, address)` for the elements that match a thread's `Count` accumulators.
template <class Element, int Count, class Visit>
__device__ __forceinline__ void for_each_element(const Params& params, const Array& array,
                                                 Coord own, Visit visit) {
  Element* upper = static_cast<Element*>(array.data) + offset_of(array, own);
  Element* lower = upper + (8 * array.row_stride);
  const int rows = params.m - own.row;
  const int columns[2] = {rows > 0 ? params.n - own.column : 0,
                          rows > 8 ? params.n - own.column : 0};
#pragma unroll
  for (int i = 0; i < Count;
       i += 4, upper += 8 * array.column_stride, lower += 8 * array.column_stride) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      visit(i + j, (2 * i) + (j % 2) < columns[j / 2],
            (j < 2 ? upper : lower) + (j % 2 * array.column_stride));
    }
  }
}

/// f32, or i32 in a float's bits. Pairs are vectorised where they are aligned and in bounds.
template <int Count>
__device__ __forceinline__ void store_32_bit(const float (&values)[Count], const Params& params,
                                             Coord own) {
  const Array& array = params.arrays[out];
  float* const first = static_cast<float*>(array.data) + offset_of(array, own);
  if (array.column_stride == 1 && reinterpret_cast<std::uintptr_t>(first) % 8 == 0 &&
      params.m - own.row > 8 && params.n - own.column > (2 * Count) - 7) {
    float2* const rows[2] = {reinterpret_cast<float2*>(first),
                             reinterpret_cast<float2*>(first + (8 * array.row_stride))};
#pragma unroll
    for (int i = 0; i < Count; i += 2) rows[i / 2 % 2][i / 4 * 4] = {values[i], values[i + 1]};
    return;
  }
  for_each_element<float, Count>(params, array, own, [&](int i, bool is_inside, float* to) {
    store_if(is_inside, to, values[i]);
  });
}

template <int Count>
__device__ __forceinline__ void pack(const float (&values)[2 * Count], DType dtype,
                                     std::uint32_t (&pairs)[Count]) {
  const auto pack_by = [&](auto narrow) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const auto both = narrow(values[2 * i], values[(2 * i) + 1]);
      memcpy(&pairs[i], &both, sizeof both);
    }
  };
  if (dtype == DType::f16) return pack_by([](float x, float y) { return __floats2half2_rn(x, y); });
  pack_by([](float x, float y) { return __floats2bfloat162_rn(x, y); });
}

template <int Count>
__device__ __forceinline__ void store_16_bit(const std::uint32_t (&pairs)[Count],
                                             const Params& params, Coord own) {
  for_each_element<std::uint16_t, 2 * Count>(
      params, params.arrays[out], own, [&](int i, bool is_inside, std::uint16_t* to) {
        store_if(is_inside, to, pairs[i / 2] >> (i % 2 * 16));
      });
}

/// Stores a narrow tile through shared memory, so that the stores coalesce whether out is
/// row-major or column-major. A line is a row or a column, whichever is contiguous.
__device__ __forceinline__ void store_coalesced(const std::uint32_t (&pairs)[narrow_block_n / 4],
                                                const Params& params, Coord tile, void* scratch) {
  // An odd number of words, so that neither rows nor columns have bank conflicts.
  constexpr int pitch = narrow_block_n + 2;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const auto barrier = consumer_barrier(0);
  barrier.sync();  // Every warp's wgmma has finished reading the scratch.
  auto* const own =
      static_cast<std::uint32_t*>(scratch) + (((16 * warp) + (lane / 4)) * pitch / 2) + (lane % 4);
#pragma unroll
  for (int i = 0; i < narrow_block_n / 4; ++i) {
    own[(i % 2 * 8 * pitch / 2) + (i / 2 * 4)] = pairs[i];
  }
  barrier.sync();

  const Array& array = params.arrays[out];
  const bool is_row_major = array.row_stride != 1;
  const int rows = params.m - tile.row;
  const int columns = params.n - tile.column;
  const int lines = min(is_row_major ? rows : columns, wgmma_m);
  const int length = is_row_major ? columns : rows;
  const std::int64_t step = is_row_major ? array.column_stride : 1;
  const std::int64_t line_step = 4 * (is_row_major ? array.row_stride : array.column_stride);
  const int scratch_step = is_row_major ? 1 : pitch;
  const int scratch_line_step = is_row_major ? pitch : 1;
  const std::uint16_t* from =
      static_cast<std::uint16_t*>(scratch) + (warp * scratch_line_step) + (lane * scratch_step);
  std::uint16_t* to = static_cast<std::uint16_t*>(array.data) + offset_of(array, tile) +
                      (warp * (line_step / 4)) + (lane * step);
#pragma unroll 1
  for (int line = warp; line < lines; line += 16) {
    std::uint16_t bits[4][2];
#pragma unroll
    for (auto& both : bits) {
      both[0] = from[0];
      both[1] = from[32 * scratch_step];
      from += 4 * scratch_line_step;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i, to += line_step) {
      const int inside = line + (4 * i) < lines ? length : 0;
      store_if(lane < inside, to, bits[i][0]);
      store_if(lane + 32 < inside, to + (32 * step), bits[i][1]);
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper
