#include <gemmet/vendor/cublas.hpp>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/formula.hpp"
#include "backends/cuda/kernels/scalars.hpp"
#include "backends/cuda/kernels/triangular.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/substitution.hpp"
#include "core/dtypes.hpp"
#include "plan/errata.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace cublas = vendor::cublas;

/// A plan whose calls go to the queue's cuBLAS handle, with the plan's workspace.
class CublasPlan : public Plan {
 public:
  void equip(Queue& queue) const override { CudaQueue::of(queue).handle<cublas::Handle>(); }

 protected:
  /// The first `reserved` bytes of the workspace are not cuBLAS's.
  CublasPlan(const Problem& problem, std::size_t wanted, std::size_t reserved = 0)
      : Plan("cublas", std::max(reserved, std::min(wanted, problem.workspace_limit))),
        problem_(problem),
        reserved_(reserved) {}

  const Problem& problem() const { return problem_; }

  cublas::Handle& handle(Queue& queue, const Arguments& arguments) const {
    auto& own = CudaQueue::of(queue).handle_on_stream<cublas::Handle>();
    own.set_workspace({arguments.workspace + reserved_, workspace_bytes() - reserved_});
    return own;
  }

  cublas::Output operand(Slot slot, const Arguments& arguments, std::int64_t step) const {
    const Operand& own = problem_[slot];
    return {cublas::data_type(own.dtype),
            {arguments.data[slot], Layout{own.dtype, own.shape, own.strides}.span_bytes()},
            step};
  }

 private:
  Problem problem_;
  std::size_t reserved_;
};

class CublasTriangular final : public CublasPlan {
 public:
  /// With a target, the scalars are gathered in the workspace for cuBLAS to read there.
  CublasTriangular(const Problem& problem, const TriangularForm& form,
                   std::optional<kernels::Target> target)
      : CublasPlan(problem, std::size_t{32} << 20U, target ? Allocator::alignment : 0),
        form_(form),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    const cublas::Scalars scalars = scalars_for(queue, arguments);
    const cublas::Fill fill = form_.is_upper ? cublas::Fill::upper : cublas::Fill::lower;
    const cublas::Operation op = operation_as<cublas::Operation>(form_.a.transpose);
    const cublas::Output a = operand(Slot::a, arguments, form_.a.leading);
    const cublas::Output out = operand(Slot::out, arguments, form_.out_leading);
    if (problem().kind == Kind::syrk) {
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
    kernels::Formula formula;
    bind(formula, arguments);
    formula.data.out = arguments.workspace;
    vendor::cuda::check(store_scalars(formula, dtype, *target_, CudaQueue::of(queue).native()),
                        "gemmet's kernel for scalars");
    return {cublas::OnDevice{cublas::data_type(dtype), arguments.workspace},
            cublas::OnDevice{cublas::data_type(dtype), arguments.workspace + bytes_of(dtype)}};
  }

  TriangularForm form_;
  std::optional<kernels::Target> target_;
};

class CublasVectors final : public CublasPlan {
 public:
  explicit CublasVectors(const Problem& problem) : CublasPlan(problem, std::size_t{4} << 20U) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    cublas::Handle& own = handle(queue, arguments);
    const auto vector = [&](Slot slot) {
      return operand(slot, arguments, std::max<std::int64_t>(problem()[slot].stride(0), 1));
    };
    const std::int64_t n = (problem().a ? problem().a : problem().out).size(0);
    const cublas::Output out = vector(Slot::out);
    switch (problem().routine) {
      case Routine::asum: return cublas::asum(own, n, vector(Slot::a), out);
      case Routine::nrm2: return cublas::nrm2(own, n, vector(Slot::a), out);
      case Routine::dot: return cublas::dot(own, n, vector(Slot::a), vector(Slot::b), out);
      case Routine::axpy: return cublas::axpy(own, n, arguments.alpha.value, vector(Slot::a), out);
      case Routine::scal: return cublas::scal(own, n, arguments.alpha.value, out);
      case Routine::swap: return cublas::swap(own, n, vector(Slot::a), out);
      default: return cublas::copy(own, n, vector(Slot::a), out);
    }
  }
};

class CopyTriangle final : public Plan {
 public:
  CopyTriangle(const Problem& problem, const kernels::Target& target)
      : Plan("loops"),
        work_{kernel_formula(problem),
              {.a = problem.a.stride(0), .out = problem.out.stride(0)},
              {.a = problem.a.stride(1), .out = problem.out.stride(1)},
              problem.out.size(0),
              problem.triangle.is_upper,
              problem.triangle.is_unit},
        dtype_(problem.out.dtype),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    kernels::TriangleCopy work = work_;
    bind(work.formula, arguments);
    vendor::cuda::check(
        kernels::copy_triangle(work, dtype_, target_, CudaQueue::of(queue).native()),
        "gemmet's copy of a triangle");
  }

 private:
  kernels::TriangleCopy work_;
  DType dtype_;
  kernels::Target target_;
};

}  // namespace

Offer cublas_triangular(const Problem& problem, const Planner& planner) {
  // First, so that a missing library is a refusal, with its reason.
  const vendor::Version version = cublas::version();
  const auto form = triangular_form(problem);
  if (!form) return refusal("cuBLAS does not take this layout");
  std::optional<kernels::Target> target;
  if (problem.formula.needs_own_scalars()) target = CudaBackend::of(planner).kernel_target();
  if (!CudaBackend::of(planner).has_kernels() ||
      find_erratum({VendorLibrary::cublas, version}, problem, Remedy::redo) == nullptr) {
    return offer<CublasTriangular>(problem, *form, target);
  }
  return guard_diagonal(problem, planner, [&](const Problem& panel) {
    TriangularForm part = *form;
    (part.is_right ? part.m : part.n) = panel.out.size(1);
    return offer<CublasTriangular>(panel, part, target);
  });
}

Offer cublas_vectors(const Problem& problem, const Planner& /*planner*/) {
  cublas::version();
  const auto is_plain = [&](Slot slot) {
    const Operand& vector = problem[slot];
    return !vector || (!vector.conjugate && !is_16_bit_float(vector.dtype) &&
                       (vector.size(0) == 1 || (vector.size(0) > 1 && vector.stride(0) > 0)));
  };
  const DType natural =
      problem.routine < Routine::dot ? real_part_of(problem.a.dtype) : problem.a.dtype;
  if (!std::ranges::all_of(all_slots, is_plain) || problem.formula.needs_own_scalars() ||
      (problem.a && problem.out.dtype != natural)) {
    return refusal("cuBLAS does not take this routine, layout or scalar");
  }
  return offer<CublasVectors>(problem);
}

Offer copy_triangle(const Problem& problem, const Planner& planner) {
  return offer<CopyTriangle>(problem, CudaBackend::of(planner).kernel_target());
}

}  // namespace gemmet::detail::cuda
