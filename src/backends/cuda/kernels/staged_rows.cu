// Softmax and the norms on rows that are short, or lie side by side. A block brings a tile of them
// into shared memory by whole vectors, works on them there, and takes them out the same way.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/rows.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T, class Row>
__global__ void __launch_bounds__(block_threads)
    staged_rows(const __grid_constant__ Rows work, const Divisor tiles_per_run) {
  using Real = Wide<T>;
  constexpr int count = per_vector<T>;
  extern __shared__ uint4 shared_vectors[];
  T* const tile = reinterpret_cast<T*>(shared_vectors);
  const Seat seat{work};
  const Nest::Dim& run = work.rows.dims[0];
  const Offsets& entry_strides = work.entries.dims[0].strides;
  const int size = static_cast<int>(work.entries.count);

  const int tile_rows = 1 << work.tile_rows_log;

  int number = blockIdx.x;
  const std::int64_t first = std::int64_t{tiles_per_run.take(number)} * tile_rows;
  const int rows = static_cast<int>(min(std::int64_t{tile_rows}, run.size.value - first));
  const Offsets corner = work.rows.offsets((number * run.size.value) + first);
  const T* const x = static_cast<const T*>(work.formula.data.a) + corner.a;
  T* const out = static_cast<T*>(work.formula.data.out) + corner.out;

  // A tile is a line for each entry, or else one line of whole rows.
  const int line_log = work.goes_across ? work.tile_rows_log : 30;
  const int line_size = work.goes_across ? rows : rows * size;
  const auto for_each_piece = [&](const auto& move_vector, const auto& move_element) {
    for (int at = threadIdx.x * count; at < tile_rows * size; at += block_threads * count) {
      const std::int64_t line = at >> line_log;
      const int along = at & ((1 << line_log) - 1);
      if (along + count <= line_size) {
        move_vector(at, line, along);
        continue;
      }
#pragma unroll 1
      for (int i = 0; along + i < line_size; ++i) move_element(at + i, line, along + i);
    }
  };
  wait_for_earlier_kernels();
  for_each_piece(
      [&](int at, std::int64_t line, int along) {
        copy_to_shared(tile + at, x + (line * entry_strides.a) + along);
      },
      [&](int at, std::int64_t line, int along) {
        tile[at] = x[(line * entry_strides.a) + along];
      });
  wait_for_copies_to_shared();
  __syncthreads();

  const int step = work.goes_across ? tile_rows : 1;
#pragma unroll 1
  for (int own_row = seat.row; own_row < tile_rows; own_row += seat.rows) {
    const bool exists = own_row < rows;
    T* const own = tile + (own_row * (work.goes_across ? 1 : size));
    // A count, as the compiler would divide to find one.
    const int entries = exists ? (size - seat.lane + seat.lanes - 1) >> work.lanes_log : 0;
    const auto for_each_entry = [&](const auto& use) {
#pragma unroll 4
      for (int turn = 0; turn < entries; ++turn) {
        const int entry = seat.lane + (turn * seat.lanes);
        use(static_cast<Real>(own[entry * step]), entry);
      }
    };
    Row row = begin_row<T, Row>(work, own, exists);
    measure_row<false, Real>(row, seat, for_each_entry);
    const Offsets start = Nest::moved(corner, run.strides, own_row);
    for_each_entry([&](Real value, int entry) {
      own[entry * step] = finish_entry<T>(work, row, value, start.b + (entry * entry_strides.b),
                                          start.bias + (entry * entry_strides.bias));
    });
    if constexpr (Row::is_norm) {
      if (exists && seat.lane == 0) store_statistics<T>(work, row, start);
    }
  }
  __syncthreads();

  for_each_piece(
      [&](int at, std::int64_t line, int along) {
        __stwb(reinterpret_cast<uint4*>(out + (line * entry_strides.out) + along),
               *reinterpret_cast<const uint4*>(tile + at));
      },
      [&](int at, std::int64_t line, int along) {
        out[(line * entry_strides.out) + along] = tile[at];
      });
}

struct StagedRows {
  template <class T, class Row>
  static Launcher<Rows> of() {
    return [](const Rows& work, const Target& target, cudaStream_t stream) {
      const std::int64_t rows = 1 << work.tile_rows_log;
      const std::int64_t run = work.rows.dims[0].size.value;
      const Divisor tiles_per_run{divide_up(run, rows)};
      return launch(staged_rows<T, Row>, grid_for(work.rows.count / run * tiles_per_run.value),
                    rows * work.entries.count * sizeof(T), target, stream, work, tiles_per_run);
    };
  }
};

}  // namespace

Launcher<Rows> staged_rows_launcher(RowFunction function, DType dtype) {
  return rows_launcher<StagedRows>(function, dtype);
}

}  // namespace gemmet::detail::cuda::kernels
