#pragma once

// The cp.async copies that fill mma.cu's stages. Unpacking leaves few issue slots, so in a main
// loop they are predicated, and their addresses only advance.

#include "backends/cuda/packed/tile.cuh"
#include "backends/cuda/packed/unpack.cuh"

namespace gemmet::detail::cuda::kernels::packed {

/// A warp's copy of 16 bytes a lane.
constexpr int run_bytes = 512;

/// The hint has one access to DRAM bring several steps' records.
__device__ __forceinline__ void cp_async_if(bool holds, unsigned shared, const void* global) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::256B [%0], [%1], "
      "16;}" ::"r"(shared),
      "l"(global), "r"(int{holds})
      : "memory");
}

/// One warp's codes and records.
template <int Bits>
class WeightStream {
 public:
  static constexpr int step_depth = MmaParams::step_depth(Bits);

  __device__ __forceinline__ WeightStream(const MmaParams& params, const Tile& tile, int warp)
      : params_(params) {
    const Weights& weights = params.weights;
    const int lane = threadIdx.x % 32;
    const int own = warp >> params.k_warps_log;
    const int k_warp = warp & ((1 << params.k_warps_log) - 1);
    place_ = (tile.first_step * params.block_depth) + (k_warp * step_depth);
    const int end = min((tile.first_step + tile.steps) * params.block_depth, weights.depth);
    end_ = opaque(own < min(params.grid.side_tiles, tile.end_tile - tile.first_tile) ? end : 0);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      codes_[side] = tile.matrix_of(weights, side) + (16 * lane) + (place_ * place_bytes) +
                     (std::int64_t{tile.tile_of(params, side, own)} * weights.tile_bytes);
    }
    record_byte_ = opaque(16 * (lane % 16));
    records_ = tile.matrix_of(weights, lane / 16) + weights.records_offset + record_byte_ +
               (std::int64_t{tile.tile_of(params, lane / 16, own)} * weights.groups *
                weights.record_bytes);
    asm volatile("" : "+l"(codes_[0]), "+l"(codes_[1]), "+l"(records_));
    codes_offset_ = opaque((warp * params.warp_bytes) + (16 * lane));
    records_offset_ = opaque((warp * params.warp_bytes) + MmaParams::warp_code_bytes +
                             (lane / 16 * params.side_record_bytes));
  }

  /// The first place of the next load, and the one past this warp's last.
  __device__ __forceinline__ int place() const { return place_; }
  __device__ __forceinline__ int end() const { return end_; }
  /// In a stage: this lane's codes, and its side's records.
  __device__ __forceinline__ int codes_offset() const { return codes_offset_; }
  __device__ __forceinline__ int records_offset() const { return records_offset_; }

  /// If only half of a step's 4-bit codes exist, stale ones meet zeros in the rows.
  template <Loop Form>
  __device__ __forceinline__ void load_next(unsigned stage) {
    const Weights& weights = params_.weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int before = Bits == 4 ? i % 2 * packed_block : 0;
      cp_async_if(place_ + before < end_, stage + codes_offset_ + (i * run_bytes),
                  codes_[i / 2] + (i % 2 * run_bytes));
    }
    const int first = group_of(weights, place_);
    const int count =
        Form == Loop::coarse ? 1 : group_of(weights, place_ + step_depth - 1) - first + 1;
    const unsigned char* const records = advanced(records_, first, weights.record_bytes);
#pragma unroll
    for (int byte = 0; byte < (Form == Loop::coarse ? 256 : 512); byte += 256) {
      cp_async_if(place_ < end_ && record_byte_ + byte < count * weights.record_bytes,
                  stage + records_offset_ + record_byte_ + byte, records + byte);
    }
    place_ += params_.block_depth;
#pragma unroll
    for (auto& codes : codes_) codes = advanced(codes, params_.block_depth, place_bytes);
  }

 private:
  /// Of a tile's codes.
  static constexpr int place_bytes = packed_tile * Bits / 8;

  const MmaParams& params_;
  const unsigned char* codes_[2];
  const unsigned char* records_;
  int place_;
  int end_;
  int record_byte_;
  int codes_offset_;
  int records_offset_;
};

/// The block's rows. Each thread copies parts of one.
template <int RowTiles>
class RowStream {
 public:
  __device__ __forceinline__ RowStream(const MmaParams& params, const Tile& tile, bool has_norm)
      : params_(params), matrix_(tile.matrix) {
    const int row = threadIdx.x >> params.row_threads_log;
    const int own = 8 * (threadIdx.x & ((1 << params.row_threads_log) - 1));
    place_ = (tile.first_step * params.block_depth) + own;
    to_ = opaque(params.x_offset + (row * params.x_pitch) + (2 * own));
    if (!has_norm && row < tile.rows && own < params.block_depth && tile.steps > 0) {
      row_ = row_of(params.x, tile.first_row + row, params.fault);
      if (params.x.tokens > 0) end_ = (tile.first_step + tile.steps) * params.block_depth;
    }
    end_ = opaque(end_);
  }

  template <Loop Form>
  __device__ __forceinline__ void load_next(unsigned stage) {
    const int depth = params_.weights.depth;
    const int apart = 8 << params_.row_threads_log;
    if (Form != Loop::general || params_.x.is_vectors) {
#pragma unroll
      for (int i = 0; i < MmaParams::row_copies(8 * RowTiles); ++i) {
        const int place = place_ + (i * apart);
        asm volatile(
            "{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, "
            "%2;}" ::"r"(stage + to_ + (2 * i * apart)),
            "l"(row_ + static_cast<unsigned>(place)), "r"(place < depth ? 16 : 0),
            "r"(int{place_ < end_ && (i == 0 || i * apart < params_.block_depth)})
            : "memory");
      }
    } else if (place_ < end_) {
#pragma unroll 1
      for (int at = 0; at < params_.block_depth; at += apart) {
        *static_cast<uint4*>(__cvta_shared_to_generic(stage + to_ + (2 * at))) =
            gathered_vector(params_.x, row_, matrix_, depth, place_ + at);
      }
    }
    place_ += params_.block_depth;
  }

 private:
  const MmaParams& params_;
  const std::uint16_t* row_ = nullptr;
  int matrix_;
  int place_;
  int end_ = 0;
  int to_;
};

}  // namespace gemmet::detail::cuda::kernels::packed
