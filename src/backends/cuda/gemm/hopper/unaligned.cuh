#pragma once

// The loader warps, which stand in for TMA where an input's rows are not 16-byte aligned. A row
// here is along the contiguous dimension, and its skew is its offset from a 16-byte boundary.
//
// Several k blocks ahead, they cp.async the aligned vectors that hold each row into the row's place
// in the stage. A skewed row has a ninth vector, its overhang, which goes to a spare stage. Once
// the copies have landed, they shift each row into place.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// A lane's five pieces of one input's tile: a vector of each of four rows, and for half of the
/// lanes one row's overhang.
template <class Config>
class UnalignedLoader {
 public:
  /// `operand` is 0 for A and 1 for B. The tile starts at `first_mn` in m or n.
  __device__ __forceinline__ UnalignedLoader(const Input& input, int operand, int warp, int batch,
                                             int first_mn, int first_k_block)
      : is_unaligned_(input.unaligned.data != nullptr),
        is_k_major_(input.is_k_major),
        operand_(operand),
        warp_(warp),
        k_block_stride_(is_k_major_ ? block_k_bytes : 64 * input.unaligned.row_stride) {
    const UnalignedInput& source = input.unaligned;
    const int first_row = is_k_major_ ? first_mn : 64 * first_k_block;
    const int first_byte = is_k_major_ ? first_k_block * block_k_bytes : 2 * first_mn;
    rows_left_ = source.rows - first_row;
    bytes_left_ = source.row_bytes - first_byte;
    end_ = static_cast<const char*>(source.data) + (batch * source.batch_stride) +
           ((source.rows - 1) * source.row_stride) + source.row_bytes;
#pragma unroll
    for (int i = 0; i < pieces; ++i) {
      const std::int64_t at =
          (batch * source.batch_stride) + ((first_row + row(i)) * source.row_stride) + first_byte;
      skews_[i] = static_cast<int>(at) & 15;
      next_[i] = static_cast<const char*>(source.data) + at + piece_offset(i);
      // Rows and columns outside D reach no output.
      is_needed_[i] = (is_k_major_ ? row(i) < rows_left_ : piece_offset(i) < bytes_left_) &&
                      (i < 4 || (threadIdx.x % 32 < 16 && skews_[i] != 0));
    }
  }

