#pragma once

// The products of a step. Each function issues its wgmmas, and leaves the commit to its caller.

#include "backends/cuda/attention/backward/hopper/config.cuh"
#include "backends/cuda/attention/hopper/mainloop.cuh"
#include "backends/cuda/sm90/stmatrix.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

using hopper_attention::advanced_descriptor;

/// A thread's share of a tile's pairs with a step's rows.
using PairValues = float[tile_rows / 2];
using PairFragments = std::uint32_t[tile_rows / 16][4];
/// And of a box of a step's dq.
using DqTotals = float[box_columns / 2];

/// The row that a lane names to ldmatrix or stmatrix, for a warp's A fragment of 16 columns.
__device__ __forceinline__ SharedAddress fragment_row(unsigned char* tile, int warp, int step) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  return shared_address(swizzled_vector(tile + (step / 4 * box_bytes),
                                        (warp % warpgroup_warps * warp_rows) + (lane % 16),
                                        (step % 4 * 2) + (lane / 16)));
}

/// A warpgroup's own tile of one operand. With an n of 64, an A in shared memory takes all of that
/// memory's bandwidth, so it is held in registers where there is room.
template <class Config, bool IsInRegisters>
class OwnTile {
 public:
  __device__ __forceinline__ OwnTile(const Stage<typename Config::Own>& stage, int operand,
                                     int warp) {
    const int offset = ((operand * consumers) + (warp / warpgroup_warps)) * Config::tile_bytes;
    address_ = stage.address() + offset;
    if constexpr (IsInRegisters) {
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        ldmatrix(fragments_[step], fragment_row(stage.memory() + offset, warp, step));
        fence_registers(fragments_[step]);
      }
    }
  }

  /// dots = own other^T.
  __device__ __forceinline__ void multiply(PairValues& dots, SharedAddress other) const {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      if constexpr (IsInRegisters) {
        wgmma_rs<Config::dtype, Rows>(dots, fragments_[step], columns_at(other, step), step > 0);
      } else {
        wgmma_ss<Rows, Rows>(dots, columns_at(address_, step), columns_at(other, step), step > 0);
      }
    }
  }

 private:
  using Rows = SharedOperand<Config::dtype, true>;
  static constexpr int steps = Config::size / 16;

  __device__ __forceinline__ static std::uint64_t columns_at(SharedAddress tile, int step) {
    return advanced_descriptor(Rows::descriptor(tile, 0),
                               ((step / 4 * box_bytes) + (step % 4 * 32)) / 16);
  }

  SharedAddress address_;
  std::uint32_t fragments_[IsInRegisters ? steps : 1][4];
};

/// The descriptor of 16 rows of a tile whose rows are the product's k.
template <class Config>
__device__ __forceinline__ std::uint64_t rows_at(SharedAddress tile, int byte) {
  return advanced_descriptor(SharedOperand<Config::dtype, false>::descriptor(tile, 0), byte / 16);
}

template <class T>
__device__ __forceinline__ void round_for_wgmma(PairFragments& to, const PairValues& from) {
  WarpPairs<T, tile_rows / 2>::round(to, from);
#pragma unroll
  for (auto& fragment : to) fence_registers(fragment);
}

/// totals += weights other. The fence is the caller's too, as one within a group would split it.
template <class Config>
__device__ __forceinline__ void add_weighted(float (&totals)[Config::size / 2],
                                             const PairFragments& weights, SharedAddress other) {
#pragma unroll
  for (int step = 0; step < tile_rows / 16; ++step) {
    wgmma_rs<Config::dtype, SharedOperand<Config::dtype, false>>(
        totals, weights[step], rows_at<Config>(other, step * 2048), true);
  }
}

/// Puts a warp's ds where both warpgroups can read it, with a row for each key.
__device__ __forceinline__ void share_ds(const PairFragments& ds, unsigned char* boxes, int warp) {
#pragma unroll
  for (int step = 0; step < tile_rows / 16; ++step) {
    stmatrix<4>(fragment_row(boxes + (warp / warpgroup_warps * box_bytes), warp, step), ds[step]);
  }
  fence_async_proxy();
}

/// A box of the columns of ds k, over all the job's keys.
template <class Config>
__device__ __forceinline__ void multiply_keys(DqTotals& totals, SharedAddress ds,
                                              SharedAddress keys) {
  using Columns = SharedOperand<Config::dtype, false>;
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < consumers * tile_rows / 16; ++step) {
    wgmma_ss<Columns, Columns>(
        totals, rows_at<Config>(ds, step * 2048),
        rows_at<Config>(keys, (step / 4 * Config::tile_bytes) + (step % 4 * 2048)), step > 0);
  }
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
