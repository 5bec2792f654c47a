// When the mosaic kernels beat the others. The figures come from an H100.

#include "backends/cuda/common/candidates.hpp"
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
  const std::optional<Layer> layer = mosaic::layer_of(problem);
  // The depthwise kernel would need a copy of x in out's order.
  if (layer && layer->params.group_channels == 1 && layer->params.row_taps >= 3 &&
      layer->params.x.is_planar != layer->params.y.is_planar) {
    return true;
  }
  // The grouped kernel needs a flipped copy of the filter, whose launch a small layer feels.
  return streams_well(layer) &&
         (beats_cuda_cores(*layer) ||
          (layer->params.row_taps >= 3 && layer->shape.units <= 6 && outputs_of(*layer) < 2e7));
}

bool mosaic_filter_gradient_pays(const FilterGradientProblem& problem,
                                 const DeviceTraits& /*device*/) {
  // In f32, thinner groups leave so much of a tile unused that the sliding kernel is faster. That
  // one wastes most of its own tile on a long 1-D filter.
  if (problem.x.dtype == DType::f32) {
    const bool is_tf32 = uses_tensor_cores(problem.x.dtype, problem.precision);
    const bool is_long = problem.dw.size(-2) == 1 && problem.dw.size(-1) >= 16;
    if (problem.dw.size(1) < (is_tf32 ? (is_long ? 1 : 2) : 5)) return false;
  }
  // These groups fill the tiles of the kernels for dense layers.
  return problem.dw.size(1) % 64 != 0 || problem.dw.size(0) / problem.groups % 64 != 0;
}

}  // namespace gemmet::detail::cuda
