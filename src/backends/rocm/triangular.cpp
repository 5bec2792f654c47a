#include "backends/rocm/calls.hpp"
#include "backends/rocm/candidates.hpp"
#include "plan/blas_form.hpp"

namespace gemmet::detail::rocm {

Offer rocblas_triangular(const Problem& problem, const Planner& planner) {
  const auto taken = triangular_form(problem);
  if (!taken) return refusal("rocBLAS does not take this layout");
  const Calls calls = [problem, form = *taken](rocblas::Handle& handle,
                                               const Arguments& arguments) {
    using rocblas::Diagonal, rocblas::Fill, rocblas::Side;
    // These call products inside, and an earlier plan may have left XF32 on.
    handle.set_math_mode(rocblas::MathMode::standard);
    const rocblas::Scalars scalars{value_of(arguments.alpha, handle.stream()),
                                   value_of(arguments.beta, handle.stream())};
    const Fill fill = form.is_upper ? Fill::upper : Fill::lower;
    const auto op = operation_as<rocblas::Operation>(form.a.transpose);
    const rocblas::Output a = native_operand(problem.a, arguments.data.a, form.a.leading);
    const rocblas::Output out = native_operand(problem.out, arguments.data.out, form.out_leading);
    if (problem.kind == Kind::syrk) {
      return rocblas::syrk(handle, fill, op, form.m, form.n, scalars, a, out);
    }
    rocblas::trsm(handle,
                  {form.m, form.n, form.is_right ? Side::right : Side::left, fill, op,
                   problem.triangle.is_unit ? Diagonal::unit : Diagonal::non_unit},
                  scalars.alpha(), a, out);
  };
  return offer_rehearsed("rocblas", problem, planner, calls);
}

}  // namespace gemmet::detail::rocm
