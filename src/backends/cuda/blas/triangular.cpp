#include "backends/cuda/blas/triangular.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/blas/candidates.hpp"
#include "backends/cuda/queue.hpp"

namespace gemmet::detail::cuda {
namespace {

class CopyTriangle final : public PlanFor<CopyTriangleProblem> {
 public:
  CopyTriangle(const CopyTriangleProblem& problem, const kernels::Target& target)
      : PlanFor("loops"),
        params_{.a_strides = {problem.a.stride(0), problem.a.stride(1)},
                .out_strides = {problem.out.stride(0), problem.out.stride(1)},
                .size = problem.out.size(0),
                .is_upper = problem.triangle.is_upper,
                .skips_diagonal = problem.triangle.is_unit,
                .conjugates = problem.a.conjugate != problem.out.conjugate},
        dtype_(problem.out.dtype),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    kernels::CopyTriangleParams params = params_;
    params.a = arguments.data.a;
    params.out = arguments.data.out;
    vendor::cuda::check(
        kernels::copy_triangle(params, dtype_, target_, CudaQueue::of(queue).native()),
        "gemmet's copy of a triangle");
  }

 private:
  kernels::CopyTriangleParams params_;
  DType dtype_;
  kernels::Target target_;
};

}  // namespace

Offer copy_triangle(const CopyTriangleProblem& problem, const Planner& planner) {
  return offer<CopyTriangle>(problem, CudaBackend::of(planner).kernel_target());
}

}  // namespace gemmet::detail::cuda
