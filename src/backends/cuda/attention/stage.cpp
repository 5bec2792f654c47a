// Copies 16-bit operands whose rows tensor-core kernels cannot load.

#include "backends/cuda/attention/stage.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// The bytes to copy, or 0 if that gains nothing.
double staged_bytes(const AttentionProblem& problem) {
  if (!is_16_bit_float(problem.q.dtype) || problem.keys() == 0 || problem.k.size(0) == 0) {
    return 0;
  }
  double bytes = 0;
  for (const Operand* operand : {&problem.q, &problem.k, &problem.v, &problem.out}) {
    if (!has_vector_rows(*operand)) bytes += distinct_bytes(*operand);
  }
  return bytes;
}

/// Its shape with rows of whole vectors, and with 1 for a batch that is broadcast.
Dims padded_shape(const Operand& operand) {
  return {operand.stride(0) == 0 ? 1 : operand.size(0), operand.size(1), operand.size(2),
          round_up(operand.size(3), per_vector(operand.dtype))};
}

}  // namespace

Ref staged_input(RecipeBase& recipe, const Ref& input) {
  if (has_vector_rows(input)) return input;
  const Dims shape = padded_shape(input);
  const Ref staged = recipe.stage(input.slice(0, 0, shape[0]), shape, row_major_order(4));
  return staged.repeated_to({input.size(0), shape[1], shape[2], shape[3]});
}

bool has_vector_rows(const Operand& operand) {
  return operand.stride(3) == 1 && operand.size(3) % per_vector(operand.dtype) == 0 &&
         rows_are_aligned(operand, 3);
}

bool staging_pays(const AttentionProblem& problem, const DeviceTraits& /*device*/) {
  // The general kernel does about ten operations while a byte is copied, and 1e8 in the launches.
  const double bytes = staged_bytes(problem);
  return bytes > 0 && operation_count(problem) > (20 * bytes) + 1e8;
}

Offer stage_attention(const AttentionProblem& problem, const Planner& planner) {
  if (staged_bytes(problem) == 0) return refusal("no copy would bring it to the tensor cores");
  Recipe recipe{problem, planner};
  const Refs<AttentionProblem> given = recipe.operands();
  Refs<AttentionProblem> staged = given;
  staged.q = staged_input(recipe, given.q);
  staged.k = staged_input(recipe, given.k);
  staged.v = staged_input(recipe, given.v);
  if (!has_vector_rows(given.out)) {
    staged.out = recipe.scratch(given.out.dtype, padded_shape(given.out), row_major_order(4));
  }
  recipe.part(problem, staged);
  if (!has_vector_rows(given.out)) {
    recipe.copy(staged.out.slice(3, 0, problem.value_size()), given.out);
  }
  return recipe.finish("stage");
}

}  // namespace gemmet::detail::cuda
