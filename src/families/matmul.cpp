#include "families/matmul.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {
namespace {

/// Turns batch dimension `dim` into more rows or columns (`into`), if the input `shared` is
/// broadcast along it. That input's scale must be too, to stay one value a row or a column.
bool fold_batch(const Lockstep& operands, int dim, int into, Operand& shared,
                const Operand& scale) {
  const auto allows = [&](const Operand* operand) {
    return operand == &shared ? shared.strides[dim] == 0 : can_merge(*operand, dim, into);
  };
  if (scale.stride(dim) != 0 || !std::ranges::all_of(operands, allows)) return false;
  for (Operand* operand : operands) {
    if (operand == &shared) {
      erase(shared, dim);
    } else {
      merge(*operand, dim, into);
    }
  }
  return true;
}

}  // namespace

const char* MatmulProblem::name() const { return is_scaled(*this) ? "scaled_matmul" : "matmul"; }

void MatmulProblem::attributes(AttributeVisitor& visit) {
  epilogue.attributes(visit);
  visit("precision", precision, precision_names);
}

void MatmulProblem::simplify() {
  precision = precision_for(a.dtype, precision);
  if (out.rank() == 2) return;
  const Lockstep all = lockstep_of(*this);
  for (int dim = merge_leading_dimensions(all, out.rank() - 2) - 1; dim >= 0; --dim) {
    if (!fold_batch(all, dim, out.rank() - 2, b, b_scale)) {
      fold_batch(all, dim, out.rank() - 1, a, a_scale);
    }
  }
}

bool is_scaled(const MatmulProblem& problem) {
  return is_fp8(problem.a.dtype) || problem.a.dtype == DType::i8;
}

double operation_count(const MatmulProblem& problem) {
  return 2 * static_cast<double>(problem.a.size(-1)) *
         static_cast<double>(count_of(problem.out.shape));
}

}  // namespace gemmet::detail
