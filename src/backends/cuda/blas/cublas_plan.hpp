#pragma once

#include <algorithm>
#include <gemmet/vendor/cublas.hpp>

#include "backends/cuda/queue.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail::cuda {

/// `step` is a vector's increment, or a matrix's leading dimension.
inline vendor::cublas::Output cublas_operand(const Operand& operand, std::byte* data,
                                             std::int64_t step) {
  return {vendor::cublas::data_type(operand.dtype),
          {data, Layout{operand.dtype, operand.shape, operand.strides}.span_bytes()},
          step};
}

/// A plan whose calls go to the queue's cuBLAS handle, with the plan's workspace.
template <class P>
class CublasPlan : public PlanFor<P> {
 public:
  void equip(Queue& queue) const override { CudaQueue::of(queue).handle<vendor::cublas::Handle>(); }

 protected:
  /// The first `reserved` bytes of the workspace are not cuBLAS's.
  CublasPlan(const P& problem, std::size_t wanted, std::size_t reserved = 0)
      : PlanFor<P>("cublas", std::max(reserved, std::min(wanted, problem.workspace_limit))),
        problem_(problem),
        reserved_(reserved) {}

  const P& problem() const { return problem_; }

  vendor::cublas::Handle& handle(Queue& queue, const Resources& resources) const {
    auto& own = CudaQueue::of(queue).handle_on_stream<vendor::cublas::Handle>();
    own.set_workspace({resources.workspace + reserved_, this->workspace_bytes() - reserved_});
    return own;
  }

 private:
  P problem_;
  std::size_t reserved_;
};

}  // namespace gemmet::detail::cuda
