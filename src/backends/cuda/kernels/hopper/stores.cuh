#pragma once

// A thread's own way to its elements of an array, as wgmma lays them out.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backends/cuda/kernels/hopper/tiles.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

// The compiler would put a branch round each of these, which takes several times as long.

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

/// `visit(i, is_inside, address)` for `Count` sums, of which the first lies at `corner`.
template <class Element, int Count, class Visit>
__device__ __forceinline__ void for_each_element(const Matmul& work, const Strided& array,
                                                 Corner corner, Visit visit) {
  Element* upper = static_cast<Element*>(array.data) + corner.offset(array);
  Element* lower = upper + (8 * array.down);
  const int rows = work.rows - corner.row;
  const int columns[2] = {rows > 0 ? work.columns - corner.column : 0,
                          rows > 8 ? work.columns - corner.column : 0};
#pragma unroll
  for (int i = 0; i < Count; i += 4, upper += 8 * array.across, lower += 8 * array.across) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      visit(i + j, (2 * i) + (j % 2) < columns[j / 2],
            (j < 2 ? upper : lower) + (j % 2 * array.across));
    }
  }
}

/// Of f32, or of i32 in a float's bits.
template <int Count>
__device__ __forceinline__ void store_words(const float (&values)[Count], const Matmul& work,
                                            Corner corner) {
  const Strided& array = work.terms[out];
  float* const first = static_cast<float*>(array.data) + corner.offset(array);
  if (array.across == 1 && reinterpret_cast<std::uintptr_t>(first) % 8 == 0 &&
      work.rows - corner.row > 8 && work.columns - corner.column > (2 * Count) - 7) {
    float2* const rows[2] = {reinterpret_cast<float2*>(first),
                             reinterpret_cast<float2*>(first + (8 * array.down))};
#pragma unroll
    for (int i = 0; i < Count; i += 2) rows[i / 2 % 2][i / 4 * 4] = {values[i], values[i + 1]};
    return;
  }
  for_each_element<float, Count>(work, array, corner, [&](int i, bool is_inside, float* to) {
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
__device__ __forceinline__ void store_halves(const std::uint32_t (&pairs)[Count],
                                             const Matmul& work, Corner corner) {
  for_each_element<std::uint16_t, 2 * Count>(
      work, work.terms[out], corner, [&](int i, bool is_inside, std::uint16_t* to) {
        store_if(is_inside, to, pairs[i / 2] >> (i % 2 * 16));
      });
}

/// A narrow tile's results, by way of `scratch`, so that a warp writes neighbours together. Its one
/// team calls this.
__device__ __forceinline__ void store_by_lines(const std::uint32_t (&pairs)[narrow_columns / 4],
                                               const Matmul& work, Corner tile, void* scratch) {
  // An odd number of words, so that neither a row nor a column meets a bank twice.
  constexpr int pitch = narrow_columns + 2;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const Meeting<team_threads> meeting{1};
  meeting.wait();  // The tensor cores have read it.
  auto* const own =
      static_cast<std::uint32_t*>(scratch) + (((16 * warp) + (lane / 4)) * pitch / 2) + (lane % 4);
#pragma unroll
  for (int i = 0; i < narrow_columns / 4; ++i)
    own[(i % 2 * 8 * pitch / 2) + (i / 2 * 4)] = pairs[i];
  meeting.wait();

  const Strided& array = work.terms[out];
  const bool is_by_rows = array.down != 1;
  const int rows = work.rows - tile.row;
  const int columns = work.columns - tile.column;
  const int lines = min(is_by_rows ? rows : columns, team_rows);
  const int length = is_by_rows ? columns : rows;
  const std::int64_t step = is_by_rows ? array.across : 1;
  const std::int64_t line_step = 4 * (is_by_rows ? array.down : array.across);
  const int own_step = is_by_rows ? 1 : pitch;
  const int own_line_step = is_by_rows ? pitch : 1;
  const std::uint16_t* from =
      static_cast<std::uint16_t*>(scratch) + (warp * own_line_step) + (lane * own_step);
  std::uint16_t* to = static_cast<std::uint16_t*>(array.data) + tile.offset(array) +
                      (warp * (line_step / 4)) + (lane * step);
#pragma unroll 1
  for (int line = warp; line < lines; line += 16) {
    std::uint16_t bits[4][2];
#pragma unroll
    for (auto& both : bits) {
      both[0] = from[0];
      both[1] = from[32 * own_step];
      from += 4 * own_line_step;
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
