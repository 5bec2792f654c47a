#include "rewrites/conv_gradients/stage.hpp"

#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/steps.hpp"
#include "rewrites/image_steps.hpp"
#include "rewrites/preactivation.hpp"

namespace gemmet::detail {
namespace {

/// The two inputs and the output.
template <class P>
std::array<const Operand*, 3> main_operands(const P& problem) {
  return {&problem.operand(0), &problem.operand(1), &problem.operand(problem.family().output())};
}

/// The copies of one recipe.
class Staging {
 public:
  Staging(RecipeBase& recipe, const Dims& order, std::int64_t multiple)
      : recipe_(recipe), order_(order), multiple_(multiple) {}

  /// Channels are padded from dimension `first`: 0 in a filter, and 1 in an image.
  Ref input(const Ref& ref, std::string_view name, int first) {
    return needs_copy(ref, name, first) ? recipe_.stage(ref, padded(ref, first), order_) : ref;
  }
  std::optional<Ref> output(const Ref& ref, std::string_view name, int first, DType dtype) {
    if (!needs_copy(ref, name, first)) return std::nullopt;
    return recipe_.scratch(dtype, padded(ref, first), order_);
  }

  template <class P>
  Offer finish(const std::string& name, const P& problem, const Planner& planner) const {
    if (copied_.empty()) return refusal("no operand needs a copy");
    return or_tiled(recipe_.finish(name + "[" + copied_.substr(1) + "]"), problem, planner);
  }

 private:
  Dims padded(const Operand& operand, int first) const {
    Dims shape = operand.shape;
    for (int dim = first; dim < 2; ++dim) shape[dim] = round_up(shape[dim], multiple_);
    return shape;
  }

  bool needs_copy(const Operand& operand, std::string_view name, int first) {
    if (padded(operand, first) == operand.shape && is_packed(operand, order_)) return false;
    copied_.append(",").append(name);
    return true;
  }

