#include "backends/cuda/blas/substitution.hpp"

#include "backends/cuda/blas/candidates.hpp"
#include "backends/cuda/blas/guarded_trsm.hpp"
#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::SubstitutionParams;

SubstitutionParams params_of(const TriangularProblem& problem) {
  return {.a_strides = {problem.a.stride(0), problem.a.stride(1)},
          .out_strides = {problem.out.stride(0), problem.out.stride(1)},
          .order = problem.out.size(0),
          .rhs_count = problem.out.size(1),
          .is_upper = problem.triangle.is_upper,
          .is_unit = problem.triangle.is_unit,
          .conjugate_a = problem.a.conjugate,
          .conjugate_out = problem.out.conjugate};
}

void bind_solve(SubstitutionParams& params, const TriangularArguments& arguments) {
  params.a = arguments.data.a;
  params.out = arguments.data.out;
  params.alpha = kernel_factor(arguments.alpha);
}

/// The workspace holds the `is_extreme` flag, the saved right-hand sides, and then the vendor's
/// own.
class GuardedTrsm final : public PlanFor<TriangularProblem> {
 public:
  struct Panels {
    /// The right-hand sides in each panel but the last.
    std::int64_t width;
    std::size_t vendor_offset;
    PlanPtr whole;
    PlanPtr last;
  };

  GuardedTrsm(const TriangularProblem& problem, const kernels::Target& target, Panels panels)
      : PlanFor(panels.whole->name(), panels.vendor_offset + panels.whole->workspace_bytes()),
        params_(params_of(problem)),
        dtype_(problem.out.dtype),
        target_(target),
        panels_(std::move(panels)) {}

  void equip(Queue& queue) const override { panels_.whole->equip(queue); }

  void run(Queue& queue, const Arguments& arguments) const override {
    SubstitutionParams params = params_;
    params.is_extreme = reinterpret_cast<int*>(arguments.workspace);
    params.saved = arguments.workspace + Allocator::alignment;
    const auto launch = [&](kernels::Launcher<SubstitutionParams> launcher) {
      vendor::cuda::check(launcher(params, target_, CudaQueue::of(queue).native()),
                          "gemmet's kernel for an extreme diagonal");
    };
    for (std::int64_t first = 0; first < params_.rhs_count; first += panels_.width) {
      Arguments panel = arguments;
      panel.data.out += first * params.out_strides.column * bytes_of(dtype_);
      panel.workspace += panels_.vendor_offset;
      bind_solve(params, panel);
      params.rhs_count = std::min(panels_.width, params_.rhs_count - first);
      launch(kernels::save_rhs_launcher(dtype_));
      (params.rhs_count == panels_.width ? panels_.whole : panels_.last)
          ->run_any(queue, panel.erased());
      launch(kernels::substitute_launcher(dtype_));
    }
  }

 private:
  SubstitutionParams params_;
  DType dtype_;
  kernels::Target target_;
  Panels panels_;
};

}  // namespace

Offer guard_diagonal(const TriangularProblem& problem, const Planner& planner,
                     const std::function<Offer(const TriangularProblem&)>& vendor_plan) {
  // With fewer right-hand sides a panel, the vendor is no faster than substitution alone.
  constexpr std::int64_t least_panel = 32;
  constexpr std::size_t alignment = Allocator::alignment;
  const std::int64_t rhs_count = problem.out.size(1);
  const auto rhs_bytes =
      static_cast<std::size_t>(problem.out.size(0) * bytes_of(problem.out.dtype));
  const auto panel = static_cast<std::int64_t>(
      std::min(problem.workspace_limit / 2 / rhs_bytes, static_cast<std::size_t>(rhs_count)));
  const std::size_t vendor_offset =
      alignment + round_up(static_cast<std::size_t>(panel) * rhs_bytes, alignment);
  if (panel < std::min(rhs_count, least_panel) || vendor_offset > problem.workspace_limit) {
    return refusal("the workspace limit leaves no room to save the right-hand sides");
  }
  const auto plan_for = [&](std::int64_t count) {
    TriangularProblem part = problem;
    part.out.shape[1] = count;
    part.workspace_limit -= vendor_offset;
    return vendor_plan(part).plan;
  };
  return offer<GuardedTrsm>(problem, CudaBackend::of(planner).kernel_target(),
                            GuardedTrsm::Panels{panel, vendor_offset, plan_for(panel),
                                                plan_for(((rhs_count - 1) % panel) + 1)});
}

Offer substitution(const TriangularProblem& problem, const Planner& planner) {
  return offer_kernel<TriangularProblem>("substitution",
                                         kernels::substitute_launcher(problem.out.dtype),
                                         params_of(problem), bind_solve, planner);
}

}  // namespace gemmet::detail::cuda
