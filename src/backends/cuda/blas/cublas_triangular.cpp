#include "backends/common/errata.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/cuda/blas/candidates.hpp"
#include "backends/cuda/blas/cublas_plan.hpp"
#include "backends/cuda/blas/guarded_trsm.hpp"
#include "backends/cuda/common/bind.hpp"
#include "backends/cuda/common/scalars.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "families/blas_form.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace cublas = vendor::cublas;

class CublasTriangular final : public CublasPlan<TriangularProblem> {
 public:
  /// With a target, a kernel writes the scalars to the workspace, for cuBLAS's device pointer mode.
  CublasTriangular(const TriangularProblem& problem, const TriangularForm& form,
                   std::optional<kernels::Target> target)
      : CublasPlan(problem, std::size_t{32} << 20U, target ? Allocator::alignment : 0),
        form_(form),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    const cublas::Scalars scalars = scalars_for(queue, arguments);
    const cublas::Fill fill = form_.is_upper ? cublas::Fill::upper : cublas::Fill::lower;
    const cublas::Operation op = operation_as<cublas::Operation>(form_.a.transpose);
    const cublas::Output a = cublas_operand(problem().a, arguments.data.a, form_.a.leading);
    const cublas::Output out = cublas_operand(problem().out, arguments.data.out, form_.out_leading);
    if (!problem().is_trsm) {
      return cublas::syrk(handle(queue, arguments), fill, op, form_.m, form_.n, scalars, a, out);
    }
    cublas::trsm(
        handle(queue, arguments),
        {form_.m, form_.n, form_.is_right ? cublas::Side::right : cublas::Side::left, fill, op,
         problem().triangle.is_unit ? cublas::Diagonal::unit : cublas::Diagonal::non_unit},
        scalars.alpha(), a, out);
  }

 private:
  cublas::Scalars scalars_for(Queue& queue, const Arguments& arguments) const {
    if (!target_) return {arguments.alpha.value, arguments.beta.value};
    const DType dtype = problem().out.dtype;
    vendor::cuda::check(
        store_scalars(kernel_factor(arguments.alpha), kernel_factor(arguments.beta),
                      arguments.workspace, dtype, *target_, CudaQueue::of(queue).native()),
        "gemmet's kernel for scalars");
    return {cublas::OnDevice{cublas::data_type(dtype), arguments.workspace},
            cublas::OnDevice{cublas::data_type(dtype), arguments.workspace + bytes_of(dtype)}};
  }

  TriangularForm form_;
  std::optional<kernels::Target> target_;
};

}  // namespace

Offer cublas_triangular(const TriangularProblem& problem, const Planner& planner) {
  // First, so that a missing library is a refusal, with its reason.
  const vendor::Version version = cublas::version();
  const auto form = triangular_form(problem);
  if (!form) return refusal("cuBLAS does not take this layout");
  std::optional<kernels::Target> target;
  if (problem.epilogue.needs_own_scalars()) target = CudaBackend::of(planner).kernel_target();
  if (!CudaBackend::of(planner).has_kernels() ||
      find_erratum({VendorLibrary::cublas, version}, problem, Remedy::redo) == nullptr) {
    return offer<CublasTriangular>(problem, *form, target);
  }
  return guard_diagonal(problem, planner, [&](const TriangularProblem& panel) {
    TriangularForm part = *form;
    (part.is_right ? part.m : part.n) = panel.out.size(1);
    return offer<CublasTriangular>(panel, part, target);
  });
}

}  // namespace gemmet::detail::cuda
