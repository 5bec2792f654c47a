#include "families/packed_matmul.hpp"

#include "core/strides.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

void PackedMatmulProblem::attributes(AttributeVisitor& visit) {
  static constexpr std::array<std::string_view, 3> norms{"none", "rms", "layer"};
  epilogue.attributes(visit);
  visit("norm", norm, norms);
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
  for (Operand* vector : {&norm_scale, &norm_bias}) {
    if (!*vector) continue;
    vector->shape = joined(filled(a.rank() - 1, 1), {vector->size(-1)});
    vector->strides = joined(filled(a.rank() - 1, 0), {vector->stride(-1)});
  }
}

}  // namespace gemmet::detail
