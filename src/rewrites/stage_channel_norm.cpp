#include "rewrites/stage_channel_norm.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "rewrites/gradient_steps.hpp"

namespace gemmet::detail {
namespace {

Dims dense_order_like(const Operand& x) {
  return is_channels_last(x) ? channels_last_order(x.rank()) : row_major_order(x.rank());
}

}  // namespace

template <class P>
Offer stage_channel_norm(const P& problem, const Planner& planner) {
  const Dims order = dense_order_like(problem.x);
  const auto is_ready = [&](const Operand& image) {
    return is_dense(image.shape, image.strides, order);
  };
  if (all_images(problem, is_ready)) return refusal("its operands are dense alike already");
  Recipe<P> recipe{problem, planner};
  const Refs<P> given = recipe.operands();
  Refs<P> staged = given;
  std::vector<std::size_t> outputs;
  for (std::size_t i = 0; i < P::image_count; ++i) {
    Ref& image = operand_at(staged, i);
    if (!image || is_ready(image)) continue;
    if (P::declared_family.roles[i].is(Use::written)) {
      image = recipe.scratch(image.dtype, image.shape, order);
      outputs.push_back(i);
    } else {
      image = recipe.stage(image, image.shape, order);
    }
  }
  recipe.part(problem, staged);
  for (const std::size_t i : outputs) recipe.copy(operand_at(staged, i), operand_at(given, i));
  return recipe.finish("staged");
}

template Offer stage_channel_norm(const ChannelNormProblem&, const Planner&);
template Offer stage_channel_norm(const ChannelNormBackwardProblem&, const Planner&);

Offer sum_dresidual(const ChannelNormBackwardProblem& problem, const Planner& planner) {
  Recipe<ChannelNormBackwardProblem> recipe{problem, planner};
  Refs<ChannelNormBackwardProblem> operands = recipe.operands();
  Ref sum = operands.dresidual;
  for (int dim = 0; dim < sum.rank(); ++dim) {
    if (sum.stride(dim) == 0) sum.shape[dim] = 1;
  }
  if (problem.norm.activation == Activation::identity()) {
    // This comes first, as dx may be dout.
    add_addend_gradient(recipe, operands.dout, sum, false);
    operands.dresidual = {};
    if (problem.dx || problem.dscale || problem.dbias) recipe.part(problem, operands);
  } else {
    const Operand& x = problem.x;
    operands.dresidual = recipe.scratch(accumulator_of(x.dtype), x.shape, dense_order_like(x));
    recipe.part(problem, operands);
    add_addend_gradient(recipe, operands.dresidual, sum, false);
  }
  return recipe.finish("sum_dresidual");
}

}  // namespace gemmet::detail
