#include "families/packed_matmul.hpp"

#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

void PackedMatmulProblem::attributes(AttributeVisitor& visit) {
  epilogue.attributes(visit);
  visit("norm", norm, norm_names);
  packing.attributes(visit);
}

void PackedMatmulProblem::simplify() {
  Lockstep by_row{&out};
  for (Operand* operand : {&a, &bias, &residual, &gate_bias}) {
    if (*operand) by_row.push_back(operand);
  }
  if (merge_leading_dimensions(by_row, out.rank() - 1) == 0) {
    for (Operand* operand : by_row) unsqueeze(*operand, 0);
  }
  for (Operand* vector : {&norm_scale, &norm_bias}) shape_as_row(*vector, a.rank());
}

}  // namespace gemmet::detail
