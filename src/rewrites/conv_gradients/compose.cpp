#include "rewrites/conv_gradients/compose.hpp"

#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/steps.hpp"
#include "rewrites/gradient_steps.hpp"
#include "rewrites/preactivation.hpp"

namespace gemmet::detail {
namespace {

using Keeping = PreactivationConvProblem;
using Backward = ConvBackwardProblem;

/// A convolution with the geometry of `problem`, in either direction.
template <class P>
void add_conv(Recipe<P>& recipe, const P& problem, bool transposed,
              const Refs<ConvProblem>& operands, const Epilogue& epilogue) {
  if (count_of(operands.x.shape) == 0) {
    return recipe.epilogue(
        {.bias = operands.bias, .residual = operands.residual, .out = operands.out}, epilogue);
  }
  const auto add = [&](auto part) {
    part.epilogue = epilogue;
    recipe.part(part, operands);
  };
  if (transposed) return add(with_geometry_of<ConvTransposeProblem>(problem));
  add(with_geometry_of<ConvProblem>(problem));
}

Epilogue without_activation(const Epilogue& epilogue) { return {epilogue.alpha, epilogue.beta}; }

/// The preactivation starts as out if beta is to scale that.
void carry_out(RecipeBase& recipe, const Keeping& problem, const Refs<Keeping>& given) {
  if (problem.epilogue.beta != ScalarUse::none) recipe.copy(given.out, given.preactivation);
}

void add_preactivation(Recipe<Keeping>& recipe, const Keeping& problem) {
  const Refs<Keeping> given = recipe.operands();
  carry_out(recipe, problem, given);
  add_conv(recipe, problem, problem.transposed,
           {given.x, given.w, given.bias, given.residual, given.preactivation},
           without_activation(problem.epilogue));
}

Offer activate_kept(const Keeping& problem, const Planner& planner) {
  if (would_round_twice(problem.out.dtype, problem.epilogue)) {
    return refusal("out would be rounded twice");
  }
  Recipe recipe{problem, planner};
  add_preactivation(recipe, problem);
  recipe.epilogue({.x = recipe.operands().preactivation, .out = recipe.operands().out},
                  {.activation = problem.epilogue.activation});
  return recipe.finish("activate");
}

/// Keeps the accumulators in scratch, for a pass to each output.
Offer keep_accumulators(const Keeping& problem, const Planner& planner) {
  if (count_of(problem.x.shape) == 0) return refusal("there are no sums");
  Recipe recipe{problem, planner};
  const Refs<Keeping> given = recipe.operands();
  const Ref sums = scratch_like(recipe, given.out, accumulator_of(problem.out.dtype));
  add_conv(recipe, problem, problem.transposed, {.x = given.x, .w = given.w, .out = sums}, {});
  carry_out(recipe, problem, given);
  recipe.epilogue({sums, given.bias, given.residual, given.preactivation},
                  without_activation(problem.epilogue));
  recipe.epilogue({sums, given.bias, given.residual, given.out}, problem.epilogue);
  return recipe.finish("unfuse[scratch]");
}

Offer convolve_twice(const Keeping& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const Refs<Keeping> given = recipe.operands();
  add_preactivation(recipe, problem);
  add_conv(recipe, problem, problem.transposed,
           {given.x, given.w, given.bias, given.residual, given.out}, problem.epilogue);
  return recipe.finish("twice");
}

bool has_long_sums(const Keeping& problem, const DeviceTraits& device) {
  return outlasts_scratch(count_of(problem.w.shape) / problem.out.size(1), device);
}

/// Adds the addends' gradients, and returns dz, that of the preactivation. Where dresidual is the
/// same, it takes no scratch.
Ref add_epilogue_gradients(Recipe<Backward>& recipe, const Backward& problem) {
  const Refs<Backward> given = recipe.operands();
  if (!problem.epilogue.has_activation()) {
    add_addend_gradient(recipe, given.dout, given.dbias, problem.accumulate);
    add_addend_gradient(recipe, given.dout, given.dresidual, problem.accumulates_dresidual);
    return given.dout;
  }
  const bool is_dresidual = given.dresidual && given.dresidual.shape == given.dout.shape &&
                            !problem.accumulates_dresidual;
  const Ref& like = given.preactivation ? given.preactivation : given.dout;
  Ref dz = is_dresidual ? given.dresidual : scratch_like(recipe, like, like.dtype);
  const Ref z = given.preactivation ? given.preactivation : dz;
  if (!given.preactivation) {
    add_conv(recipe, problem, problem.transposed, {given.x, given.w, given.bias, given.residual, z},
             without_activation(problem.epilogue));
  }
  if (given.dbias && given.dbias.shape != given.dout.shape) {
    PointwiseGradientProblem both;
    both.derivative = Derivative::activation;
    both.activation = problem.epilogue.activation;
    both.accumulate = problem.accumulate;
    recipe.part(both, {.x = z, .dout = given.dout, .dx = given.dbias, .terms = dz},
                constant(Scalars{}));
  } else {
    add_activation_gradient(recipe, problem.epilogue.activation, z, given.dout, dz);
    add_addend_gradient(recipe, dz, given.dbias, problem.accumulate);
  }
  if (!is_dresidual) {
    add_addend_gradient(recipe, dz, given.dresidual, problem.accumulates_dresidual);
  }
  return dz;
}

/// An f32 dz keeps its bits and its range, so the 16-bit factors are widened to meet it.
void add_products(Recipe<Backward>& recipe, Backward problem, Ref dz) {
  const Refs<Backward> given = recipe.operands();
  for (int dim = 2; dim < dz.rank(); ++dim) {
    dz = dz.slice(dim, 0, trim_unreached(problem.window.at(dim), dz.size(dim)));
  }
  if (count_of(given.x.shape) == 0 || std::ranges::min(dz.shape) <= 0) {
    if (given.dx && count_of(given.x.shape) > 0) recipe.zero(given.dx);
    if (given.dw && count_of(given.w.shape) > 0 && !problem.accumulate) recipe.zero(given.dw);
    return;
  }
  const auto wide = [&](const Ref& ref) {
    return ref.dtype == dz.dtype ? ref : scratch_like(recipe, ref, dz.dtype);
  };
  const auto convert = [&](const Ref& from, const Ref& to) {
    if (from.dtype != to.dtype) recipe.copy(from, to);
    return to;
  };
  if (given.dx) {
    const Ref dx = wide(given.dx);
    add_conv(recipe, problem, !problem.transposed,
             {.x = dz, .w = convert(given.w, wide(given.w)), .out = dx},
             {.alpha = problem.epilogue.alpha});
    convert(dx, given.dx);
  }
  if (given.dw) {
    auto part = with_geometry_of<FilterGradientProblem>(problem);
    part.alpha = problem.epilogue.alpha;
    part.accumulate = problem.accumulate;
    const Ref x = convert(given.x, wide(given.x));
    const Ref dw = given.dw.dtype == DType::f32 ? given.dw : wide(given.dw);
    if (problem.accumulate) convert(given.dw, dw);
    recipe.part(part, {problem.transposed ? dz : x, problem.transposed ? x : dz, dw});
    convert(dw, given.dw);
  }
}

}  // namespace

Offer compose_backward(const Backward& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  add_products(recipe, problem, add_epilogue_gradients(recipe, problem));
  return or_tiled(recipe.finish("gradients"), problem, planner);
}

void add_conv_training_recipes(CandidateTable& table) {
  table.add<Keeping>({
      {"activate", always, activate_kept},
      {"unfuse", has_long_sums, keep_accumulators},
      {"twice", always, convolve_twice},
  });
  table.add<Backward>({{"gradients", always, compose_backward}});
}

}  // namespace gemmet::detail
