#include "backends/cuda/conv/mosaic/candidates.hpp"

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/gradients/merge_plan.hpp"
#include "backends/cuda/conv/mosaic/tiling.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::mosaic::BackwardParams;
using kernels::mosaic::ConvParams;
using kernels::mosaic::FilterGradientParams;
using mosaic::Layer;
using mosaic::Tiling;

constexpr std::size_t most_tried = 8;

ConvParams::FilterStrides filter_strides(const ConvProblem& problem) {
  const Operand& w = problem.w;
  return {.group = narrow(w.size(0) / problem.groups * w.stride(0)),
          .filter = narrow(w.stride(0)),
          .channel = narrow(w.stride(1)),
          .row = narrow(w.stride(2)),
          .column = narrow(w.stride(3))};
}

/// Filters and channels swap, and the taps run backwards.
ConvParams::FilterStrides filter_strides(const ConvTransposeProblem& problem) {
  ConvParams::FilterStrides strides = filter_strides(forward_of(problem));
  std::swap(strides.filter, strides.channel);
  strides.first =
      narrow(((problem.w.size(2) - 1) * strides.row) + ((problem.w.size(3) - 1) * strides.column));
  strides.row = -strides.row;
  strides.column = -strides.column;
  return strides;
}

template <class P>
Offer offer_tiling(const P& problem, const Layer& layer, const Tiling& tiling,
                   const Planner& planner) {
  const ConvParams params{mosaic::params_for(layer, tiling), nullptr, nullptr,
                          filter_strides(problem), narrow(problem.bias.stride(1))};
  const auto binder = [](ConvParams& bound, const ArgumentsFor<P>& arguments) {
    bound.x.data = arguments.data.x;
    bound.y.data = arguments.data.out;
    bound.w = arguments.data.w;
    bound.bias = arguments.data.bias;
  };
  return offer_kernel<P>("mosaic:" + tiling.name(),
                         kernels::mosaic::conv_launcher(problem.x.dtype, layer.shape_index), params,
                         binder, planner);
}

FilterGradientParams gradient_params(const FilterGradientProblem& problem, const Layer& layer,
                                     const Tiling& tiling, const Planner& planner) {
  const kernels::mosaic::Tiled tiled = mosaic::params_for(layer, tiling);
  const int splits = (narrow(tiled.column_tiles.value) * tiling.bands * tiling.strips)
                     << tiled.y.pairing;
  return {tiled,
          merge_params(problem, splits, planner.backend().traits()),
          Divisor{layer.unit_tiles},
          Divisor{layer.octet_tiles},
          tiling.bundles,
          Divisor{mosaic::parts_of(layer, tiling.bundles)},
          Divisor{layer.passes}};
}

Offer offer_tiling(const FilterGradientProblem& problem, const Layer& layer, const Tiling& tiling,
                   const Planner& planner) {
  const FilterGradientParams params = gradient_params(problem, layer, tiling, planner);
  const auto binder = [](FilterGradientParams& bound, const FilterGradientArguments& arguments) {
    bound.x.data = arguments.data.x;
    bound.y.data = arguments.data.dout;
    bind_merge(bound.merge, arguments);
  };
  return offer_kernel<FilterGradientProblem>(
      "mosaic:" + tiling.name(),
      kernels::mosaic::filter_gradient_launcher(problem.x.dtype, layer.shape_index), params, binder,
      planner, static_cast<std::size_t>(params.merge.splits) * bytes_per_split(problem));
}

template <class P>
std::vector<Tiling> tilings_of(const P& problem, const std::optional<Layer>& layer,
                               const Planner& planner) {
  if (!layer) return {};
  mosaic::Limits limits{kernels::opt_in_shared_bytes()};
  if constexpr (std::is_same_v<P, FilterGradientProblem>) {
    limits.splits = static_cast<std::int64_t>(problem.workspace_limit / bytes_per_split(problem));
  }
  return mosaic::tilings_for(*layer, planner.backend().traits(), limits);
}

/// A backward pass as the problems of its two gradients.
struct Products {
  explicit Products(const ConvBackwardProblem& problem)
      : dx(with_geometry_of<ConvTransposeProblem>(problem)),
        dw(with_geometry_of<FilterGradientProblem>(problem)) {
    dx.named() = {.x = problem.dout, .w = problem.w, .out = problem.dx};
    dx.epilogue = problem.epilogue;
    dw.named() = {.x = problem.x, .dout = problem.dout, .dw = problem.dw};
    dw.accumulate = problem.accumulate;
    dw.workspace_limit = problem.workspace_limit;
  }

