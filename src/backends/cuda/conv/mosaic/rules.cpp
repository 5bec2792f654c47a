// When the mosaic kernels beat the others. The figures come from an H100.

#include "backends/cuda/conv/mosaic/candidates.hpp"
#include "backends/cuda/conv/mosaic/layer.hpp"

namespace gemmet::detail::cuda {
namespace {

using mosaic::Layer;

double outputs_of(const Layer& layer) {
  const kernels::mosaic::Image& y = layer.params.y;
  return 1.0 * layer.images * y.channels * y.rows.size * y.columns.size;
}

/// Small planes leave a mosaic mostly gaps, and planar images are transposed element by element.
bool streams_well(const std::optional<Layer>& layer) {
  if (!layer) return false;
  const kernels::mosaic::Image& y = layer->params.y;
  return layer->params.x.has_vectors && y.has_vectors &&
         mosaic::density_of(y.rows) * mosaic::density_of(y.columns) > 0.6;
}

/// The depthwise kernel is bound by its FMAs from 5x5 on, and gathers x if it has a multiplier.
bool beats_cuda_cores(const Layer& layer) {
  const kernels::mosaic::Tiled& params = layer.params;
  return params.group_channels == 1 && outputs_of(layer) > 2e6 &&
         (std::min(params.row_taps, params.column_taps) >= 5 ||
          (params.group_filters.value > 1 && params.row_taps >= 3));
}

}  // namespace

bool mosaic_conv_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  const std::optional<Layer> layer = mosaic::layer_of(problem);
  return streams_well(layer) && beats_cuda_cores(*layer);
}

bool mosaic_transpose_pays(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  // Convolutions by phases take a launch each, and write parts of sectors.
  if (problem.window.at(2).stride * problem.window.at(3).stride > 1) return true;
  // Other kernels need a flipped copy of the filter, whose launch a small layer feels.
  const std::optional<Layer> layer = mosaic::layer_of(problem);
  return streams_well(layer) &&
         (beats_cuda_cores(*layer) ||
          (layer->params.row_taps >= 3 && layer->shape.units <= 6 && outputs_of(*layer) < 2e7));
}

bool mosaic_filter_gradient_pays(const FilterGradientProblem& problem,
                                 const DeviceTraits& /*device*/) {
  // These groups fill the tiles of the kernels for dense layers.
  return problem.dw.size(1) % 64 != 0 || problem.dw.size(0) / problem.groups % 64 != 0;
}

}  // namespace gemmet::detail::cuda
