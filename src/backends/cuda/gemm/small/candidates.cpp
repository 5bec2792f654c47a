#include "backends/cuda/gemm/candidates.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/gemm/small/steps.hpp"
#include "backends/cuda/gemm/small/tilings.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace small = kernels::small;

template <class Params>
void bind_small(Params& params, const MatmulArguments& arguments) {
  small::Product& product = params.product;
  product.a = product.swap_ab ? arguments.data.b : arguments.data.a;
  product.b = product.swap_ab ? arguments.data.a : arguments.data.b;
  bind(params.epilogue, arguments);
  if constexpr (std::is_same_v<Params, small::SplitKParams>) {
    params.partials = arguments.workspace;
  } else {
    const auto is = [](const Factor& factor, double value) {
      return factor.address == nullptr && factor.value == value;
    };
    params.has_beta = !is(arguments.beta, 0);
    params.is_plain = params.is_plain && !params.has_beta && is(arguments.alpha, 1);
  }
}

}  // namespace

Offer small_matmul(const MatmulProblem& problem, const Planner& planner) {
  const DeviceTraits& device = planner.backend().traits();
  const std::vector<SmallTiling> tilings = small_matmul_tilings(problem, device);
  const SmallTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) {
    return refusal("its matrices are not small or skinny, or there is no such tiling");
  }
  const auto params = small_matmul_params(problem, *tiling, device.multiprocessors);
  if (!params) return refusal("its matrices cannot be copied to shared memory");
  return offer_kernel<MatmulProblem>("small:" + tiling->name(),
                                     small::matmul_launcher(problem.a.dtype), *params,
                                     bind_small<small::MatmulParams>, planner);
}

std::vector<std::string> small_matmul_variants(const MatmulProblem& problem,
                                               const Planner& planner) {
  return other_tilings(small_matmul_tilings(problem, planner.backend().traits()));
}

Offer small_split_k(const MatmulProblem& problem, const Planner& planner) {
  const DeviceTraits& device = planner.backend().traits();
  const std::vector<SmallTiling> tilings = small_split_k_tilings(problem, device);
  const SmallTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("out is not small, or there is no such tiling");
  const auto params = small_split_k_params(problem, *tiling, device.multiprocessors);
  if (!params) return refusal("its matrices cannot be copied to shared memory");
  const std::int64_t partials = params->product.splits.value * params->outputs.count;
  return offer_kernel<MatmulProblem>(
      "small_split_k:" + tiling->name(),
      small::split_k_launcher(problem.a.dtype, problem.out.dtype), *params,
      bind_small<small::SplitKParams>, planner,
      static_cast<std::size_t>(partials * bytes_of(accumulator_of(problem.a.dtype))));
}

std::vector<std::string> small_split_k_variants(const MatmulProblem& problem,
                                                const Planner& planner) {
  return other_tilings(small_split_k_tilings(problem, planner.backend().traits()));
}

}  // namespace gemmet::detail::cuda
