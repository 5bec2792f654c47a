#include "backends/cuda/blas/candidates.hpp"
#include "backends/cuda/blas/cublas_plan.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace cublas = vendor::cublas;

cublas::Output vector_of(const Operand& operand, std::byte* data) {
  return cublas_operand(operand, data, std::max<std::int64_t>(operand.stride(0), 1));
}

void call(cublas::Handle& handle, const VectorReductionProblem& problem,
          const VectorReductionArguments& arguments) {
  const std::int64_t n = problem.x.size(0);
  const cublas::Output x = vector_of(problem.x, arguments.data.x);
  const cublas::Output result = vector_of(problem.result, arguments.data.result);
  switch (problem.routine) {
    case Routine::asum: return cublas::asum(handle, n, x, result);
    case Routine::nrm2: return cublas::nrm2(handle, n, x, result);
    default: return cublas::dot(handle, n, x, vector_of(problem.y, arguments.data.y), result);
  }
}

void call(cublas::Handle& handle, const VectorUpdateProblem& problem,
          const VectorUpdateArguments& arguments) {
  const std::int64_t n = problem.y.size(0);
  const cublas::Output y = vector_of(problem.y, arguments.data.y);
  if (problem.routine == Routine::scal) return cublas::scal(handle, n, arguments.alpha.value, y);
  const cublas::Output x = vector_of(problem.x, arguments.data.x);
  if (problem.routine == Routine::axpy) return cublas::axpy(handle, n, arguments.alpha.value, x, y);
  cublas::copy(handle, n, x, y);
}

void call(cublas::Handle& handle, const SwapProblem& problem, const SwapArguments& arguments) {
  cublas::swap(handle, problem.y.size(0), vector_of(problem.x, arguments.data.x),
               vector_of(problem.y, arguments.data.y));
}

template <class P>
class CublasVectors final : public CublasPlan<P> {
 public:
  explicit CublasVectors(const P& problem) : CublasPlan<P>(problem, std::size_t{4} << 20U) {}

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    call(this->handle(queue, arguments), this->problem(), arguments);
  }
};

bool cublas_takes(const Operand& vector) {
  return !vector.conjugate && !is_16_bit_float(vector.dtype) &&
         (vector.size(0) == 1 || (vector.size(0) > 1 && vector.stride(0) > 0));
}

/// `is_supported` covers all but the operands, which are checked here.
template <class P>
Offer offer_cublas(const P& problem, bool is_supported) {
  // First, so that a missing library is a refusal, with its reason.
  cublas::version();
  for_each_operand(problem, [&](const Operand& vector) { is_supported &= cublas_takes(vector); });
  if (!is_supported) return refusal("cuBLAS does not take this routine, layout or scalar");
  return offer<CublasVectors<P>>(problem);
}

}  // namespace

Offer cublas_reduction(const VectorReductionProblem& problem, const Planner& /*planner*/) {
  const DType x = problem.x.dtype;
  const DType result = problem.routine == Routine::dot ? x : real_part_of(x);
  return offer_cublas(problem, problem.routine != Routine::iamax && problem.result.dtype == result);
}

Offer cublas_update(const VectorUpdateProblem& problem, const Planner& /*planner*/) {
  return offer_cublas(problem, problem.alpha != ScalarUse::any);
}

Offer cublas_swap(const SwapProblem& problem, const Planner& /*planner*/) {
  return offer_cublas(problem, true);
}

}  // namespace gemmet::detail::cuda
