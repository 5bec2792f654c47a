#include "backends/cuda/conv/mosaic/candidates.hpp"

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/gradients/merge_plan.hpp"
#include "backends/cuda/conv/mosaic/tiling.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::mosaic::ConvParams;
using kernels::mosaic::FilterGradientParams;
using mosaic::Layer;
using mosaic::Tiling;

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

Offer offer_tiling(const FilterGradientProblem& problem, const Layer& layer, const Tiling& tiling,
                   const Planner& planner) {
  const kernels::mosaic::Tiled tiled = mosaic::params_for(layer, tiling);
  const int splits = (narrow(tiled.column_tiles.value) * tiling.bands * tiling.strips)
                     << tiled.y.pairing;
  const FilterGradientParams params{tiled,
                                    merge_params(problem, splits, planner.backend().traits()),
                                    Divisor{layer.unit_tiles},
                                    Divisor{layer.octet_tiles},
                                    tiling.bundles,
                                    Divisor{mosaic::parts_of(layer, tiling.bundles)},
                                    Divisor{layer.passes}};
  const auto binder = [](FilterGradientParams& bound, const FilterGradientArguments& arguments) {
    bound.x.data = arguments.data.x;
    bound.y.data = arguments.data.dout;
    bind_merge(bound.merge, arguments);
  };
  return offer_kernel<FilterGradientProblem>(
      "mosaic:" + tiling.name(),
      kernels::mosaic::filter_gradient_launcher(problem.x.dtype, layer.shape_index), params, binder,
      planner, static_cast<std::size_t>(splits) * bytes_per_split(problem));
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

}  // namespace

template <class P>
Offer mosaic_conv(const P& problem, const Planner& planner) {
  const std::optional<Layer> layer = mosaic::layer_of(problem);
  if (!layer) return refusal("it is no 2-D layer of thin 16-bit groups, with at most a bias");
  const std::vector<Tiling> tilings = tilings_of(problem, layer, planner);
  const Tiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("no such tiling fits shared memory and the workspace");
  return offer_tiling(problem, *layer, *tiling, planner);
}

template <class P>
std::vector<std::string> mosaic_variants(const P& problem, const Planner& planner) {
  constexpr std::size_t most_tried = 8;
  return other_tilings(tilings_of(problem, mosaic::layer_of(problem), planner), most_tried);
}

template Offer mosaic_conv(const ConvProblem&, const Planner&);
template Offer mosaic_conv(const ConvTransposeProblem&, const Planner&);
template Offer mosaic_conv(const FilterGradientProblem&, const Planner&);
template std::vector<std::string> mosaic_variants(const ConvProblem&, const Planner&);
template std::vector<std::string> mosaic_variants(const ConvTransposeProblem&, const Planner&);
template std::vector<std::string> mosaic_variants(const FilterGradientProblem&, const Planner&);

}  // namespace gemmet::detail::cuda
