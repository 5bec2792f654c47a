#include "backends/cuda/gemm/invariant.hpp"

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "backends/cuda/gemm/even_ends.hpp"
#include "backends/cuda/gemm/hopper/streamed/candidates.hpp"
#include "families/grouped_matmul.hpp"
#include "plan/merge_dimensions.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail::cuda {
namespace {

bool has_complex_inputs(const MatmulProblem& problem) { return is_complex(problem.a.dtype); }

Ref even_ends(RecipeBase& recipe, std::int64_t groups, std::int64_t rows, const Planner& planner) {
  const Ref ends = recipe.scratch(DType::i64, {groups}, {0});
  const auto binder = [](kernels::EvenEndsParams& params, const ArgumentsFor<FillProblem>& run) {
    params.ends = reinterpret_cast<std::int64_t*>(run.data.out);
  };
  const Offer kernel =
      offer_kernel<FillProblem>("ends", kernels::even_ends_launcher(),
                                kernels::EvenEndsParams{nullptr, groups, rows}, binder, planner);
  recipe.step<FillProblem>(kernel.plan, {.out = ends});
  return ends;
}

/// Each entry of the batch is a group.
Offer as_groups(const MatmulProblem& problem, const Planner& planner) {
  if (is_16_bit_float(problem.a.dtype) && CudaBackend::of(planner).kernel_target().has_wgmma) {
    return refusal("its epilogue is not that of the Hopper kernels");
  }
  if (problem.out.rank() > 3) return refusal("the batch has no single stride");
  Recipe recipe{problem, planner};
  const Refs<MatmulProblem> given = recipe.operands();
  const Dims& shape = given.out.shape;
  const Dims order = row_major_order(shape.size());
  const bool is_batched = shape.size() == 3;
  const std::int64_t groups = is_batched ? shape[0] : 1;
  const Ref sums = recipe.scratch(accumulator_of(given.a.dtype), shape, order);

  Refs<GroupedMatmulProblem> grouped;
  grouped.x = given.a;
  grouped.w = given.b;
  grouped.out = sums;
  if (is_batched) {
    if (!can_merge(given.a, 0, 1)) grouped.x = recipe.stage(given.a, given.a.shape, order);
    merge(grouped.x, 0, 1);
    merge(grouped.out, 0, 1);
  } else {
    unsqueeze(grouped.w, 0);
  }
  grouped.ends = even_ends(recipe, groups, shape[-2], planner);
  recipe.part(GroupedMatmulProblem{}, grouped);
  recipe.epilogue({sums, given.bias, given.residual, given.out}, problem.epilogue);
  return or_tiled(recipe.finish("as_groups"), problem, planner);
}

}  // namespace

void add_invariant_gemm_candidates(CandidateTable& table) {
  table.add<MatmulProblem>(is_scaled,
                           {
                               {"hopper", always, hopper_matmul, hopper_variants},
                               {"split_batch", always, split_batch},
                           },
                           Serves::invariant);
  table.add<MatmulProblem>(has_complex_inputs, {{"loops", always, naive, nullptr, naive_seconds}},
                           Serves::invariant);
  table.add<MatmulProblem>(
      {
          {"streamed", always, streamed<MatmulProblem>, streamed_variants<MatmulProblem>},
          {"hopper", always, hopper_matmul, hopper_variants},
          {"as_groups", always, as_groups},
          {"split_batch", always, split_batch},
          {"split_huge", always, split_huge},
      },
      Serves::invariant);
}

}  // namespace gemmet::detail::cuda
