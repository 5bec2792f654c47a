#pragma once

// How 16-bit rows reach memory at any alignment. A team writes each row into shared memory as far
// past a 16-byte boundary as it lies in out. A spare warp then has the copy engine move its whole
// vectors, and stores the few elements at its ends, while the team sums its next tile.

#include "backends/cuda/kernels/hopper/tiles.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

template <class Tiles>
class Outbox {
 public:
  __device__ __forceinline__ static bool suits(const Matmul& work) {
    return Tiles::has_outbox && work.terms[out].across == 1 &&
           (work.out_dtype == DType::f16 || work.out_dtype == DType::bf16);
  }

  __device__ __forceinline__ Outbox(const Matmul& work, Corner tile, int team)
      : work_(work),
        lines_(Tiles::rest().outbox[team]),
        meeting_{3 + team},
        rows_(min(team_rows, work.rows - tile.row - (team * team_rows))),
        columns_(min(Tiles::columns, work.columns - tile.column)),
        first_(static_cast<std::uint16_t*>(work.terms[out].data) + tile.offset(work.terms[out]) +
               (team * team_rows * work.terms[out].down)) {}

  /// By the team.
  __device__ __forceinline__ void fill(const std::uint32_t (&pairs)[Tiles::sums / 2]) const {
    const int row = (threadIdx.x % team_threads / 32 * 16) + (threadIdx.x % 32 / 4);
    std::uint16_t* const own[2] = {line(row) + (threadIdx.x % 4 * 2),
                                   line(row + 8) + (threadIdx.x % 4 * 2)};
    meeting_.wait();  // It is empty.
    if ((skew(0) | skew(1)) % 2 == 0) {
#pragma unroll
      for (int i = 0; i < Tiles::sums / 2; ++i) {
        *reinterpret_cast<std::uint32_t*>(own[i % 2] + (i / 2 * 8)) = pairs[i];
      }
    } else {
#pragma unroll
      for (int i = 0; i < Tiles::sums / 2; ++i) {
        own[i % 2][i / 2 * 8] = pairs[i];
        own[i % 2][(i / 2 * 8) + 1] = pairs[i] >> 16U;
      }
    }
    show_to_copy_engine();
    meeting_.wait();
  }

  /// By the spare warp.
  __device__ __forceinline__ void drain() const {
    meeting_.wait();
    meeting_.wait();  // It is full.
    for (int row = threadIdx.x % 32; row < rows_; row += 32) send(row);
    wait_for_stores_to_read();
    __syncwarp();
  }

 private:
  __device__ __forceinline__ int skew(int row) const {
    const auto elements = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(first_) / 2);
    return (elements + (row * static_cast<unsigned>(work_.terms[out].down))) % 8;
  }
  __device__ __forceinline__ std::uint16_t* line(int row) const {
    return lines_ + (row * Tiles::outbox_line) + skew(row);
  }

  /// In pieces that grow up to the row's first whole vector, and shrink after its last.
  __device__ __forceinline__ void send(int row) const {
    const std::uint16_t* const from = line(row);
    std::uint16_t* const to = first_ + (row * work_.terms[out].down);
    int done = 0;
    const auto move = [&](auto piece, bool is_rising) {
      using Piece = decltype(piece);
      constexpr int size = sizeof(Piece) / 2;
      if (done + size > columns_ || (is_rising && ((skew(row) + done) & size) == 0)) return;
      *reinterpret_cast<Piece*>(to + done) = *reinterpret_cast<const Piece*>(from + done);
      done += size;
    };
    move(std::uint16_t{}, true);
    move(std::uint32_t{}, true);
    move(std::uint64_t{}, true);
    const int head = done;
    const int body = (columns_ - done) & ~7;
    done += body;
    move(std::uint64_t{}, false);
    move(std::uint32_t{}, false);
    move(std::uint16_t{}, false);
    if (body > 0) store_vectors(to + head, shared_address(from + head), 2 * body);
  }

  const Matmul& work_;
  std::uint16_t* lines_;
  Meeting<team_threads + 32> meeting_;
  int rows_;
  int columns_;
  std::uint16_t* first_;
};

}  // namespace gemmet::detail::cuda::kernels::hopper
