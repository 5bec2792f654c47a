#pragma once

// The end of a tile. The warps' partial sums meet in shared memory, as [warp along k][row][side]
// [output], and each block of a cluster adds up and stores its part of the results. Every rounding
// is explicit, so a row's bits do not depend on the instantiation.

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/packed/tile.cuh"
#include "backends/cuda/packed/unpack.cuh"
#include "backends/cuda/sm90/cluster.cuh"

namespace gemmet::detail::cuda::kernels::packed {

/// `acc[side]` is as a wgmma's accumulators are, or a run of mma.sync's. `sums` has this warp's
/// share of k, and `own` is its tile on each side.
template <class T, int Bits, int Count>
__device__ __forceinline__ void store_partial_sums(const Grid& grid,
                                                   const Unpacker<T, Bits>& unpacker, float* sums,
                                                   int own, int rows,
                                                   const float (&acc)[2][Count]) {
  const int lane = threadIdx.x % 32;
  const int first_row = 2 * (lane % 4);
  const int pitch = grid.sums_pitch();
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    float factors[2] = {1, 1};
    if constexpr (is_f16<T>) {
      factors[0] = unpacker.inverse_range(side, 0);
      factors[1] = unpacker.inverse_range(side, 1);
    }
    float* const first =
        sums + (first_row * pitch) + (side * grid.side_lines()) + (own * packed_tile) + (lane / 4);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int row = (i / 4 * 8) + (i % 2);
      const int half = i / 2 % 2;
      if (first_row + row < rows) first[(row * pitch) + (8 * half)] = acc[side][i] * factors[half];
    }
  }
}

/// Waits until the whole cluster has stored its partial sums.
template <class Barrier>
__device__ __forceinline__ void share_partial_sums(const Grid& grid, const Barrier& sync_block) {
#if __CUDA_ARCH__ >= 900
  if (grid.splits.value > 1) return sm90::cluster_sync_shared();
#endif
  sync_block();
}

/// A block stays until the others have read its partial sums.
__device__ __forceinline__ void leave_cluster(const Grid& grid) {
#if __CUDA_ARCH__ >= 900
  if (grid.splits.value == 1) return;
  __syncwarp();
  sm90::cluster_arrive();
  sm90::cluster_wait();
#endif
}

