#pragma once

// What a block's warps agree on: the order of its tiles, and the plan of its shared memory.

#include <type_traits>

#include "backends/cuda/kernels/hopper/instructions.cuh"
#include "backends/cuda/kernels/hopper/matmul.hpp"

namespace gemmet::detail::cuda::kernels::hopper {

/// A team is four warps that multiply together.
constexpr int team_threads = 128;
constexpr int team_rows = 64;
constexpr int square_bytes = 64 * step_bytes;

template <Feed Fed, int Columns>
struct Tiling {
  static constexpr Feed feed = Fed;
  static constexpr int columns = Columns;
  static constexpr bool is_narrow = Columns == narrow_columns;
  static constexpr int rows = tile_rows(Columns);
  static constexpr int teams = rows / team_rows;
  using Sum = std::conditional_t<Fed == Feed::int8, int, float>;
  static constexpr int sums = Columns / 2;
  static constexpr int planes = Fed == Feed::thirds ? 3 : 1;
  static constexpr int step_terms = Fed == Feed::float8 || Fed == Feed::int8 ? 128 : 64;

  /// After the teams come a warp for the copy engine, and four for ragged inputs or three for
  /// outboxes.
  static constexpr int threads = ((teams + 1) * team_threads) + (is_narrow ? 32 : 0);
  static constexpr int blocks_per_multiprocessor = is_narrow ? 2 : 1;
  /// Lanes that have written to a stage all arrive at its barrier, as racecheck does not let one
  /// speak for the others. Only a narrow tile's do.
  static constexpr int arrivals_per_warp = is_narrow ? 32 : 1;

  /// Whether 16-bit results can leave by way of shared memory. A line there has room to be skewed.
  static constexpr bool has_outbox = !is_narrow && Fed != Feed::thirds;
  static constexpr int outbox_line = Columns + 8;
  static constexpr int stage_bytes = (rows + Columns) * step_bytes;

  struct Rest {
    alignas(16) std::uint16_t outbox[teams][has_outbox ? team_rows * outbox_line : 8];
    /// Each column's scale and bias.
    float2 column_terms[teams][Columns];
    std::uint64_t full[8];
    std::uint64_t empty[8];
    /// For the sums that other blocks send.
    std::uint64_t gathered;
  };
  static constexpr int stages =
      (((228 / blocks_per_multiprocessor) - 1) * 1024 - static_cast<int>(sizeof(Rest))) /
      stage_bytes;
  static constexpr int shared_bytes = (stages * stage_bytes) + sizeof(Rest);
  static_assert(stages >= 3 && stages <= 8);

  __device__ __forceinline__ static unsigned char* memory() {
    extern __shared__ __align__(1024) unsigned char all[];
    return all;
  }
  __device__ __forceinline__ static Rest& rest() {
    return *reinterpret_cast<Rest*>(memory() + (stages * stage_bytes));
  }
};

/// A place in the ring, on an odd or an even lap.
template <class Tiles>
struct Stage {
  int index = 0;
  int lap = 0;

  __device__ __forceinline__ Barrier full() const {
    return {shared_address(&Tiles::rest().full[index])};
  }
  __device__ __forceinline__ Barrier empty() const {
    return {shared_address(&Tiles::rest().empty[index])};
  }
  __device__ __forceinline__ unsigned char* memory() const {
    return Tiles::memory() + (index * Tiles::stage_bytes);
  }
  __device__ __forceinline__ Shared left(int team = 0) const {
    return shared_address(Tiles::memory()) + (index * Tiles::stage_bytes) + (team * square_bytes);
  }
  __device__ __forceinline__ Shared right() const { return left(Tiles::teams); }
};

/// One party's way round the stages that carry tiles to the tensor cores.
template <class Tiles>
class Ring {
 public:
  /// Ragged lines run over into the last stage's memory.
  __device__ __forceinline__ explicit Ring(const Matmul& work)
      : stages_(Tiles::stages - (Tiles::is_narrow && work.has_ragged_input() ? 1 : 0)) {}

  __device__ __forceinline__ Stage<Tiles> next() {
    const Stage<Tiles> taken = next_;
    if (++next_.index == stages_) next_ = {0, next_.lap ^ 1};
    return taken;
  }

 private:
  int stages_;
  Stage<Tiles> next_;
};

struct Corner {
  int matrix;
  int row;
  int column;

  __device__ __forceinline__ std::int64_t offset(const Strided& array) const {
    return (matrix * array.batch) + (row * array.down) + (column * array.across);
  }
};

/// A block's share of the product.
struct Schedule {
  __device__ __forceinline__ explicit Schedule(const Matmul& work)
      : member(blockIdx.x & ((1 << work.cluster_log) - 1)),
        first_tile(blockIdx.x >> work.cluster_log),
        tile_stride(gridDim.x >> work.cluster_log),
        half(work.pair == 2 ? member : 0),
        first_step(work.pair == 2 ? 0 : (member * work.steps) >> work.cluster_log),
        steps((work.pair == 2 ? work.steps : ((member + 1) * work.steps) >> work.cluster_log) -
              first_step) {}

  /// Tiles go to and fro in bands, so that those under way share their inputs in the L2 cache.
  __device__ __forceinline__ Corner corner(const Matmul& work, int tile, int columns) const {
    int matrix = tile;
    int band = work.matrix_tiles.take(matrix);
    int across = work.band_tiles.take(band);
    const int band_height = static_cast<int>(work.band_height.value);
    const bool is_last = (band + 1) * band_height > work.tiles_down;
    const int down =
        (band * band_height) + (is_last ? work.last_band_height : work.band_height).take(across);
    return {matrix, ((down * work.pair) + half) * tile_rows(columns),
            (band % 2 == 0 ? across : work.tiles_across - 1 - across) * columns};
  }

  /// Its rank in the cluster.
  int member;
  int first_tile;
  int tile_stride;
  int half;
  int first_step;
  int steps;
};

}  // namespace gemmet::detail::cuda::kernels::hopper
