#pragma once

// What the recipes of a convolution's gradients share.

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/filter_gradient.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

/// Whether neighbouring channels are nearer in memory than neighbouring pixels.
inline bool has_inner_channels(const Operand& image) {
  return order_of(image.shape, image.strides)[-1] == 1;
}

/// Of the two orders that kernels take, the nearer to that of an image or a filter.
inline Dims nearest_order(const Operand& image) {
  const int rank = image.rank();
  return has_inner_channels(image) ? channels_last_order(rank) : row_major_order(rank);
}

inline Ref scratch_like(RecipeBase& recipe, const Ref& like, DType dtype) {
  return recipe.scratch(dtype, like.shape, nearest_order(like));
}

inline std::int64_t pixels_of(const Operand& image) {
  return count_of(part_of(image.shape, 2, image.rank()));
}

inline Ref permuted(const Ref& ref, const Dims& order) {
  return ref ? ref.with(permuted(ref.shape, order), permuted(ref.strides, order)) : ref;
}

/// The same elements in row-major order under another shape, if strides can show them so.
inline std::optional<Ref> viewed_as(const Ref& ref, const Dims& shape) {
  if (!ref) return ref;
  const std::optional<Dims> strides = reshaped_strides(ref.shape, ref.strides, shape);
  return strides ? std::optional{ref.with(shape, *strides)} : std::nullopt;
}

/// A row-major copy under another shape.
inline Ref staged_as(RecipeBase& recipe, const Ref& source, const Dims& shape) {
  const Ref staged = recipe.stage(source, source.shape, row_major_order(source.rank()));
  return staged.with(shape, dense_strides(shape, row_major_order(shape.size())));
}

inline Ref viewed_or_staged_as(RecipeBase& recipe, const Ref& source, const Dims& shape) {
  const std::optional<Ref> view = viewed_as(source, shape);
  return view ? *view : staged_as(recipe, source, shape);
}

/// The epilogue of a filter gradient, whose residual is dw if it accumulates.
inline Epilogue epilogue_for(const FilterGradientProblem& problem) {
  return {.alpha = problem.alpha};
}

/// Applies that to `sums`, which have the shape of `dw`.
inline void add_filter_epilogue(Recipe<FilterGradientProblem>& recipe,
                                const FilterGradientProblem& problem, const Ref& sums,
                                const Ref& dw) {
  recipe.epilogue({.x = sums, .residual = problem.accumulate ? dw : Ref{}, .out = dw},
                  epilogue_for(problem));
}

}  // namespace gemmet::detail
