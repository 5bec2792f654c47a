#include "backends/cuda/substitution.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "backends/cuda/kernels/substitution.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Substitution;

Substitution work_of(const Problem& problem) {
  return {.formula = kernel_formula(problem),
          .row_strides = {.a = problem.a.stride(0), .out = problem.out.stride(0)},
          .column_strides = {.a = problem.a.stride(1), .out = problem.out.stride(1)},
          .order = problem.out.size(0),
          .sides = problem.out.size(1),
          .is_upper = problem.triangle.is_upper,
          .is_unit = problem.triangle.is_unit};
}

/// The workspace holds the verdict, the saved sides and then the vendor's own.
class GuardedTrsm final : public Plan {
 public:
  struct Panels {
    std::int64_t sides;
    std::size_t vendor_offset;
    PlanPtr whole;
    PlanPtr last;
  };

  GuardedTrsm(const Problem& problem, const kernels::Target& target, Panels panels)
      : Plan(panels.whole->name(), panels.vendor_offset + panels.whole->workspace_bytes()),
        work_(work_of(problem)),
        dtype_(problem.out.dtype),
        target_(target),
        panels_(std::move(panels)) {}

  void equip(Queue& queue) const override { panels_.whole->equip(queue); }

  void run(Queue& queue, const Arguments& arguments) const override {
    Substitution work = work_;
    work.is_extreme = reinterpret_cast<int*>(arguments.workspace);
    work.saved = arguments.workspace + Allocator::alignment;
    const auto launch = [&](kernels::Launcher<Substitution> launcher) {
      vendor::cuda::check(launcher(work, target_, CudaQueue::of(queue).native()),
                          "gemmet's kernel for an extreme diagonal");
    };
    for (std::int64_t first = 0; first < work_.sides; first += panels_.sides) {
      Arguments panel = arguments;
      panel.data.out += first * work.column_strides.out * bytes_of(dtype_);
      panel.workspace += panels_.vendor_offset;
      bind(work.formula, panel);
      work.sides = std::min(panels_.sides, work_.sides - first);
      launch(kernels::save_sides_launcher(dtype_));
      (work.sides == panels_.sides ? panels_.whole : panels_.last)->run(queue, panel);
      launch(kernels::substitute_launcher(dtype_));
    }
  }

 private:
  Substitution work_;
  DType dtype_;
  kernels::Target target_;
  Panels panels_;
};

}  // namespace

Offer guard_diagonal(const Problem& problem, const Planner& planner,
                     const std::function<Offer(const Problem&)>& vendor_plan) {
  // With fewer sides at a time, the vendor is no faster than substitution alone.
  constexpr std::int64_t least_panel = 32;
  constexpr std::size_t alignment = Allocator::alignment;
  const std::int64_t sides = problem.out.size(1);
  const auto side_bytes =
      static_cast<std::size_t>(problem.out.size(0) * bytes_of(problem.out.dtype));
  const auto panel = static_cast<std::int64_t>(
      std::min(problem.workspace_limit / 2 / side_bytes, static_cast<std::size_t>(sides)));
  const std::size_t vendor_offset =
      alignment + round_up(static_cast<std::size_t>(panel) * side_bytes, alignment);
  if (panel < std::min(sides, least_panel) || vendor_offset > problem.workspace_limit) {
    return refusal("the workspace limit leaves no room to save the right-hand sides");
  }
  const auto plan_for = [&](std::int64_t count) {
    Problem part = problem;
    part.out.shape[1] = count;
    part.workspace_limit -= vendor_offset;
    return vendor_plan(part).plan;
  };
  return offer<GuardedTrsm>(problem, CudaBackend::of(planner).kernel_target(),
                            GuardedTrsm::Panels{panel, vendor_offset, plan_for(panel),
                                                plan_for(((sides - 1) % panel) + 1)});
}

Offer substitution(const Problem& problem, const Planner& planner) {
  return offer_kernel("substitution", kernels::substitute_launcher(problem.out.dtype),
                      work_of(problem), planner);
}

}  // namespace gemmet::detail::cuda
