#include "rewrites/compose_gradients.hpp"

#include <cstring>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/binary_gradient.hpp"
#include "families/indexing.hpp"
#include "families/reduce.hpp"
#include "families/selection_gradients.hpp"
#include "rewrites/matmul_gradient.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {
namespace {

PointwiseGradientProblem pointwise(Derivative derivative, bool accumulate = false) {
  PointwiseGradientProblem step;
  step.derivative = derivative;
  step.accumulate = accumulate;
  return step;
}

/// The caller's number, with a factor of one's own.
StepValues with_alpha(double alpha) {
  return [alpha](const AnyValues& outer) {
    return AnyValues{Scalars{{.value = alpha}, outer.as<Scalars>().beta}};
  };
}

/// A dense buffer of accumulators with the shape of `like`, and its order in memory.
Ref accumulators_like(RecipeBase& recipe, const Operand& like) {
  return recipe.scratch(accumulator_of(like.dtype), like.shape, order_of(like.shape, like.strides));
}

Offer binary_gradient(const BinaryGradientProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const Refs<BinaryGradientProblem> given = recipe.operands();
  const auto add = [&](Derivative derivative, const Refs<PointwiseGradientProblem>& operands,
                       double alpha = 1) {
    PointwiseGradientProblem step = pointwise(derivative, problem.accumulate);
    step.activation = problem.activation;
    if (operands.dx) recipe.part(step, operands, with_alpha(alpha));
  };
  const auto& [a, b, dout, da, db] = given;
  switch (problem.operation) {
    case Binary::add:
    case Binary::subtract:
      add(Derivative::one, {.dout = dout, .dx = da});
      add(Derivative::one, {.dout = dout, .dx = db}, problem.operation == Binary::add ? 1 : -1);
      break;
    case Binary::gated:
      if (da && db && da.shape == dout.shape && db.shape == dout.shape && !problem.accumulate) {
        add(Derivative::activation, {a, b, dout, da, db});
        break;
      }
      if (problem.activation.kind() == ActivationKind::identity) {
        add(Derivative::activated, {.x = b, .dout = dout, .dx = da});
      } else {
        add(Derivative::activation, {a, b, dout, da});
      }
      add(Derivative::activated, {.x = a, .dout = dout, .dx = db});
      break;
    case Binary::divide:
      add(Derivative::reciprocal, {.x = b, .dout = dout, .dx = da});
      add(Derivative::divisor, {b, a, dout, db});
      break;
    case Binary::maximum:
    case Binary::minimum: {
      const bool is_max = problem.operation == Binary::maximum;
      add(is_max ? Derivative::maximum : Derivative::minimum, {a, b, dout, da});
      add(is_max ? Derivative::maximum : Derivative::minimum, {b, a, dout, db});
    }
  }
  return recipe.finish("compose");
}

/// Counts each output's ties, divides dout among them, and hands out the shares.
Offer extreme_gradient(const ExtremeGradientProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const auto [x, out, dout, dx] = recipe.operands();
  const Ref shares = accumulators_like(recipe, out);
  const Ref extremes = out.repeated_to(x.shape);
  const Ref one = recipe.scratch(shares.dtype, filled(x.rank(), 1), row_major_order(x.rank()));
  FillValues ones;
  const auto put = [&](auto value) {
    std::memcpy(ones.pattern.data(), value.data(), sizeof value);
  };
  if (shares.dtype == DType::f64) {
    put(std::array{1.0, 1.0});
  } else {
    put(std::array{1.0F, 1.0F, 1.0F, 1.0F});
  }
  recipe.part(FillProblem{}, {one}, constant(ones));
  recipe.part(pointwise(Derivative::equal), {x, extremes, one.repeated_to(x.shape), shares});
  recipe.part(pointwise(Derivative::reciprocal), {.x = shares, .dout = dout, .dx = shares});
  recipe.part(pointwise(Derivative::equal), {x, extremes, shares.repeated_to(x.shape), dx});
  return recipe.finish("compose");
}

IndexingProblem indexing(Indexing operation, int axis) {
  IndexingProblem step;
  step.operation = operation;
  step.axis = axis;
  return step;
}

/// A scatter skips a negative index, and finds a large one only after dx has been cleared. So the
/// indices first gather from one repeated element.
void add_index_check(RecipeBase& recipe, const Ref& indices, const Ref& any, std::int64_t bound) {
  const Ref picked = recipe.scratch(any.dtype, indices.shape, row_major_order(indices.rank()));
  recipe.part(indexing(Indexing::gather, 0), {any.with({bound}, {0}), indices, picked},
              constant(NoValues{}));
}

Offer gather_gradient(const GatherGradientProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const auto [indices, dout, dx] = recipe.operands();
  const IndexingProblem scatter = indexing(Indexing::scatter_add, problem.axis);
  add_index_check(recipe, indices, dout, dx.size(problem.axis));
  if (!problem.accumulate) recipe.zero(dx);
  if (dout.dtype == dx.dtype) {
    recipe.part(scatter, {dout, indices, dx});
    return recipe.finish("scatter");
  }
  // dout is widened, in pieces that fit half of the workspace.
  constexpr std::size_t most_pieces = 256;
  const std::size_t bytes = count_of(dout.shape) * bytes_of(dx.dtype);
  const std::size_t pieces =
      divide_up(2 * bytes, std::max<std::size_t>(problem.workspace_limit, 1));
  if (pieces == 1 || pieces > most_pieces || indices.rank() == 0) {
    const Ref wide = accumulators_like(recipe, dout);
    recipe.copy(dout, wide);
    recipe.part(scatter, {wide, indices, dx});
    return recipe.finish("widen");
  }
  const auto dim =
      static_cast<int>(std::ranges::max_element(indices.shape) - indices.shape.begin());
  const std::int64_t size = indices.size(dim);
  const std::int64_t length = std::max<std::int64_t>(size / static_cast<std::int64_t>(pieces), 1);
  const Ref buffer = accumulators_like(recipe, dout.slice(problem.axis + dim, 0, length));
  for (std::int64_t begin = 0; begin < size; begin += length) {
    const std::int64_t count = std::min(length, size - begin);
    const Ref wide = buffer.slice(problem.axis + dim, 0, count);
    recipe.copy(dout.slice(problem.axis + dim, begin, count), wide);
    recipe.part(scatter, {wide, indices.slice(dim, begin, count), dx});
  }
  return recipe.finish("split(widen)");
}

}  // namespace