  RecipeBase& recipe_;
  Dims order_;
  std::int64_t multiple_;
  std::string copied_;
};

/// The dtype of a result in scratch, to which a pass is still to apply the epilogue.
DType dtype_before_epilogue(const ConvTransposeProblem& problem) {
  const bool adds = problem.bias || problem.residual || problem.epilogue.has_scalars();
  const DType out = problem.out.dtype;
  return adds || would_round_twice(out, problem.epilogue) ? accumulator_of(out) : out;
}

/// Runs `part` without its epilogue into `sums`, of which `result` is out's share.
void add_unfused(Recipe<ConvTransposeProblem>& recipe, ConvTransposeProblem part, const Ref& x,
                 const Ref& w, const Ref& sums, const Ref& result) {
  const Refs<ConvTransposeProblem> given = recipe.operands();
  const Epilogue epilogue = std::exchange(part.epilogue, {});
  recipe.part(part, {.x = x, .w = w, .out = sums});
  recipe.epilogue({result, given.bias, given.residual, given.out}, epilogue);
}

Offer restage(const ConvTransposeProblem& problem, const Planner& planner, const Dims& order,
              std::int64_t multiple, const std::string& name, bool stages_filter = true) {
  Recipe recipe{problem, planner};
  Refs<ConvTransposeProblem> operands = recipe.operands();
  Staging staging{recipe, order, multiple};
  operands.x = staging.input(operands.x, "x", 1);
  if (stages_filter) operands.w = staging.input(operands.w, "w", 0);
  if (const auto sums = staging.output(operands.out, "out", 1, dtype_before_epilogue(problem))) {
    add_unfused(recipe, problem, operands.x, operands.w, *sums,
                sums->slice(1, 0, problem.out.size(1)));
  } else {
    recipe.part(problem, operands);
  }
  return staging.finish(name, problem, planner);
}

void add_unfused(Recipe<FilterGradientProblem>& recipe, const FilterGradientProblem& problem,
                 const Refs<FilterGradientProblem>& operands) {
  FilterGradientProblem bare = problem;
  bare.alpha = ScalarUse::none;
  bare.accumulate = false;
  recipe.part(bare, operands, constant(Scalars{}));
  add_filter_epilogue(recipe, problem, operands.dw.with(problem.dw.shape, operands.dw.strides),
                      recipe.operands().dw);
}

Offer restage(const FilterGradientProblem& problem, const Planner& planner, const Dims& order,
              std::int64_t multiple, const std::string& name) {
  Recipe recipe{problem, planner};
  Refs<FilterGradientProblem> operands = recipe.operands();
  Staging staging{recipe, order, multiple};
  operands.x = staging.input(operands.x, "x", 1);
  operands.dout = staging.input(operands.dout, "dout", 1);
  const DType dtype = problem.has_epilogue() ? accumulator_of(problem.dw.dtype) : problem.dw.dtype;
  if (const auto sums = staging.output(operands.dw, "dw", 0, dtype)) {
    add_unfused(recipe, problem, {operands.x, operands.dout, *sums});
  } else {
    recipe.part(problem, operands);
  }
  return staging.finish(name, problem, planner);
}

}  // namespace

template <class P>
bool gradient_is_in_order(const P& problem, const Dims& order) {
  return std::ranges::all_of(main_operands(problem),
                             [&](const Operand* operand) { return is_packed(*operand, order); });
}

template <class P>
Offer stage_gradient(const P& problem, const Planner& planner) {
  const Dims first = row_major_order(problem.x.rank());
  const Dims last = channels_last_order(problem.x.rank());
  if (gradient_is_in_order(problem, first) || gradient_is_in_order(problem, last)) {
    return refusal("no operand needs a copy");
  }
  const auto bytes_in = [&](const Dims& order) {
    double bytes = 0;
    for (const Operand* operand : main_operands(problem)) {
      if (is_nested(operand->shape, operand->strides, order)) bytes += distinct_bytes(*operand);
    }
    return bytes;
  };
  return restage(problem, planner, bytes_in(first) > bytes_in(last) ? first : last, 1, "stage");
}

template <class P>
Offer pad_gradient_channels(const P& problem, const Planner& planner) {
  // Padded channels would shift the boundaries between groups.
  const std::int64_t multiple = problem.groups > 1 ? 1 : vector_bytes / bytes_of(problem.x.dtype);
  return restage(problem, planner, channels_last_order(problem.x.rank()), multiple, "pad_channels");
}

template bool gradient_is_in_order(const ConvTransposeProblem&, const Dims&);
template bool gradient_is_in_order(const FilterGradientProblem&, const Dims&);
template Offer stage_gradient(const ConvTransposeProblem&, const Planner&);
template Offer stage_gradient(const FilterGradientProblem&, const Planner&);
template Offer pad_gradient_channels(const ConvTransposeProblem&, const Planner&);
template Offer pad_gradient_channels(const FilterGradientProblem&, const Planner&);

Offer stage_channels_last(const ConvTransposeProblem& problem, const Planner& planner) {
  return restage(problem, planner, channels_last_order(problem.x.rank()), 1, "channels_last",
                 false);
}

Offer unfuse_gradient(const ConvTransposeProblem& problem, const Planner& planner) {
  if (!has_epilogue(problem)) return refusal("there is no epilogue");
  Recipe recipe{problem, planner};
  const Refs<ConvTransposeProblem> given = recipe.operands();
  const DType dtype = dtype_before_epilogue(problem);
  // The residual may be out itself.
  const bool is_in_place =
      dtype == problem.out.dtype && !problem.residual && problem.epilogue.beta == ScalarUse::none;
  const Ref sums = is_in_place ? given.out : scratch_like(recipe, given.out, dtype);
  add_unfused(recipe, problem, given.x, given.w, sums, sums);
  return or_tiled(recipe.finish(is_in_place ? "unfuse" : "unfuse[scratch]"), problem, planner);
}

Offer unfuse_gradient(const FilterGradientProblem& problem, const Planner& planner) {
  if (!problem.has_epilogue()) return refusal("there is no epilogue");
  Recipe recipe{problem, planner};
  const Refs<FilterGradientProblem> given = recipe.operands();
  const Ref sums = recipe.scratch(accumulator_of(problem.dw.dtype), problem.dw.shape,
                                  nearest_order(problem.x.size(1) > 1 ? problem.x : problem.dout));
  add_unfused(recipe, problem, {given.x, given.dout, sums});
  return recipe.finish("unfuse[scratch]");
}

Offer unpad_gradient(const ConvTransposeProblem& problem, const Planner& planner) {
  if (!problem.window.has_padding()) return refusal("there is no padding");
  Recipe recipe{problem, planner};
  const Refs<ConvTransposeProblem> given = recipe.operands();
  ConvTransposeProblem part = problem;
  Dims shape = problem.out.shape;
  for (int dim = 2; dim < shape.size(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    shape[dim] += axis.before + std::max<std::int64_t>(axis.after, 0);
  }
  Ref sums = recipe.scratch(dtype_before_epilogue(problem), shape, nearest_order(problem.out));
  if (!problem.transposes_a_conv()) recipe.zero(sums);
  Ref result = sums;
  for (int dim = 2; dim < shape.size(); ++dim) {
    WindowAxis& axis = part.window.at(dim);
    result = result.slice(dim, axis.before, problem.out.size(dim));
    sums = sums.slice(dim, 0, trim_unreached(axis, shape[dim]));
    axis.before = axis.after = 0;
  }
  add_unfused(recipe, part, given.x, given.w, sums, result);
  return or_tiled(recipe.finish("crop"), problem, planner);
}

Offer unpad_gradient(const FilterGradientProblem& problem, const Planner& planner) {
  if (!problem.window.has_padding()) return refusal("there is no padding");
  Recipe recipe{problem, planner};
  Refs<FilterGradientProblem> operands = recipe.operands();
  FilterGradientProblem part = problem;
  operands.x = add_padded_image(recipe, operands.x, part.window, nearest_order(problem.x));
  recipe.part(part, operands);
  return or_tiled(recipe.finish("pad_image"), problem, planner);
}

}  // namespace gemmet::detail
