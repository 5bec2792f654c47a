#pragma once

// The register tiles of gemmet's own convolutions, in f32. Each is an indirect GEMM: the rows of A
// lie anywhere, and k is a list of contiguous runs from each row's start. B is packed in panels of
// a few vectors' width. A sum stays in its register from its first addend to its epilogue, so the
// bits do not depend on the tiling.

#include <array>
#include <cstdint>
#include <span>

namespace gemmet::detail::cpu {

inline constexpr int tile_rows = 6;

/// How a row of A meets a vector of B's columns.
enum class Product : std::uint8_t {
  /// An element of A goes to all columns.
  dense,
  /// Column j takes element j from the run's start.
  depthwise,
  /// Columns form groups of a run's length, and each takes its own group's elements.
  block_diagonal,
  /// As depthwise, but B is one unpacked weight a run, for all columns.
  stencil,
};

/// Where a run starts: in elements from a row of A, and in rows of B.
struct TapRun {
  std::int64_t a;
  std::int64_t b;
};

/// out = clamp(sum + bias + residual). Null pointers are absent terms.
struct TileOutput {
  float* out = nullptr;
  const std::int64_t* out_rows = nullptr;
  const float* residual = nullptr;
  const std::int64_t* residual_rows = nullptr;
  const float* bias = nullptr;
  /// Between rows, if the bias is not one value a column.
  std::int64_t bias_stride = 0;
  bool has_bias_by_column = false;
  bool clamps = false;
  float ceiling = 0;
};

/// Up to `tile_rows` rows by a strip of panels.
struct MicroTile {
  const float* a = nullptr;
  const std::int64_t* a_rows = nullptr;
  std::span<const TapRun> runs;
  std::int64_t run_length = 1;
  /// For kernels that slide: as many as they were chosen for.
  std::int64_t sliding_taps = 0;
  const float* b = nullptr;
  /// The rows of B.
  std::int64_t depth = 0;
  TileOutput output;
  /// A dense product prefetches here once in `prefetch_period` steps of k, and moves on by so many
  /// bytes. A depthwise or block-diagonal one prefetches so many bytes past each row's last run.
  const std::byte* ahead = nullptr;
  std::int64_t ahead_step = 0;
};

inline constexpr std::int64_t prefetch_period = 2;

class Microkernels {
 public:
  /// A depthwise product or a stencil may slide: so many runs at a time are evenly spaced taps, as
  /// far apart in A as the tile's rows are. Each vector of A is then loaded once for all its sums.
  Microkernels(int lanes, Product product, std::int64_t sliding_taps = 0);
  static bool can_slide(std::int64_t taps) { return taps >= 3; }

  /// The columns of a whole panel. The last panel has as few vectors as hold its columns.
  std::int64_t panel_width() const { return std::int64_t{lanes_} * vectors_; }
  std::int64_t lanes() const { return lanes_; }

  void multiply(MicroTile& tile, std::int64_t rows, std::int64_t columns) const {
    const auto& kernels = kernels_[rows - 1];
    if (vectors_ == 1) return kernels[0](&tile, 0, columns);
    std::int64_t column = 0;
    for (; column + panel_width() <= columns; column += panel_width()) {
      kernels[vectors_ - 1](&tile, column, columns);
    }
    if (column < columns) kernels[(columns - column - 1) / lanes_](&tile, column, columns);
  }

  /// The widest groups of a block-diagonal product. Any smaller power of two will do too.
  static std::int64_t widest_block(int lanes);

  using Kernel = void (*)(MicroTile* tile, std::int64_t begin, std::int64_t end);
  /// By rows and vectors, each less one.
  using Table = std::array<std::array<Kernel, 4>, tile_rows>;

 private:
  int lanes_;
  int vectors_;
  Table kernels_;
};

}  // namespace gemmet::detail::cpu