  /// For the next k block.
  __device__ __forceinline__ void start_copies(Stage<Config> stage) {
    if (!is_unaligned_) return;
    if (is_far_from_end()) {
#pragma unroll
      for (int i = 0; i < pieces; ++i) {
        if (is_needed_[i]) cp_async_16(place(stage, i), next_[i]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < pieces; ++i) {
        if (is_needed_[i] && !is_tail(i)) copy_with_zeros(place(stage, i), next_[i], bytes_of(i));
      }
    }
  }

  /// Moves on to the next k block. It may stall on a load, so both inputs start their copies first.
  __device__ __forceinline__ void advance(Stage<Config> stage) {
    if (!is_unaligned_) return;
    if (!is_far_from_end()) copy_tail(stage);
    // A k block is a multiple of 16 bytes on, so the skews stay the same.
#pragma unroll
    for (const char*& from : next_) from += k_block_stride_;
    bytes_left_ -= is_k_major_ ? block_k_bytes : 0;
    rows_left_ -= is_k_major_ ? 0 : 64;
  }

  __device__ __forceinline__ void shift(Stage<Config> stage) const {
    if (!is_unaligned_) return;
    uint4 vectors[4][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      vectors[i][0] = *place(stage, i);
      vectors[i][1] =
          *(vector(i) == 7 ? overhang(stage, row(i)) : swizzled(stage, row(i), vector(i) + 1));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      *reinterpret_cast<Chunk<std::uint32_t, 4>*>(place(stage, i)) =
          funnel_shifted<std::uint32_t, 4>(vectors[i], skews_[i]);
    }
  }

 private:
  static constexpr int pieces = 5;

  __device__ __forceinline__ int row(int i) const {
    return (16 * warp_) + (i < 4 ? (4 * i) + (threadIdx.x % 32 / 8) : threadIdx.x % 16);
  }
  __device__ __forceinline__ static int vector(int i) { return i < 4 ? threadIdx.x % 8 : 8; }
  /// From the row's first byte in this k block to the piece's.
  __device__ __forceinline__ int piece_offset(int i) const { return (16 * vector(i)) - skews_[i]; }

  __device__ __forceinline__ bool is_far_from_end() const {
    return is_k_major_ ? bytes_left_ >= block_k_bytes + 16 : rows_left_ >= 64 + 16;
  }
  /// How many of the piece's bytes lie before the end of its row.
  __device__ __forceinline__ int bytes_of(int i) const {
    return row(i) < rows_left_ ? max(min(bytes_left_ - piece_offset(i), 16), 0) : 0;
  }
  /// Whether the matrix ends inside the piece. cp.async reads all 16 bytes, however few it keeps,
  /// so `copy_tail` loads such a piece byte by byte.
  __device__ __forceinline__ bool is_tail(int i) const {
    return is_needed_[i] && bytes_of(i) > 0 && next_[i] + 16 > end_;
  }

  __device__ __forceinline__ void copy_tail(Stage<Config> stage) const {
    bool has_tail = false;
#pragma unroll
    for (int i = 0; i < pieces; ++i) has_tail |= is_tail(i);
    if (!has_tail) return;
    const int held = static_cast<int>(reinterpret_cast<std::uintptr_t>(end_) % 16);
    const auto* const from = reinterpret_cast<const unsigned char*>(end_ - held);
    unsigned words[4] = {};
#pragma unroll
    for (int at = 0; at < 15; ++at) {
      words[at / 4] |= static_cast<unsigned>(__ldcg(from + min(at, held - 1))) << (at % 4 * 8);
    }
#pragma unroll
    for (int i = 0; i < pieces; ++i) {
      const auto kept = [&](int word) {
        return words[word] & __funnelshift_lc(~0U, 0, max(8 * (bytes_of(i) - (4 * word)), 0));
      };
      if (is_tail(i)) *place(stage, i) = {kept(0), kept(1), kept(2), kept(3)};
    }
  }

  __device__ __forceinline__ uint4* swizzled(Stage<Config> stage, int of_row, int number) const {
    return swizzled_vector(stage.memory() + (operand_ * box_bytes), of_row, number);
  }
  __device__ __forceinline__ uint4* overhang(Stage<Config> stage, int of_row) const {
    return reinterpret_cast<uint4*>(Stage<Config>{Config::stages - 1}.memory()) +
           (((2 * stage.index) + operand_) * 64) + of_row;
  }
  __device__ __forceinline__ uint4* place(Stage<Config> stage, int i) const {
    return i < 4 ? swizzled(stage, row(i), vector(i)) : overhang(stage, row(i));
  }

  __device__ __forceinline__ static void copy_with_zeros(uint4* to, const char* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
  }

  bool is_unaligned_;
  bool is_k_major_;
  int operand_;
  int warp_;
  std::int64_t k_block_stride_;
  int rows_left_;
  int bytes_left_;
  const char* end_;
  const char* next_[pieces];
  int skews_[pieces];
  bool is_needed_[pieces];
};

template <class Config>
__device__ __forceinline__ void load_unaligned_inputs(const Params& params,
                                                      const TileScheduler& work, int warp) {
  // One stage holds the overhang, and a consumer releases a stage only once it has the next.
  constexpr int lookahead = Config::stages - 3;
  Pipeline<Config> to_copy = make_pipeline<Config>(params);
  Pipeline<Config> to_shift = make_pipeline<Config>(params);
  for (int tile = work.first_tile; tile < params.schedule.tiles; tile += work.tile_stride) {
    const Coord origin = work.origin(params.schedule, tile, Config::block_m, Config::block_n);
    UnalignedLoader<Config> a{params.a, 0, warp, origin.batch, origin.row, work.first_k_block};
    UnalignedLoader<Config> b{params.b, 1, warp, origin.batch, origin.column, work.first_k_block};
    if (tile == work.first_tile) pdl_wait_and_trigger();
#pragma unroll 1
    for (int k = 0; k < work.k_blocks + lookahead; ++k) {
      if (k >= lookahead) {
        const Stage<Config> stage = to_shift.next();
        asm volatile("cp.async.wait_group %0;" ::"n"(lookahead - 1) : "memory");
        __syncwarp();
        a.shift(stage);
        b.shift(stage);
        stage.full().arrive();
      }
      if (k < work.k_blocks) {
        const Stage<Config> stage = to_copy.acquire();
        a.start_copies(stage);
        b.start_copies(stage);
        a.advance(stage);
        b.advance(stage);
      }
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper
