#include "backends/cuda/kernels/outer_product.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/formula.hpp"
#include "backends/cuda/queue.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

kernels::OuterProduct work_of(const Problem& problem) {
  const int along = static_cast<int>(order_of(problem.out.shape, problem.out.strides)[1]);
  // a's one column and b's one row have a stride of 0.
  const auto strides = [&](int dim) {
    return for_each_slot([&](Slot slot) { return problem[slot] ? problem[slot].stride(dim) : 0; });
  };
  return {kernel_formula(problem), strides(along), strides(1 - along),
          kernels::Divisor{problem.out.size(along)}, static_cast<int>(problem.out.size(1 - along))};
}

class OuterProduct final : public Plan {
 public:
  OuterProduct(const Problem& problem, const kernels::Target& target)
      : Plan("outer_product"),
        launcher_(kernels::outer_product_launcher(problem.a.dtype, problem.out.dtype)),
        work_(work_of(problem)),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    kernels::OuterProduct work = work_;
    bind(work.formula, arguments);
    vendor::cuda::check(launcher_(work, target_, CudaQueue::of(queue).native()),
                        "gemmet's outer product");
  }

 private:
  kernels::OuterProductLauncher launcher_;
  kernels::OuterProduct work_;
  kernels::Target target_;
};

}  // namespace

Offer outer_product(const Problem& problem, const Planner& planner) {
  if (problem.out.rank() != 2 || problem.a.size(1) != 1 || count_of(problem.out.shape) > 1 << 30) {
    return refusal("it is not one matrix of single terms");
  }
  return offer<OuterProduct>(problem, CudaBackend::of(planner).kernel_target());
}

}  // namespace gemmet::detail::cuda
