#pragma once

// What the kernels of a grouped product with dense weights share. Each takes a tile of one group's
// rows by 128 lines of its weights, where a line is one output's weights in one matrix.

#include <cstdint>
#include <gemmet/activation.hpp>

#include "backends/cuda/common/target.hpp"
#include "backends/cuda/experts/groups.hpp"
#include "backends/cuda/experts/rows.hpp"

namespace gemmet::detail::cuda::kernels::experts {

/// A tile has two sides. With a gate they are the gate's lines and w's for the same outputs.
/// Otherwise both are w's, and the second's outputs follow the first's.
inline constexpr int side_lines = 64;
inline constexpr int tile_lines = 2 * side_lines;

struct Side {
  const void* weights = nullptr;
  std::int64_t group_stride = 0;
  std::int64_t k_stride = 0;
  std::int64_t line_stride = 0;
  /// It has a row for each group.
  Rows bias;
};

struct Product {
  Groups groups;
  Indices take;
  IndexFault fault;
  Rows x;
  Rows out;
  Side sides[2];
  /// x's rows.
  std::int64_t tokens = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  double activation_parameter = 0;
  ActivationKind activation = ActivationKind::identity;
  bool is_gated = false;
  /// Whether the weights are read along k, and else along n.
  bool is_k_major = true;
  /// The most rows of a tile.
  int height = 0;
  /// The tiles along n.
  std::int64_t column_tiles = 0;

  GEMMET_INLINE int tile_outputs() const { return is_gated ? side_lines : tile_lines; }
  /// From a tile's first output to that of one side.
  GEMMET_INLINE int side_offset(int side) const { return is_gated ? 0 : side * side_lines; }
};

/// For the kernels that run on any card, with any strides.
struct PortableParams : Product {
  /// The bytes that one load may take of them: 16, 4, or else an element's.
  int x_piece = 0;
  int weights_piece = 0;
  /// Whether both take vectors, and each row of N-major weights ends with a whole one.
  bool has_whole_vectors = false;
};

/// On mma.sync, for f16 and bf16. The height is 64 or 128. The device is current.
Launcher<PortableParams> mma_launcher(DType dtype);
/// On FMAs, for f32 and f64.
inline constexpr int fma_height = 64;
Launcher<PortableParams> fma_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels::experts