  /// Under a stride dout is small, and reading it twice costs less than multiplying its zeros.
  std::optional<Layer> layer() const {
    std::optional<Layer> found = mosaic::backward_layer_of(dx);
    const bool pays = found && found->params.x.has_vectors && found->params.y.has_vectors &&
                      dx.window.at(2).stride == 1 && dx.window.at(3).stride == 1;
    return pays && dw.x == dx.out && !exceeds_int32(dw) ? found : std::nullopt;
  }

  ConvTransposeProblem dx;
  FilterGradientProblem dw;
};

BackwardParams backward_params(const Products& products, const Layer& layer, const Tiling& tiling,
                               const Planner& planner) {
  const Operand& dw = products.dw.dw;
  BackwardParams params{
      {mosaic::params_for(layer, tiling), nullptr, nullptr, filter_strides(products.dx)},
      gradient_params(products.dw, layer, tiling, planner),
      (((dw.size(2) - 1) * dw.stride(2)) + ((dw.size(3) - 1) * dw.stride(3))) * bytes_of(dw.dtype)};
  params.dw.y.stages_offset += 2 * kernels::mosaic::stage_rows * params.dw.y.row_bytes;
  const std::int64_t groups = products.dw.groups;
  const std::int64_t filters = dw.size(0) / groups;
  auto& weights = params.dw.merge.weights;
  weights.rank = 0;
  for (const auto& [size, stride] : {std::pair{filters, dw.stride(0)},
                                     {dw.size(1), dw.stride(1)},
                                     {groups, filters * dw.stride(0)},
                                     {dw.size(3), -dw.stride(3)},
                                     {dw.size(2), -dw.stride(2)}}) {
    weights.dims[weights.rank++] = {Divisor{size}, {stride}};
  }
  return params;
}

void bind_backward(BackwardParams& params, const ArgumentsFor<ConvBackwardProblem>& arguments) {
  params.dx.x.data = params.dw.x.data = arguments.data.dout;
  params.dx.y.data = arguments.data.dx;
  params.dx.w = arguments.data.w;
  params.dw.y.data = arguments.data.x;
  params.dw.merge.dw = arguments.data.dw + params.flip_bytes;
  params.dw.merge.partials = arguments.workspace;
  params.dw.merge.alpha = {.real = 1};
}

}  // namespace

bool is_pair_of_products(const ConvBackwardProblem& problem) {
  return problem.dx && problem.dw && !problem.dbias && !problem.dresidual && !problem.transposed &&
         !problem.epilogue.has_activation() && count_of(problem.x.shape) > 0;
}

Offer mosaic_backward(const ConvBackwardProblem& problem, const Planner& planner) {
  const Products products{problem};
  const std::optional<Layer> layer = products.layer();
  const std::vector<Tiling> tilings = tilings_of(products.dw, layer, planner);
  const Tiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("it is no channels-last layer of thin groups, at stride 1");
  const BackwardParams params = backward_params(products, *layer, *tiling, planner);
  return offer_kernel<ConvBackwardProblem>(
      "mosaic:" + tiling->name(),
      kernels::mosaic::backward_launcher(problem.x.dtype, layer->shape_index), params,
      bind_backward, planner,
      static_cast<std::size_t>(params.dw.merge.splits) * bytes_per_split(products.dw));
}

std::vector<std::string> mosaic_backward_variants(const ConvBackwardProblem& problem,
                                                  const Planner& planner) {
  const Products products{problem};
  return other_tilings(tilings_of(products.dw, products.layer(), planner), most_tried);
}

template <class P>
Offer mosaic_conv(const P& problem, const Planner& planner) {
  const std::optional<Layer> layer = mosaic::layer_of(problem);
  if (!layer) {
    return refusal(
        "it is no 2-D layer of thin groups, with at most a bias, in a dtype that it takes");
  }
  const std::vector<Tiling> tilings = tilings_of(problem, layer, planner);
  const Tiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("no such tiling fits shared memory and the workspace");
  return offer_tiling(problem, *layer, *tiling, planner);
}

template <class P>
std::vector<std::string> mosaic_variants(const P& problem, const Planner& planner) {
  return other_tilings(tilings_of(problem, mosaic::layer_of(problem), planner), most_tried);
}

template Offer mosaic_conv(const ConvProblem&, const Planner&);
template Offer mosaic_conv(const ConvTransposeProblem&, const Planner&);
template Offer mosaic_conv(const FilterGradientProblem&, const Planner&);
template std::vector<std::string> mosaic_variants(const ConvProblem&, const Planner&);
template std::vector<std::string> mosaic_variants(const ConvTransposeProblem&, const Planner&);
template std::vector<std::string> mosaic_variants(const FilterGradientProblem&, const Planner&);

}  // namespace gemmet::detail::cuda
