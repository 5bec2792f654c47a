// The routines of level 1 that write a vector.

#include "backends/rocm/candidates.hpp"
#include "backends/rocm/passes.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::rocm {
namespace {

Offer swap(const Problem& problem, const Planner& planner) {
  if (!is_16_bit_float(problem.a.dtype) && problem.a.conjugate == problem.out.conjugate) {
    return offer_rehearsed("rocblas", problem, planner,
                           [problem](rocblas::Handle& handle, const Arguments& arguments) {
                             rocblas::swap(handle, problem.out.size(0),
                                           native_vector(problem.a, arguments.data.a),
                                           native_vector(problem.out, arguments.data.out));
                           });
  }
  Passes passes{problem, planner};
  const Refs all = passes.operands();
  const Ref held = passes.scratch_like(all.a);
  passes.copy(all.a, held);
  passes.copy(all.out, all.a);
  passes.copy(held, all.out);
  return passes.finish("copies");
}

}  // namespace

Offer axpy_in_two_passes(const Problem& problem, const Planner& planner) {
  Passes passes{problem, planner};
  const Refs all = passes.operands();
  const Ref scaled = passes.scratch_like(all.out);
  passes.copy(all.a, scaled);
  passes.scale(scaled, Weight::alpha);
  passes.add(scaled, all.out);
  return passes.finish("passes");
}

Offer update_vector(const Problem& problem, const Planner& planner) {
  Passes passes{problem, planner};
  const Refs all = passes.operands();
  switch (problem.routine) {
    case Routine::swap: return swap(problem, planner);
    case Routine::copy: passes.copy(all.a, all.out); break;
    case Routine::scal: passes.scale(all.out, Weight::alpha); break;
    case Routine::axpy:
      if (!problem.formula.needs_own_scalars()) {
        passes.add(all.a, all.out, Weight::alpha);
        break;
      }
      if (is_16_bit_float(all.out.dtype)) return refusal("two passes would round twice");
      // rocBLAS's axpy skips x under an alpha of 0, and so would lose its NaN.
      return axpy_in_two_passes(problem, planner);
    default: return refusal("it is a reduction");
  }
  return passes.finish("rocblas");
}

}  // namespace gemmet::detail::rocm
