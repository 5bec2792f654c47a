#pragma once

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels::hopper {

/// What the tensor cores are fed. Thirds are f32 values, each as three of bf16.
enum class Feed : std::uint8_t { halves, thirds, float8, int8 };

/// Tiles this narrow are bound by memory. Two blocks fit a multiprocessor, and may share a tile.
inline constexpr int narrow_columns = 64;
GEMMET_INLINE constexpr int tile_rows(int columns) { return columns == narrow_columns ? 64 : 128; }
inline constexpr int most_splits = 8;
/// A step takes this much of each row's and each column's terms.
inline constexpr int step_bytes = 128;

/// An array over the product's rows and columns. It is absent if `data` is null.
struct Strided {
  void* data = nullptr;
  std::int64_t down = 0;
  std::int64_t across = 0;
  std::int64_t batch = 0;
};

/// Lines that the copy engine cannot read, in bytes. Only the first is aligned. It is null if there
/// are none.
struct RaggedLines {
  const void* first = nullptr;
  std::int64_t stride = 0;
  std::int64_t matrix_stride = 0;
  int length = 0;
  int count = 0;
};

/// The first three are whole matrices, which are added in this order.
enum Term : std::uint8_t {
  out,
  matrix_bias,
  residual,
  row_scale,
  row_bias,
  column_scale,
  column_bias,
  term_count
};

/// A product of `left`, which has its rows, and `right`. Either may be the caller's a.
struct Matmul {
  struct Input {
    CUtensorMap boxes{};
    /// For the last lines, if they run along the depth and do not fill a box. The copy engine makes
    /// up a line of zeros several times more slowly than it reads one.
    CUtensorMap last_box{};
    DType dtype = DType::f16;
    /// Only 16-bit lines may run the other way.
    bool is_along_depth = true;
    bool is_batched = false;
    /// In place of the boxes. Only narrow tiles take such an input.
    RaggedLines ragged{};
  };

  Input left;
  Input right;
  /// For its scalars and its activation.
  Formula formula;
  DType out_dtype = DType::f32;
  Strided terms[term_count];

  int rows = 0;
  int columns = 0;
  int steps = 0;
  /// A cluster is either two blocks that share their columns, or some that share out a tile's
  /// steps.
  int pair = 1;
  int splits = 1;
  /// Of clusters.
  int tiles_down = 0;
  int tiles_across = 0;
  int tiles = 0;
  int cluster_log = 0;
  /// A matrix's tiles are taken in bands across it.
  Divisor matrix_tiles;
  Divisor band_tiles;
  Divisor band_height;
  Divisor last_band_height;

  GEMMET_INLINE bool has_ragged_input() const {
    return left.ragged.first != nullptr || right.ragged.first != nullptr;
  }
};

/// Null if no kernel has tiles of that many columns. The device is a Hopper, and current.
Launcher<Matmul> matmul_launcher(Feed feed, int columns);

}  // namespace gemmet::detail::cuda::kernels::hopper
