#pragma once

// Stores 16-bit rows at any alignment. Each row is staged in shared memory with the same skew
// (offset from a 16-byte boundary) as it has in out. TMA then stores its whole vectors, and a
// thread the few elements at its ends.

#include "backends/cuda/gemm/hopper/config.cuh"
#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// In elements.
__device__ __forceinline__ int skew_of_row(const std::uint16_t* row) {
  return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(row)) / 2 % 8;
}

/// The head is stored in 2, 4 and 8 bytes up to the first aligned vector, and the tail in 8, 4
/// and 2.
__device__ __forceinline__ void store_skewed_row(const std::uint16_t* from, std::uint16_t* to,
                                                 int columns) {
  int done = 0;
  const auto move = [&](auto piece, bool is_head) {
    using Piece = decltype(piece);
    constexpr int size = sizeof(Piece) / 2;
    if (done + size > columns || (is_head && ((skew_of_row(to) + done) & size) == 0)) return;
    *reinterpret_cast<Piece*>(to + done) = *reinterpret_cast<const Piece*>(from + done);
    done += size;
  };
  move(std::uint16_t{}, true);
  move(std::uint32_t{}, true);
  move(std::uint64_t{}, true);
  const int head = done;
  const int body = (columns - done) & ~7;
  done += body;
  move(std::uint64_t{}, false);
  move(std::uint32_t{}, false);
  move(std::uint16_t{}, false);
  if (body > 0) tma_store_bytes(to + head, shared_address(from + head), 2 * body);
}

/// Stands in for a StoreRing where out has no tensor map. It collects a warp's boxes until it has
/// 16 rows of the whole tile's width.
template <int BlockN>
class SkewedRows {
 public:
  /// A row has room to be skewed by up to 7 elements.
  static constexpr int pitch = BlockN + 8;
  static constexpr int bytes = store_box_rows * pitch * 2;

  __device__ __forceinline__ SkewedRows(const Params& params, void* memory)
      : params_(params), rows_(static_cast<std::uint16_t*>(memory)) {}
  /// Shared memory must outlive the reads.
  __device__ __forceinline__ ~SkewedRows() { tma_wait_for_store_reads(); }

  /// Of `box`, only the coordinates count.
  __device__ __forceinline__ void store(const std::uint32_t (&pairs)[16], TmaBox box) {
    const int lane = threadIdx.x % 32;
    const int column = box.inner % BlockN;
    if (column == 0) tma_wait_for_store_reads();
    __syncwarp();
    // Rows that are 8 apart have one skew, and so have a row's boxes.
    std::uint16_t* const own =
        rows_ + (lane / 4 * pitch) + skew_of_row(in_out(box, lane / 4)) + column + (lane % 4 * 2);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      own[(i % 2 * 8 * pitch) + (i / 2 * 8)] = pairs[i];
      own[(i % 2 * 8 * pitch) + (i / 2 * 8) + 1] = pairs[i] >> 16U;
    }
    if (column + 64 < BlockN) return;
    fence_async_proxy();
    __syncwarp();
    box.inner -= column;
    if (lane < min(store_box_rows, params_.m - box.outer)) {
      std::uint16_t* const to = in_out(box, lane);
      store_skewed_row(rows_ + (lane * pitch) + skew_of_row(to), to,
                       min(BlockN, params_.n - box.inner));
    }
    __syncwarp();
  }

 private:
  __device__ __forceinline__ std::uint16_t* in_out(TmaBox box, int row) const {
    const Array& array = params_.arrays[out];
    return static_cast<std::uint16_t*>(array.data) + (box.batch * array.batch_stride) +
           ((box.outer + row) * array.row_stride) + box.inner;
  }

  const Params& params_;
  std::uint16_t* rows_;
};

}  // namespace gemmet::detail::cuda::kernels::hopper
