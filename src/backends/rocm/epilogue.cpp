// The terms round a product, which rocBLAS adds one pass at a time.

#include "backends/rocm/candidates.hpp"
#include "backends/rocm/passes.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail::rocm {
namespace {

/// total = alpha * a + bias + residual, of those that are there. The first is copied, and so is not
/// rounded.
void sum_terms(Passes& passes, const Refs& terms, const Formula& formula, const Ref& total) {
  bool has_begun = false;
  for (const Slot slot : {Slot::a, Slot::bias, Slot::residual}) {
    if (!terms[slot]) continue;
    if (std::exchange(has_begun, true)) {
      passes.add(terms[slot], total);
      continue;
    }
    passes.copy(terms[slot], total);
    if (slot == Slot::a && formula.alpha != ScalarUse::none) passes.scale(total, Weight::alpha);
  }
  if (!has_begun) passes.zero(total);
}

}  // namespace

Offer epilogue_by_passes(const Problem& problem, const Planner& planner) {
  Passes passes{problem, planner};
  const Refs all = passes.operands();
  const bool has_beta = problem.formula.beta != ScalarUse::none;
  // A residual may be out itself, and reading a scalar back may be refused midway.
  if (!has_beta && !all.residual && !(all.a && problem.formula.needs_own_scalars())) {
    sum_terms(passes, all, problem.formula, all.out);
    return passes.finish("passes");
  }
  const Ref total = passes.scratch_like(all.out);
  sum_terms(passes, all, problem.formula, total);
  if (has_beta) passes.add(all.out, total, Weight::beta);
  passes.copy(total, all.out);
  return passes.finish("passes");
}

Offer gather_terms(const Problem& problem, const Planner& planner) {
  const auto lines = lines_of(problem.out);
  if (!lines || problem.out.conjugate || problem.formula.needs_own_scalars()) {
    return refusal("rocBLAS does not take this out or these scalars");
  }
  if (rocblas_fuses(problem)) return refusal("there is nothing to gather");
  Passes passes{problem, planner};
  const Refs all = passes.operands();
  const int rank = all.out.rank();
  const Ref total =
      passes.scratch(all.out.dtype, all.out.shape,
                     lines->contiguous == -1 ? row_major_order(rank) : column_major_order(rank));
  sum_terms(passes, {.bias = all.bias, .residual = all.residual}, {}, total);
  // rocBLAS takes one addend: out under a beta, or else the total.
  const bool has_beta = problem.formula.beta != ScalarUse::none;
  passes.part(problem,
              {.a = all.a, .b = all.b, .residual = has_beta ? Ref{} : total, .out = all.out});
  if (has_beta) passes.add(total, all.out);
  return or_tiled(passes.finish("gather"), problem, planner);
}

}  // namespace gemmet::detail::rocm
