#include "backends/cuda/conv/gradients/sliding.hpp"

#include <numeric>

#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/gradients/merge_plan.hpp"
#include "backends/cuda/conv/gradients/own.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::sliding_shapes;
using kernels::SlidingParams;
using kernels::SlidingShape;

/// These keep a piece's overhang, and the indices of pieces and items, within 32 bits.
bool is_in_range(const ConvProblem& conv) {
  constexpr std::int64_t most_step = 64;
  return conv.out.rank() == 4 && conv_fits_32_bits(conv) &&
         count_of(conv.w.shape) < int32_limit / most_step &&
         conv.axis(3).span(conv.out.size(3)) + conv.axis(3).before < int32_limit / 8 &&
         count_of(without(conv.out.shape, 1)) < int32_limit / 8 &&
         std::ranges::all_of(
             conv.window.axes,
             [](const WindowAxis& axis) {
               return std::max(axis.stride, axis.dilation) <= most_step;
             });
}

SlidingParams::Axis axis_of(const ConvProblem& conv, int dim) {
  const kernels::ConvAxis axis = conv_axis(conv, dim);
  const int common = std::gcd(axis.stride, axis.dilation);
  return {axis, Divisor{axis.dilation / common}, Divisor{axis.stride / common}, {}, {}};
}

/// Of one phase, of outputs or of taps.
int longest(int count, const Divisor& phases) { return divide_up(count, narrow(phases.value)); }

/// The index of the one whose tiles take the fewest FMAs and loads, or -1.
int best_shape(const SlidingParams& params) {
  int best = -1;
  int least = 0;
  for (const SlidingShape& shape : sliding_shapes) {
    if (shape.step != params.columns.tap_step.value) continue;
    const int work = divide_up(longest(params.rows.taps, params.rows.tap_step), shape.rows) *
                     divide_up(params.columns.taps, shape.columns) *
                     ((shape.rows * shape.columns) + 12);
    if (best >= 0 && work >= least) continue;
    best = narrow(&shape - sliding_shapes);
    least = work;
  }
  return best;
}

/// Cuts dout into pieces. Bands are as long as leaves the device `threads` to run.
void cut(SlidingParams& params, std::int64_t images, std::int64_t threads) {
  constexpr int least_band_rows = 8;
  SlidingParams::Axis& rows = params.rows;
  SlidingParams::Axis& columns = params.columns;
  columns.pieces =
      Divisor{columns.phases.value *
              divide_up(longest(columns.outputs, columns.phases), kernels::sliding_run)};
  const std::int64_t whole = images * columns.pieces.value * rows.phases.value;
  const int height = longest(rows.outputs, rows.phases);
  const int bands = narrow(divide_up(threads, whole * params.items));
  params.band_rows = std::max(divide_up(height, bands), least_band_rows);
  rows.pieces = Divisor{rows.phases.value * divide_up(height, params.band_rows)};
  params.pieces = narrow(images * columns.pieces.value * rows.pieces.value);
}

void bind_sliding(SlidingParams& params, const FilterGradientArguments& arguments) {
  params.x = reinterpret_cast<const float*>(arguments.data.x);
  params.dout = reinterpret_cast<const float*>(arguments.data.dout);
  bind_merge(params.merge, arguments);
}

}  // namespace

bool sliding_pays(const FilterGradientProblem& problem, const DeviceTraits& /*device*/) {
  // With a single tap, wider groups are a batch of GEMMs.
  const bool has_one_tap = count_of(problem.dw.shape) == problem.dw.size(0) * problem.dw.size(1);
  return has_thin_groups(forward_of(problem)) && (problem.dw.size(1) <= 8 || !has_one_tap);
}

Offer sliding_filter_gradient(const FilterGradientProblem& problem, const Planner& planner) {
  const ConvProblem conv = forward_of(problem);
  if (problem.x.dtype != DType::f32 || !is_in_range(conv)) {
    return refusal("it is no 2-D layer in f32, with 32-bit offsets");
  }
  SlidingParams params;
  params.image_strides = narrow_strides(conv, 0);
  params.channel_strides = narrow_strides(conv, 1);
  params.rows = axis_of(conv, 2);
  params.columns = axis_of(conv, 3);
  const int index = best_shape(params);
  if (index < 0) return refusal("the columns' stride is above 2");
  const std::size_t split_bytes = bytes_per_split(problem);
  if (split_bytes > problem.workspace_limit) return over_limit(split_bytes);

  const SlidingShape& shape = sliding_shapes[index];
  params.rows.tiles =
      Divisor{params.rows.tap_step.value *
              divide_up(longest(params.rows.taps, params.rows.tap_step), shape.rows)};
  params.columns.tiles = Divisor{divide_up(params.columns.taps, shape.columns)};
  params.group_channels = Divisor{problem.dw.size(1)};
  params.group_filters = Divisor{problem.dw.size(0) / problem.groups};
  params.pairs = Divisor{problem.dw.size(0) * problem.dw.size(1)};
  params.items = narrow(params.pairs.value * params.columns.tiles.value * params.rows.tiles.value);
  const DeviceTraits& device = planner.backend().traits();
  const std::int64_t threads = std::int64_t{3072} * device.multiprocessors;
  cut(params, problem.x.size(0), threads);
  params.lanes_are_inner = std::abs(problem.dout.stride(1)) != 1;
  const int most_lanes_log = params.lanes_are_inner ? 5 : 8 - clamped_log2(params.items, 3, 5);
  params.lanes_log = clamped_log2(params.pieces, 0, most_lanes_log);

  const int lanes = 1 << params.lanes_log;
  const std::size_t most_splits =
      std::min(static_cast<std::size_t>(divide_up(2 * threads, std::int64_t{params.items} * lanes)),
               problem.workspace_limit / split_bytes);
  params.split_pieces = round_up(
      divide_up(params.pieces, static_cast<int>(std::min<std::size_t>(most_splits, 4096))), lanes);
  const int splits = divide_up(params.pieces, params.split_pieces);
  params.merge = merge_params(problem, splits, device);
  return offer_kernel<FilterGradientProblem>("sliding", kernels::sliding_launcher(index), params,
                                             bind_sliding, planner,
                                             static_cast<std::size_t>(splits) * split_bytes);
}

}  // namespace gemmet::detail::cuda
