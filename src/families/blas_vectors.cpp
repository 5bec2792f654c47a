#include "families/blas_vectors.hpp"

#include "core/strides.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {
namespace {

constexpr std::array<std::string_view, 8> routine_names{"asum", "nrm2", "iamax", "dot",
                                                        "axpy", "scal", "swap",  "copy"};

}  // namespace

const char* name_of(Routine routine) {
  return routine_names[static_cast<std::size_t>(routine)].data();
}

void VectorReductionProblem::attributes(AttributeVisitor& visit) {
  visit("routine", routine, routine_names);
}

void VectorReductionProblem::simplify() {
  result.shape = {1};
  result.strides = {0};
  if (x.rank() == 1) return;
  if (count_of(x.shape) == 0) {
    x.shape = x.strides = {0};
    if (y) y.shape = y.strides = {0};
    return;
  }
  // iamax counts in row-major order, so that order leads the merging and not x's own.
  Operand index{.present = true,
                .shape = x.shape,
                .strides = dense_strides(x.shape, row_major_order(x.rank()))};
  Lockstep inputs{routine == Routine::iamax ? &index : &x};
  if (routine == Routine::iamax) inputs.push_back(&x);
  if (y) inputs.push_back(&y);
  merge_all_dimensions(inputs);
}

void VectorUpdateProblem::attributes(AttributeVisitor& visit) {
  visit("routine", routine, routine_names);
  visit("alpha", alpha, scalar_use_names);
}

void VectorUpdateProblem::simplify() { merge_all_dimensions(lockstep_of(*this)); }
void SwapProblem::simplify() { merge_all_dimensions(lockstep_of(*this)); }

}  // namespace gemmet::detail
