#include "rewrites/conv_gradients/fold_columns.hpp"

#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/steps.hpp"
#include "rewrites/image_steps.hpp"

namespace gemmet::detail {

Offer fold_columns(const FilterGradientProblem& problem, const Planner& planner) {
  constexpr int width = 3;
  const std::int64_t channels = problem.x.size(1);
  if (problem.x.rank() != 4 || problem.groups > 1 || problem.dw.size(width) == 1 ||
      problem.window.at(width).dilation > 1) {
    return refusal("its windows have no contiguous rows of several pixels");
  }
  const WindowAxis across = problem.axis(width);
  const std::int64_t vector = vector_bytes / bytes_of(problem.x.dtype);
  const Dims order = channels_last_order(4);
  // What is read past a window's end reaches only sums that are dropped.
  const std::int64_t folded = round_up(across.taps * channels, vector);
  const std::int64_t windows = problem.dout.size(width);
  const std::int64_t needed = ((windows - 1) * across.stride) + divide_up(folded, channels);

  Recipe recipe{problem, planner};
  const Refs<FilterGradientProblem> given = recipe.operands();
  Ref x = given.x;
  if (across.before > 0 || needed > x.size(width) || !is_packed(x, order)) {
    Window margins;
    margins.at(width).before = across.before;
    margins.at(width).after = std::max<std::int64_t>(needed - across.before - x.size(width), 0);
    x = add_padded_image(recipe, x, margins, order);
  }
  x = x.with({x.size(0), folded, x.size(2), windows},
             {x.stride(0), 1, x.stride(2), across.stride * channels});
  if ((x.stride(0) | x.stride(2) | x.stride(width)) % vector != 0) {
    const Ref rows = recipe.scratch(x.dtype, x.shape, order);
    recipe.copy(std::exchange(x, rows), rows);
  }
  Ref dout = given.dout;
  if (const std::int64_t filters = dout.size(1); filters % vector != 0 || !is_packed(dout, order)) {
    dout = recipe
               .scratch(dout.dtype,
                        {dout.size(0), round_up(filters, vector), dout.size(2), windows}, order)
               .slice(1, 0, filters);
    recipe.copy(given.dout, dout);
  }

  FilterGradientProblem part = problem;
  part.window.at(width) = {};
  const Ref& dw = given.dw;
  const Dims shape{dw.size(0), folded, dw.size(2), 1};
  if (folded == across.taps * channels && is_packed(dw, order)) {
    recipe.part(part, {x, dout, dw.with(shape, dense_strides(shape, order))});
  } else {
    part.alpha = ScalarUse::none;
    part.accumulate = false;
    const Ref sums = recipe.scratch(accumulator_of(dw.dtype), shape, order);
    recipe.part(part, {x, dout, sums}, constant(Scalars{}));
    add_filter_epilogue(recipe, problem,
                        sums.with(dw.shape, {sums.stride(0), 1, sums.stride(2), channels}), dw);
  }
  return or_tiled(recipe.finish("fold_columns"), problem, planner);
}

}  // namespace gemmet::detail
