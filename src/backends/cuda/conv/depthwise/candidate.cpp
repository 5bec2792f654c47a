#include "backends/cuda/conv/depthwise/candidate.hpp"

#include <map>
#include <optional>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/conv/depthwise/cost.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using depthwise::Layer;
using depthwise::Tiling;

/// Takes the images of a batch of signals as the rows of one image, so that a tile's filters serve
/// several of them.
void stack_signals(Layer& layer) {
  const kernels::ConvAxis& rows = layer.rows;
  if (rows.size != 1 || rows.outputs != 1 || rows.taps != 1 || rows.before != 0) return;
  layer.rows = {.strides = layer.image_strides,
                .size = layer.images,
                .outputs = layer.images,
                .taps = 1,
                .stride = 1,
                .dilation = 1};
  layer.images = 1;
  layer.image_strides = {};
}

/// Runs go along a plane's contiguous axis. With channels last they go where they reuse the most.
bool runs_down_columns(const Layer& layer) {
  const kernels::ConvAxis& rows = layer.rows;
  const kernels::ConvAxis& columns = layer.columns;
  if (columns.outputs == 1 || rows.outputs == 1) return rows.outputs > 1;
  if (layer.is_planar()) return std::abs(rows.strides.x) < std::abs(columns.strides.x);
  return rows.taps > 2 * columns.taps;
}

int dense_vectors(const Operand& x) {
  const bool is_packed = is_dense(x.shape, x.strides, row_major_order(4)) ||
                         is_dense(x.shape, x.strides, channels_last_order(4));
  return is_packed && x.alignment == vector_bytes ? narrow(count_of(x.shape) / per_vector(x.dtype))
                                                  : 0;
}

/// Empty if the kernel does not take the problem.
std::optional<Layer> layer_of(const ConvProblem& problem) {
  // These keep a tile's overhang, in any phase, within 32 bits.
  constexpr std::int64_t most_step = 1 << 16;
  const Operand& out = problem.out;
  if (!is_depthwise(problem) || out.rank() != 4 || out.dtype != problem.x.dtype ||
      !(is_16_bit_float(out.dtype) || out.dtype == DType::f32) || !conv_fits_32_bits(problem) ||
      std::max(out.size(0), out.size(1)) > int32_limit / 2 ||
      std::ranges::any_of(problem.window.axes, [](const WindowAxis& axis) {
        return std::max(axis.stride, axis.dilation) > most_step ||
               axis.stride * axis.dilation > most_step;
      })) {
    return std::nullopt;
  }
  const int bytes = narrow(bytes_of(out.dtype));
  Layer layer{.image_strides = narrow_strides(problem, 0),
              .channel_strides = narrow_strides(problem, 1),
              .rows = conv_axis(problem, 2),
              .columns = conv_axis(problem, 3),
              .images = narrow(out.size(0)),
              .channels = narrow(out.size(1)),
              .multiplier = narrow(out.size(1) / problem.groups),
              .element_bytes = bytes,
              .alignments = {.x = problem.x.alignment / bytes,
                             .residual = problem.residual.alignment / bytes,
                             .out = out.alignment / bytes},
              .dense_vectors = dense_vectors(problem.x),
              .has_bias = problem.bias.present,
              .has_residual = problem.residual.present,
              .has_epilogue = has_epilogue(problem)};
  layer.channel_strides.w = std::exchange(layer.image_strides.w, 0);
  if (runs_down_columns(layer)) std::swap(layer.rows, layer.columns);
  if (layer.is_planar()) layer.tap_gap = std::exchange(layer.columns.dilation, 1);
  stack_signals(layer);
  return layer;
}

/// The model's best tiling for each length of run and size of block, the fastest first.
std::vector<Tiling> ranked_tilings(const Layer& layer, const Planner& planner) {
  std::map<std::pair<int, int>, std::pair<double, Tiling>> best;
  for (const Tiling& tiling : depthwise::tilings_for(layer)) {
    const std::pair entry{depthwise::estimated_seconds(layer, tiling, planner.backend().traits()),
                          tiling};
    auto& kept = best.try_emplace({tiling.run, tiling.threads}, entry).first->second;
    if (entry.first < kept.first) kept = entry;
  }
  std::multimap<double, Tiling> ranked;
  for (const auto& entry : best) ranked.insert(entry.second);
  std::vector<Tiling> tilings;
  for (const auto& entry : ranked) tilings.push_back(entry.second);
  return tilings;
}

kernels::Launcher<kernels::depthwise::Params> launcher_for(DType dtype, bool is_planar, int run) {
  if (dtype == DType::f16) return kernels::depthwise::f16_launcher(is_planar, run);
  if (dtype == DType::bf16) return kernels::depthwise::bf16_launcher(is_planar, run);
  return kernels::depthwise::f32_launcher(is_planar, run);
}

}  // namespace

bool is_depthwise(const ConvProblem& problem) {
  return problem.groups > 1 && problem.w.size(1) == 1;
}

Offer depthwise_conv(const ConvProblem& problem, const Planner& planner) {
  const std::optional<Layer> layer = layer_of(problem);
  if (!layer) return refusal("it is no 2-D depthwise layer of one dtype, with 32-bit offsets");
  // A stored tiling stays valid whatever the model now thinks of it.
  const bool is_named = !planner.variant().empty();
  const std::vector<Tiling> tilings =
      is_named ? depthwise::tilings_for(*layer) : ranked_tilings(*layer, planner);
  const Tiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("no such tiling fits in shared memory");
  kernels::depthwise::Params params =
      depthwise::params_for(*layer, *tiling, planner.backend().traits().multiprocessors);
  params.epilogue = kernel_epilogue(problem);
  return offer_kernel<ConvProblem>("depthwise:" + tiling->name(),
                                   launcher_for(problem.x.dtype, layer->is_planar(), tiling->run),
                                   params, bind_conv, planner);
}

std::vector<std::string> depthwise_variants(const ConvProblem& problem, const Planner& planner) {
  const std::optional<Layer> layer = layer_of(problem);
  return layer ? other_tilings(ranked_tilings(*layer, planner)) : std::vector<std::string>{};
}

}  // namespace gemmet::detail::cuda
