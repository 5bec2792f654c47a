#pragma once

// How a narrow tile gets an input whose lines start anywhere. Four warps copy the aligned vectors
// that hold each line to where the line belongs, several steps ahead. When those have come, they
// shift the line into place.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/hopper/tiles.cuh"
#include "backends/cuda/kernels/launch.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

constexpr int ragged_warps = 4;

/// A lane's part in loading one side of a tile: one vector of each of four lines, and for half of
/// the lanes the vector that one line runs over into.
template <class Tiles>
class RaggedSide {
 public:
  __device__ __forceinline__ RaggedSide(const Matmul::Input& input, int side, int warp, int matrix,
                                        int first_row, int first_step)
      : is_ragged_(input.ragged.first != nullptr),
        is_along_depth_(input.is_along_depth),
        side_(side),
        warp_(warp),
        advance_(is_along_depth_ ? step_bytes : 64 * input.ragged.stride) {
    const RaggedLines& lines = input.ragged;
    const int first_line = is_along_depth_ ? first_row : 64 * first_step;
    const int along = is_along_depth_ ? first_step * step_bytes : 2 * first_row;
    lines_left_ = lines.count - first_line;
    bytes_left_ = lines.length - along;
    end_ = static_cast<const char*>(lines.first) + (matrix * lines.matrix_stride) +
           ((lines.count - 1) * lines.stride) + lines.length;
#pragma unroll
    for (int i = 0; i < pieces; ++i) {
      const std::int64_t at =
          (matrix * lines.matrix_stride) + ((first_line + line(i)) * lines.stride) + along;
      skews_[i] = static_cast<int>(at) & 15;
      next_[i] = static_cast<const char*>(lines.first) + at + ahead(i);
      // Rows that the product lacks reach no result.
      is_needed_[i] = (is_along_depth_ ? line(i) < lines_left_ : ahead(i) < bytes_left_) &&
                      (i < 4 || (threadIdx.x % 32 < 16 && skews_[i] != 0));
    }
  }

  /// Of the next step.
  __device__ __forceinline__ void start_copies(Stage<Tiles> stage) {
    if (!is_ragged_) return;
    if (is_far_from_end()) {
#pragma unroll
      for (int i = 0; i < pieces; ++i) {
        if (is_needed_[i]) copy_to_shared(place(stage, i), next_[i]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < pieces; ++i) {
        if (is_needed_[i] && !is_tail(i)) copy_with_zeros(place(stage, i), next_[i], bytes_of(i));
      }
    }
  }

  /// It may wait for memory, so both sides start their copies first.
  __device__ __forceinline__ void finish_step(Stage<Tiles> stage) {
    if (!is_ragged_) return;
    if (!is_far_from_end()) copy_tail(stage);
    // No step changes a line's skew.
#pragma unroll
    for (const char*& from : next_) from += advance_;
    bytes_left_ -= is_along_depth_ ? step_bytes : 0;
    lines_left_ -= is_along_depth_ ? 0 : 64;
  }

  __device__ __forceinline__ void shift(Stage<Tiles> stage) const {
    if (!is_ragged_) return;
    uint4 vectors[4][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      vectors[i][0] = *place(stage, i);
      vectors[i][1] =
          *(vector(i) == 7 ? overhang(stage, line(i)) : swizzled(stage, line(i), vector(i) + 1));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      *reinterpret_cast<Chunk<std::uint32_t, 4>*>(place(stage, i)) =
          shifted<std::uint32_t, 4>(vectors[i], skews_[i]);
    }
  }

 private:
  static constexpr int pieces = 5;

  __device__ __forceinline__ int line(int i) const {
    return (16 * warp_) + (i < 4 ? (4 * i) + (threadIdx.x % 32 / 8) : threadIdx.x % 16);
  }
  __device__ __forceinline__ static int vector(int i) { return i < 4 ? threadIdx.x % 8 : 8; }
  /// From the line's first byte in this step to the piece's.
  __device__ __forceinline__ int ahead(int i) const { return (16 * vector(i)) - skews_[i]; }

  __device__ __forceinline__ bool is_far_from_end() const {
    return is_along_depth_ ? bytes_left_ >= step_bytes + 16 : lines_left_ >= 64 + 16;
  }
  /// How many of the piece's bytes lie before the end of its line.
  __device__ __forceinline__ int bytes_of(int i) const {
    return line(i) < lines_left_ ? max(min(bytes_left_ - ahead(i), 16), 0) : 0;
  }
  /// Whether the matrix ends inside the piece. A copy reads all 16 bytes, however few it keeps.
  __device__ __forceinline__ bool is_tail(int i) const {
    return is_needed_[i] && bytes_of(i) > 0 && next_[i] + 16 > end_;
  }

  __device__ __forceinline__ void copy_tail(Stage<Tiles> stage) const {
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

  /// As the copy engine would have it.
  __device__ __forceinline__ uint4* swizzled(Stage<Tiles> stage, int of_line, int number) const {
    return reinterpret_cast<uint4*>(stage.memory() + (side_ * square_bytes)) + (8 * of_line) +
           (number ^ (of_line & 7));
  }
  __device__ __forceinline__ uint4* overhang(Stage<Tiles> stage, int of_line) const {
    return reinterpret_cast<uint4*>(Stage<Tiles>{Tiles::stages - 1}.memory()) +
           (((2 * stage.index) + side_) * 64) + of_line;
  }
  __device__ __forceinline__ uint4* place(Stage<Tiles> stage, int i) const {
    return i < 4 ? swizzled(stage, line(i), vector(i)) : overhang(stage, line(i));
  }

  __device__ __forceinline__ static void copy_with_zeros(uint4* to, const char* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
  }

  bool is_ragged_;
  bool is_along_depth_;
  int side_;
  int warp_;
  std::int64_t advance_;
  int lines_left_;
  int bytes_left_;
  const char* end_;
  const char* next_[pieces];
  int skews_[pieces];
  bool is_needed_[pieces];
};

template <class Tiles>
__device__ __forceinline__ void load_ragged(const Matmul& work, const Schedule& schedule,
                                            int warp) {
  // One stage is not in the ring, and a team frees a stage only once it has the next.
  constexpr int lead = Tiles::stages - 3;
  Ring<Tiles> to_copy{work};
  Ring<Tiles> to_shift{work};
  for (int tile = schedule.first_tile; tile < work.tiles; tile += schedule.tile_stride) {
    const Corner corner = schedule.corner(work, tile, Tiles::columns);
    RaggedSide<Tiles> left{work.left, 0, warp, corner.matrix, corner.row, schedule.first_step};
    RaggedSide<Tiles> right{work.right, 1, warp, corner.matrix, corner.column, schedule.first_step};
    if (tile == schedule.first_tile) wait_for_earlier_kernels();
#pragma unroll 1
    for (int step = 0; step < schedule.steps + lead; ++step) {
      if (step >= lead) {
        const Stage<Tiles> stage = to_shift.next();
        asm volatile("cp.async.wait_group %0;" ::"n"(lead - 1) : "memory");
        __syncwarp();
        left.shift(stage);
        right.shift(stage);
        stage.full().arrive();
      }
      if (step < schedule.steps) {
        const Stage<Tiles> stage = to_copy.next();
        stage.empty().wait_for_phase(stage.lap ^ 1);
        left.start_copies(stage);
        right.start_copies(stage);
        left.finish_step(stage);
        right.finish_step(stage);
      }
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper
