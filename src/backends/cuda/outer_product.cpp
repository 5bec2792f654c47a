#include "backends/cuda/kernels/outer_product.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

kernels::OuterProduct work_of(const Problem& problem) {
  const int along = static_cast<int>(order_of(problem.out.shape, problem.out.strides)[1]);
  // a's one column and b's one row have a stride of 0.
  const auto strides = [&](int dim) { return kernel_strides(strides_along(problem, dim)); };
  return {kernel_formula(problem), strides(along), strides(1 - along),
          kernels::Divisor{problem.out.size(along)}, static_cast<int>(problem.out.size(1 - along))};
}

}  // namespace

Offer outer_product(const Problem& problem, const Planner& planner) {
  if (problem.out.rank() != 2 || problem.a.size(1) != 1 || count_of(problem.out.shape) > 1 << 30) {
    return refusal("it is not one matrix of single terms");
  }
  return offer_kernel("outer_product",
                      kernels::outer_product_launcher(problem.a.dtype, problem.out.dtype),
                      work_of(problem), planner);
}

}  // namespace gemmet::detail::cuda
