#pragma once

// The tensor cores' work on one k block.

#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/conv/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

/// Issues one wgmma group, and waits for the one before.
template <class Config, DType Type, bool IsKMajor>
__device__ __forceinline__ void multiply_by_wgmma(typename Config::Accumulators& acc,
                                                  unsigned char* stage, int warp) {
  const SharedAddress x = shared_address(stage);
  wgmma_fence();
#pragma unroll
  for (int m = 0; m < Config::m_tiles; ++m) {
    wgmma_ss_tile<SharedOperand<Type, IsKMajor>, SharedOperand<Type, true>>(
        acc[m], x + (Config::first_row(warp, m) / wgmma_m * wgmma_m * row_bytes),
        x + Config::x_bytes, true);
  }
  wgmma_commit();
  wgmma_wait<1>();
}

/// This lane's part of 8 k of the 16 pixels from `row` on, rounded to TF32.
template <class Config, bool IsKMajor>
__device__ __forceinline__ void load_fragment(std::uint32_t (&a)[4], unsigned char* tile,
                                              unsigned row, unsigned step) {
  const unsigned lane = threadIdx.x % 32;
  if constexpr (IsKMajor) {
    ldmatrix(a, shared_address(swizzled_vector(tile, row + (lane % 16), (2 * step) + (lane / 16))));
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned pixel = row + (lane / 4) + (i % 2 * 8);
      const unsigned k_row = (pixel / 32 * Config::block_k) + (lane % 4 * 2) + (i / 2);
      // The swizzle repeats every 8 rows, so a step is an immediate offset.
      const auto* const words =
          reinterpret_cast<const std::uint32_t*>(swizzled_vector(tile, k_row, pixel % 32 / 4));
      a[i] = words[(pixel % 4) + (8 * step * row_bytes / 4)];
    }
  }
#pragma unroll
  for (std::uint32_t& bits : a) bits = rounded_to_tf32(bits);
}

/// TF32 by wgmma, with x in registers, where it is rounded and may be transposed. Two instructions
/// are a group, which runs while the next is loaded. The k block before is then complete.
template <class Config, bool IsKMajor>
__device__ __forceinline__ void multiply_from_registers(typename Config::Accumulators& acc,
                                                        unsigned char* stage, int warp) {
  using W = SharedOperand<DType::f32, true>;
  constexpr int steps = 2 / Config::m_tiles;
  const SharedAddress w = shared_address(stage) + Config::x_bytes;
#pragma unroll
  for (int first = 0; first < wgmma_k_steps; first += steps) {
    wgmma_wait<1>();
    std::uint32_t a[steps * Config::m_tiles][4];
#pragma unroll
    for (int i = 0; i < steps * Config::m_tiles; ++i) {
      load_fragment<Config, IsKMajor>(a[i], stage, Config::first_row(warp, i / steps),
                                      first + (i % steps));
      fence_registers(a[i]);
    }
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < steps * Config::m_tiles; ++i) {
      wgmma_rs<DType::f32, W>(acc[i / steps], a[i], W::descriptor(w, first + (i % steps)), true);
    }
    wgmma_commit();
  }
}

/// By mma.sync, whose operands both pass through registers and can be rounded there.
template <class Config, bool IsKMajor>
__device__ __forceinline__ void multiply_tf32(typename Config::Accumulators& acc,
                                              unsigned char* stage, int warp) {
  const unsigned lane = threadIdx.x % 32;
  const unsigned filter = Config::first_column(warp) + (lane / 16 * 8) + (lane % 8);
#pragma unroll
  for (int step = 0; step < wgmma_k_steps; ++step) {
    std::uint32_t a[Config::m_tiles][4];
#pragma unroll
    for (int m = 0; m < Config::m_tiles; ++m) {
      load_fragment<Config, IsKMajor>(a[m], stage, Config::first_row(warp, m), step);
    }
    const SharedAddress w = shared_address(
        swizzled_vector(stage + Config::x_bytes, filter, (2 * step) + (lane / 8 % 2)));
#pragma unroll
    for (int i = 0; i < Config::accumulators; i += 8) {
      std::uint32_t b[4];
      ldmatrix(b, w + (2 * i * row_bytes));
#pragma unroll
      for (std::uint32_t& bits : b) bits = rounded_to_tf32(bits);
#pragma unroll
      for (int m = 0; m < Config::m_tiles; ++m) {
        mma_m16n8k8_tf32(&acc[m][i], a[m], {b[0], b[1]});
        mma_m16n8k8_tf32(&acc[m][i + 4], a[m], {b[2], b[3]});
      }
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