/// `Width` neighbouring results of one row. The constructor only issues the addends' loads.
template <class T, int Width>
class Results {
 public:
  /// `turn` counts a thread's results.
  __device__ __forceinline__ Results(const Product& product, const Tile& tile, int turn) {
    const Output& out = product.out;
    const Grid& grid = product.grid;
    // A power of two of threads takes a row, and the cluster's blocks take the rows' units in turn.
    const int units = grid.side_lines() * (out.is_gated ? 1 : 2) / Width;
    const int units_log = 32 - __clz(units - 1);
    const int warp_item =
        ((((turn * warps) + (threadIdx.x / 32)) * grid.splits.size()) + tile.split) * 32;
    is_last_ = (warp_item + (block_threads * grid.splits.size())) >> units_log >= tile.rows;
    const int item = warp_item + (threadIdx.x % 32);
    const int row = item >> units_log;
    const int unit = item & ((1 << units_log) - 1);
    const int column = (tile.first_tile * packed_tile) + (unit * Width);
    count_ = row < tile.rows && unit < units ? out.columns - column : 0;
    sum_ = (row * grid.sums_pitch()) + (unit * Width);

    Addends<std::int64_t> at =
        advanced(Addends<std::int64_t>{}, out.row_strides, tile.first_row + row);
    at = advanced(advanced(at, out.column_strides, column), out.group_strides, tile.matrix);
    const Addends<void*>& data = out.epilogue.data;
    out_ = static_cast<char*>(data.out) + (at.out * (out.is_wide ? 4 : 2));
    if (count_ <= 0 || tile.steps == 0) return;
    const auto beta = value_of<float>(out.epilogue.beta);
    const auto add = [&](float(&to)[Width], float factor, const void* addend, std::int64_t first,
                         std::int64_t stride, bool is_wide) {
      if (addend == nullptr) return;
      float values[Width];
      if (out.is_vectors) {
        const auto chunk =
            *reinterpret_cast<const Chunk<T, Width>*>(static_cast<const T*>(addend) + first);
#pragma unroll
        for (int i = 0; i < Width; ++i) values[i] = static_cast<float>(chunk.values[i]);
      } else {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
          values[i] = i < count_ ? load_real<T>(addend, first + (i * stride), is_wide) : 0;
        }
      }
#pragma unroll
      for (int i = 0; i < Width; ++i) to[i] = __fmaf_rn(factor, values[i], to[i]);
    };
    const Addends<std::int64_t>& strides = out.column_strides;
    add(first_, beta, beta != 0 ? data.out : nullptr, at.out, strides.out, out.is_wide);
    add(first_, 1, data.bias, at.bias, strides.bias, out.has_wide_addends);
    add(second_, 1, data.residual, at.residual, strides.residual, out.has_wide_addends);
  }

  __device__ __forceinline__ bool is_last() const { return is_last_; }

  /// `sums` is where the partial sums of `k_warps` warps are, in each block of the cluster.
  __device__ __forceinline__ void finish(const Product& product, const Tile& tile,
                                         const float* sums, int k_warps, float alpha) {
    if (count_ <= 0) return;
    const Output& out = product.out;
    if (tile.steps > 0) {
      const int warp_floats = tile.rows * product.grid.sums_pitch();
      const auto add_sums = [&](int offset, float(&to)[Width]) {
        float total[Width] = {};
        add_parts(product.grid, sums + sum_ + offset, k_warps, warp_floats, total);
#pragma unroll
        for (int i = 0; i < Width; ++i) to[i] = __fmaf_rn(alpha, total[i], to[i]);
      };
      add_sums(0, first_);
      if (out.is_gated) add_sums(product.grid.side_lines(), second_);
#pragma unroll
      for (int i = 0; i < Width; ++i)
        first_[i] = __fadd_rn(first_[i], out.is_gated ? 0 : second_[i]);
      if (out.epilogue.activation != ActivationKind::identity) {
        activate_all(out.epilogue.activation, static_cast<float>(out.epilogue.parameter), first_,
                     Width, first_);
      }
#pragma unroll
      for (int i = 0; i < Width; ++i)
        first_[i] = __fmul_rn(first_[i], out.is_gated ? second_[i] : 1);
    }
    if (out.is_vectors) {
      *reinterpret_cast<Chunk<T, Width>*>(out_) = narrowed<T>(first_);
    } else {
      out.is_wide ? store<float>(out) : store<T>(out);
    }
  }

 private:
  /// In a fixed order: by block, and then by warp.
  __device__ __forceinline__ static void add_parts(const Grid& grid, const float* first,
                                                   int k_warps, int warp_floats,
                                                   float (&total)[Width]) {
    const auto add = [&](int at, float4 part) {
      const float values[4] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) total[at + i] = __fadd_rn(total[at + i], values[i]);
    };
#if __CUDA_ARCH__ >= 900
    if (grid.splits.value > 1) {
      const int k_warps_log = 31 - __clz(k_warps);
#pragma unroll 4
      for (int part = 0; part < grid.splits.size() * k_warps; ++part) {
        const unsigned from = shared_address(first + ((part & (k_warps - 1)) * warp_floats));
#pragma unroll
        for (int at = 0; at < Width; at += 4)
          add(at, sm90::load_remote(part >> k_warps_log, from + (4 * at)));
      }
      return;
    }
#endif
#pragma unroll 4
    for (int part = 0; part < k_warps; ++part) {
#pragma unroll
      for (int at = 0; at < Width; at += 4) {
        add(at, *reinterpret_cast<const float4*>(first + (part * warp_floats) + at));
      }
    }
  }

  template <class Out>
  __device__ __forceinline__ void store(const Output& out) const {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < count_)
        reinterpret_cast<Out*>(out_)[i * out.column_strides.out] = static_cast<Out>(first_[i]);
    }
  }

  /// At first the addends.
  float first_[Width] = {};
  float second_[Width] = {};
  char* out_;
  /// The offset among one warp's partial sums.
  int sum_;
  /// The outputs from its first on.
  int count_;
  bool is_last_;
};

/// Stores all of a thread's results, the first of which have been started.
template <class T, int Width>
__device__ __forceinline__ void finish_tile(const Product& product, const Tile& tile,
                                            Results<T, Width> results, const float* sums,
                                            int k_warps) {
  const auto alpha = value_of<float>(product.out.epilogue.alpha);
#pragma unroll 1
  for (int turn = 1;; ++turn) {
    results.finish(product, tile, sums, k_warps, alpha);
    if (results.is_last()) return;
    results = {product, tile, turn};
  }
}

}  // namespace gemmet::detail::cuda::kernels::packed
