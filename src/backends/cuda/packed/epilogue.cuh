#pragma once

// The end of a tile. The warps' partial sums meet in shared memory, as [warp along k][row][side]
// [output], and each block of a cluster adds up and stores its part of the results. Every rounding
// is explicit, so a row's bits do not depend on the instantiation.

#include "backends/cuda/packed/tile.cuh"
#include "backends/cuda/packed/unpack.cuh"
#include "backends/cuda/sm90/cluster.cuh"

namespace gemmet::detail::cuda::kernels::packed {

__device__ __forceinline__ void store_shared_if(bool holds, float* to, float value) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.shared.f32 [%0], %1;}" ::"r"(shared_address(to)),
      "f"(value), "r"(int{holds})
      : "memory");
}

/// `acc[side]` is as a wgmma's accumulators are, or a run of mma.sync's. `sums` has this warp's
/// share of k, and `own` is its first tile. Each lane has the factor of one of their rows.
/// The accumulators start `skipped` rows before the tile.
template <int Sides, int Count>
__device__ __forceinline__ void store_partial_sums(const Grid& grid, float* sums, int own, int rows,
                                                   float factor, const float (&acc)[Sides][Count],
                                                   int skipped = 0) {
  const int lane = threadIdx.x % 32;
  const int first_row = (2 * (lane % 4)) - skipped;
  const int pitch = grid.sums_pitch();
  OfRows factors;
  share_among_rows(as_word(factor), factors);
  float* const first = sums + (first_row * pitch) + (own * packed_tile) + (lane / 4);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const int row = (i / 4 * 8) + (i % 2);
    const int half = i / 2 % 2;
#pragma unroll
    for (int side = 0; side < Sides; ++side) {
      store_shared_if(static_cast<unsigned>(first_row + row) < rows,
                      first + (row * pitch) + (side * grid.side_lines()) + (8 * half),
                      acc[side][i] * __uint_as_float(factors[side][half]));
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

/// A thread's results: four neighbouring columns, in `Rows` rows at a turn.
template <class T, int Rows>
class Results {
 public:
  /// It issues the loads of the first turn's addends.
  __device__ __forceinline__ Results(const Product& product, const Tile& tile)
      : product_(product), tile_(tile) {
    const Grid& grid = product.grid;
    // A power of two of threads takes a row, and the cluster's blocks take warps' shares in turn.
    const int item =
        ((((threadIdx.x / 32) * grid.splits.size()) + tile.split) * 32) + (threadIdx.x % 32);
    row_ = item >> grid.row_quads_log;
    own_ = quad * (item & ((1 << grid.row_quads_log) - 1));
    count_ = min(product.out.columns, tile.end_tile * packed_tile) - column();
    load_addends();
  }

  /// `sums` is where the partial sums are, in each block of the cluster.
  __device__ __forceinline__ void store(const float* sums, int k_warps_log) {
    const auto alpha = value_of<float>(product_.out.epilogue.alpha);
#pragma unroll 1
    while (has(0)) {
      if (tile_.steps > 0) finish(sums, k_warps_log, alpha);
      write();
      row_ += Rows * row_step();
      load_addends();
    }
  }

 private:
  static constexpr int values = Rows * quad;

  __device__ __forceinline__ int column() const { return (tile_.first_tile * packed_tile) + own_; }
  __device__ __forceinline__ int row_step() const {
    return (block_threads * product_.grid.splits.size()) >> product_.grid.row_quads_log;
  }
  __device__ __forceinline__ bool has(int row) const {
    return count_ > 0 && row_ + (row * row_step()) < tile_.rows;
  }

  /// Calls `use(row, offset)` for each of the turn's rows in the operand that `select` picks.
  template <class Select, class Use>
  __device__ __forceinline__ void for_each_row(Select select, const Use& use) const {
    const Output& out = product_.out;
    const std::int64_t first = ((tile_.first_row + row_) * select(out.row_strides)) +
                               (column() * select(out.column_strides)) +
                               (tile_.matrix * select(out.group_strides));
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      if (has(row)) use(row, first + (row * row_step() * select(out.row_strides)));
    }
  }

  template <class Select>
  __device__ __forceinline__ void add(Select select, float factor, bool is_wide,
                                      float (&to)[values]) const {
    const Output& out = product_.out;
    const void* const addend = select(out.epilogue.data);
    if (addend == nullptr || factor == 0) return;
    float loaded[values] = {};
    if (out.is_vectors) {
      uint2 words[Rows] = {};
      for_each_row(select, [&](int row, std::int64_t at) {
        words[row] = *reinterpret_cast<const uint2*>(static_cast<const T*>(addend) + at);
      });
#pragma unroll
      for (int i = 0; i < values; ++i)
        loaded[i] = static_cast<float>(as_chunk<T>(words[i / quad]).values[i % quad]);
    } else {
      for_each_row(select, [&](int row, std::int64_t at) {
#pragma unroll
        for (int i = 0; i < quad; ++i) {
          if (i < count_)
            loaded[(row * quad) + i] =
                load_real<T>(addend, at + (i * select(out.column_strides)), is_wide);
        }
      });
    }
#pragma unroll
    for (int i = 0; i < values; ++i) to[i] = __fmaf_rn(factor, loaded[i], to[i]);
  }

  __device__ __forceinline__ void load_addends() {
    const Output& out = product_.out;
#pragma unroll
    for (int i = 0; i < values; ++i) first_[i] = second_[i] = 0;
    if (!out.has_addends || !has(0) || tile_.steps == 0) return;
    add(SelectOut{}, value_of<float>(out.epilogue.beta), out.is_wide, first_);
    add(SelectBias{}, 1, out.has_wide_addends, first_);
    add(SelectResidual{}, 1, out.has_wide_addends, second_);
  }

  /// Adds alpha times the partial sums, in a fixed order: by block, and then by warp.
  __device__ __forceinline__ void add_sums(const float* sums, int k_warps_log, float alpha,
                                           float (&to)[values]) const {
    const Grid& grid = product_.grid;
    float total[values] = {};
    const auto add_part = [&](int warp, const auto& load) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const int line = (warp * tile_.rows) + row_ + (row * row_step());
        const auto part = as_chunk<float>(
            row == 0 || has(row) ? load(sums + (line * grid.sums_pitch()) + own_) : float4{});
#pragma unroll
        for (int i = 0; i < quad; ++i)
          total[(row * quad) + i] = __fadd_rn(total[(row * quad) + i], part.values[i]);
      }
    };
    constexpr int unrolled = Rows == 1 ? 4 : 2;
    if (grid.splits.size() == 1) {
#pragma unroll unrolled
      for (int warp = 0; warp < 1 << k_warps_log; ++warp) {
        add_part(warp, [](const float* from) { return *reinterpret_cast<const float4*>(from); });
      }
    } else {
#if __CUDA_ARCH__ >= 900
#pragma unroll unrolled
      for (int part = 0; part < grid.splits.size() << k_warps_log; ++part) {
        add_part(part & ((1 << k_warps_log) - 1), [&](const float* from) {
          // With much to read, each block starts at itself, so that not all wait for one SM's port.
          int rank = (part >> k_warps_log) + (Rows > 1 ? tile_.split : 0);
          rank -= rank >= grid.splits.size() ? grid.splits.size() : 0;
          return sm90::load_remote(rank, shared_address(from));
        });
      }
#endif
    }
#pragma unroll
    for (int i = 0; i < values; ++i) to[i] = __fmaf_rn(alpha, total[i], to[i]);
  }

  __device__ __forceinline__ void finish(const float* sums, int k_warps_log, float alpha) {
    const Output& out = product_.out;
    add_sums(sums, k_warps_log, alpha, first_);
    if (out.is_gated) add_sums(sums + product_.grid.side_lines(), k_warps_log, alpha, second_);
#pragma unroll
    for (int i = 0; i < values; ++i)
      first_[i] = __fadd_rn(first_[i], out.is_gated ? 0 : second_[i]);
    if (out.epilogue.activation != ActivationKind::identity) {
      activate_all(out.epilogue.activation, static_cast<float>(out.epilogue.parameter), first_,
                   values, first_);
    }
#pragma unroll
    for (int i = 0; i < values; ++i)
      first_[i] = __fmul_rn(first_[i], out.is_gated ? second_[i] : 1);
  }

  __device__ __forceinline__ void write() const {
    const Output& out = product_.out;
    if (out.is_vectors) {
      return for_each_row(SelectOut{}, [&](int row, std::int64_t at) {
        const float* const own = &first_[row * quad];
        *reinterpret_cast<uint2*>(static_cast<T*>(out.epilogue.data.out) + at) = {
            rounded_pair<T>(own[0], own[1]), rounded_pair<T>(own[2], own[3])};
      });
    }
    for_each_row(SelectOut{}, [&](int row, std::int64_t at) {
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        if (i >= count_) break;
        store_real(out.epilogue.data.out, at + (i * out.column_strides.out),
                   out.is_wide ? DType::f32 : dtype_of<T>, first_[(row * quad) + i]);
      }
    });
  }

  const Product& product_;
  const Tile& tile_;
  /// At first the addends.
  float first_[values];
  float second_[values];
  /// In the tile: the turn's first row, and the first column.
  int row_;
  int own_;
  /// The tile's columns from that one on.
  int count_;
};

}  // namespace gemmet::detail::cuda::kernels::packed
