#pragma once

#include <optional>

#include "backends/cuda/conv/mosaic/params.hpp"
#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"

namespace gemmet::detail::cuda::mosaic {

/// What a kernel computes. That for both gradients has both.
struct Results {
  bool writes_y = false;
  bool sums_weights = false;
  /// Whether that is in f32, off the tensor cores.
  bool is_strict = false;
};

/// A problem as the mosaic kernels see it, before it is tiled.
struct Layer {
  /// All that no tiling changes.
  kernels::mosaic::Tiled params;
  int images = 0;
  int bundles = 0;
  Results results;
  /// Of the warp's tile, in the kernel's table.
  int shape_index = 0;
  kernels::mosaic::Shape shape{};
  /// The warp tiles that cover a bundle's units, its octets of y, and the filter's rows.
  int unit_tiles = 1;
  int octet_tiles = 1;
  int passes = 1;

  int bundle_jobs() const { return unit_tiles * octet_tiles; }
};

/// The share of a mosaic's rows, or its columns, that lie in an image.
double density_of(const kernels::mosaic::Axis& axis);

/// Empty if the kernels do not take the problem.
std::optional<Layer> layer_of(const ConvProblem& problem);
std::optional<Layer> layer_of(const ConvTransposeProblem& problem);
std::optional<Layer> layer_of(const FilterGradientProblem& problem);
/// For a data gradient and its filter gradient together.
std::optional<Layer> backward_layer_of(const ConvTransposeProblem& problem);

}  // namespace gemmet::detail::cuda::mosaic
