#pragma once

// A thread's accumulators are a few lines by many rows, so they are transposed through shared
// memory, a chunk of rows at a time.

#include "backends/cuda/experts/hopper/mainloop.cuh"
#include "backends/cuda/sm90/stmatrix.cuh"
#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::experts::hopper {

/// `use(first)` for one chunk's first accumulator, as a constant: registers cannot be indexed.
template <int ChunkRows, int Least = 0, int Most = (most_rows / ChunkRows) - 1, class Use>
__device__ __forceinline__ void with_chunk(int first_row, Use use) {
  constexpr int middle = (Least + Most) / 2;
  if constexpr (Least == Most) {
    use(std::integral_constant<int, Least * ChunkRows / 2>{});
  } else if (first_row <= middle * ChunkRows) {
    with_chunk<ChunkRows, Least, middle>(first_row, use);
  } else {
    with_chunk<ChunkRows, middle + 1, Most>(first_row, use);
  }
}

/// Any epilogue, by both warpgroups together.
__device__ __forceinline__ void finish_tile(const Accumulators& acc, const Params& params,
                                            const Job& job) {
  const NamedBarrier<block_threads> barrier{1};
  float* const sums = Shared::own().staging;
  const int thread = unhoisted_thread_index();
  const int own = (thread % 4 * 2 * sums_pitch) + (thread / 32 * 16) + (thread % 32 / 4);
  Finisher<float> finisher{params, job.column};
  finisher.load_biases(job.group);
#pragma unroll 1
  for (int first = 0; first < job.rows; first += finish_rows) {
    barrier.sync();
    with_chunk<finish_rows>(first, [&](auto start) {
#pragma unroll
      for (int i = 0; i < finish_rows / 2; ++i) {
        sums[own + (((i / 4 * 8) + (i % 2)) * sums_pitch) + (i / 2 % 2 * 8)] = acc[start.value + i];
      }
    });
    barrier.sync();
    finisher.finish(sums, job.first_row + first, min(job.rows - first, finish_rows));
  }
}

/// Rounds a unit of rows, and stores it by a transposing stmatrix.
template <class T>
__device__ __forceinline__ void stage_unit(const float* acc, SharedAddress to) {
  std::uint32_t words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float pair[2] = {acc[2 * i], acc[(2 * i) + 1]};
    words[i] = as_chunk<std::uint32_t>(narrowed<T>(pair)).values[0];
  }
  stmatrix<4, true>(to, words);
}

/// For sums that are only rounded. Each warpgroup stores its side's whole units of rows by TMA,
/// which goes on under the next tile's main loop, and the ragged one by its threads. `turn` counts
/// the chunks, which take two buffers in turn.
__device__ __forceinline__ void store_tile(const Accumulators& acc, const Params& params,
                                           const Job& job, int side, int& turn) {
  constexpr int chunk_rows = 64;
  constexpr int unit_bytes = store_rows * row_bytes;
  const int column = job.column + (side * side_lines);
  if (column >= params.n) return;
  const int thread = unhoisted_thread_index() % warpgroup_threads;
  const NamedBarrier<warpgroup_threads> barrier{2 + side};
#pragma unroll 1
  for (int first = 0; first < job.rows; first += chunk_rows) {
    unsigned char* const buffer = reinterpret_cast<unsigned char*>(Shared::own().staging) +
                                  (((2 * side) + (turn++ & 1)) * chunk_rows * row_bytes);
    if (thread == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
    barrier.sync();
    const SharedAddress own = shared_address(swizzled_vector(
        buffer, (thread / 16 % 2 * 8) + (thread % 8), (thread / 32 * 2) + (thread / 8 % 2)));
    with_chunk<chunk_rows>(first, [&](auto start) {
      const auto stage = [&](auto type) {
#pragma unroll
        for (int unit = 0; unit < chunk_rows / store_rows; ++unit) {
          stage_unit<decltype(type)>(acc + start.value + (unit * store_rows / 2),
                                     own + (unit * unit_bytes));
        }
      };
      params.out.dtype == DType::f16 ? stage(__half{}) : stage(__nv_bfloat16{});
    });
    fence_async_proxy();
    barrier.sync();

    const int rows = min(job.rows - first, chunk_rows);
    const int whole = rows / store_rows * store_rows;
    if (thread == 0) {
#pragma unroll 1
      for (int row = 0; row < whole; row += store_rows) {
        TmaBox{&params.out_map, column, job.first_row + first + row, 0}.store(
            shared_address(buffer) + (row * row_bytes));
      }
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
    const int row = whole + (thread / 8);
    const int own_column = column + (thread % 8 * 8);
    if (row < rows && own_column < params.n) {
      *reinterpret_cast<uint4*>(static_cast<std::uint16_t*>(params.out.data) +
                                ((job.first_row + first + row) * params.out.row_stride) +
                                own_column) = *swizzled_vector(buffer, row, thread % 8);
    }
    __syncwarp();
  }
}

}  // namespace gemmet::detail::cuda::kernels::experts::hopper
