// Copies 16-bit operands whose rows tensor-core kernels cannot load or store.

#include "backends/cuda/attention/stage.hpp"

#include "backends/cuda/attention/backward/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// The bytes to copy, or 0 if that gains nothing.
double staged_bytes(const AttentionBackwardProblem& problem) {
  if (!is_16_bit_float(problem.q.dtype) || std::max(problem.q.size(3), problem.v.size(3)) > 256) {
    return 0;
  }
  double bytes = 0;
  for (const Operand* operand : {&problem.q, &problem.k, &problem.v, &problem.out, &problem.dout,
                                 &problem.dq, &problem.dk, &problem.dv}) {
    if (*operand && !has_vector_rows(*operand)) bytes += distinct_bytes(*operand);
  }
  return bytes;
}

}  // namespace

bool backward_staging_pays(const AttentionBackwardProblem& problem,
                           const DeviceTraits& /*device*/) {
  // As for the forward pass, of whose operations the general kernel does four times as many.
  const double bytes = staged_bytes(problem);
  return bytes > 0 && 4 * operation_count(problem.forward()) > (20 * bytes) + 1e8;
}

Offer stage_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  using Operands = Refs<AttentionBackwardProblem>;
  if (staged_bytes(problem) == 0) return refusal("no copy would bring it to the tensor cores");
  Recipe recipe{problem, planner};
  const Operands given = recipe.operands();
  Operands staged = given;
  for (const auto input :
       {&Operands::q, &Operands::k, &Operands::v, &Operands::out, &Operands::dout}) {
    staged.*input = staged_input(recipe, given.*input);
  }
  const std::array gradients{std::pair{&Operands::dq, &Operands::q},
                             std::pair{&Operands::dk, &Operands::k},
                             std::pair{&Operands::dv, &Operands::v}};
  const auto is_staged = [&](auto gradient, auto input) {
    const Ref& ref = given.*gradient;
    return ref && (!has_vector_rows(ref) || ref.shape != (staged.*input).shape);
  };
  for (const auto& [gradient, input] : gradients) {
    if (!is_staged(gradient, input)) continue;
    staged.*gradient =
        recipe.scratch((given.*gradient).dtype, (staged.*input).shape, row_major_order(4));
  }
  recipe.part(problem, staged);
  for (const auto& [gradient, input] : gradients) {
    if (!is_staged(gradient, input)) continue;
    recipe.copy((staged.*gradient).slice(3, 0, (given.*input).size(3)), given.*gradient);
  }
  return recipe.finish("stage");
}

}  // namespace gemmet::detail::cuda