Offer sum_by_reduction(const PointwiseGradientProblem& problem, const Planner& planner) {
  if (!problem.sums()) return refusal("there is no sum");
  Recipe recipe{problem, planner};
  const Refs<PointwiseGradientProblem> given = recipe.operands();
  Ref terms = given.terms ? given.terms : given.dout;
  if (given.terms || problem.derivative != Derivative::one) {
    if (!given.terms) terms = accumulators_like(recipe, given.dout);
    PointwiseGradientProblem products = problem;
    products.accumulate = false;
    recipe.part(products, {given.x, given.y, given.dout, terms}, with_alpha(1));
  }
  const Ref sums = accumulators_like(recipe, given.dx);
  recipe.part(ReduceProblem{}, {terms, sums});
  recipe.part(pointwise(Derivative::one, problem.accumulate), {.dout = sums, .dx = given.dx});
  return recipe.finish("reduce");
}

void add_composed_gradients(CandidateTable& table) {
  table.add<BinaryGradientProblem>({{"compose", always, binary_gradient}});
  table.add<ExtremeGradientProblem>({{"compose", always, extreme_gradient}});
  table.add<GatherGradientProblem>({{"scatter", always, gather_gradient}});
  table.add<MatmulGradientProblem>(
      {{"compose", always, matmul_gradient}, {"split", always, split_matmul_gradient}});
  table.add<KeepingMatmulProblem>({
      {"activate", always, activate_afterwards},
      {"unfuse", has_long_sums, keep_accumulators},
      {"twice", always, multiply_twice},
  });
  table.add<KeepingMatmulProblem>({{"twice", always, multiply_twice}}, Serves::invariant);
}

}  // namespace gemmet::detail
