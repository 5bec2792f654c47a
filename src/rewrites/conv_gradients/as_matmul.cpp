#include "rewrites/conv_gradients/as_matmul.hpp"

#include "families/matmul.hpp"
#include "families/pointwise_gradient.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/steps.hpp"

namespace gemmet::detail {
namespace {

/// The dimensions of a filter after its first, in the order in which `like` has them in memory.
Dims window_order(const Operand& like, const Operand& filter) {
  const int rank = filter.rank();
  return order_of(part_of(filter.shape, 1, rank), part_of(like.strides, 1, rank));
}

/// A filter with its last dimensions in `order`.
Ref ordered_filter(const Ref& w, const Dims& order) {
  Dims all{0};
  for (const std::int64_t dim : order) all.push_back(dim + 1);
  return permuted(w, all);
}

/// An image as `[N, windows..., channels and taps in order...]`.
template <class P>
Ref windows_of(const Ref& image, const P& problem, const Operand& pixels, const Operand& filter,
               const Dims& order) {
  if (!image) return image;
  const int rank = image.rank();
  Dims pixel_strides{image.stride(0)};
  Dims tap_strides{image.stride(1)};
  for (int dim = 2; dim < rank; ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    pixel_strides.push_back(pixels.size(dim) > 1 ? image.stride(dim) * axis.stride : 0);
    tap_strides.push_back(image.stride(dim) * axis.dilation);
  }
  return image.with(
      joined(without(pixels.shape, 1), permuted(part_of(filter.shape, 1, rank), order)),
      joined(pixel_strides, permuted(tap_strides, order)));
}

template <class P>
MatmulProblem gemm_for(const P& problem, const Epilogue& epilogue) {
  MatmulProblem gemm;
  gemm.epilogue = epilogue;
  gemm.precision = problem.precision;
  gemm.deterministic = problem.deterministic;
  return gemm;
}

Ref with_channels_last(const Ref& image) {
  return permuted(image, channels_last_order(image.rank()));
}

/// One GEMM an image, and a sum of those. Channels-first images then need no transposing copy.
bool add_products_by_image(Recipe<FilterGradientProblem>& recipe,
                           const FilterGradientProblem& problem, const Ref& windows,
                           const Ref& dw) {
  const std::int64_t images = problem.x.size(0);
  const std::int64_t pixels = pixels_of(problem.dout);
  const std::int64_t filters = dw.size(0);
  const std::int64_t k = count_of(dw.shape) / filters;
  const DType accumulator = accumulator_of(dw.dtype);
  const std::optional<Ref> rows = viewed_as(recipe.operands().dout, {images, filters, pixels});
  const std::optional<Ref> columns = viewed_as(windows, {images, pixels, k});
  if (!rows || !columns ||
      filters * k * bytes_of(accumulator) > pixels * (filters + k) * bytes_of(problem.x.dtype)) {
    return false;
  }
  const Ref products = recipe.scratch(accumulator, {images, filters, k}, {0, 1, 2});
  recipe.part(gemm_for(problem, {}), {.a = *rows, .b = *columns, .out = products});
  PointwiseGradientProblem sum;
  sum.accumulate = problem.accumulate;
  const Dims shape = joined({images}, dw.shape);
  recipe.part(sum,
              {.dout = products.with(shape, dense_strides(shape, row_major_order(shape.size()))),
               .dx = dw.with(joined({1}, dw.shape), joined({0}, dw.strides))});
  return true;
}

}  // namespace

bool windows_tile_out(const ConvTransposeProblem& problem) {
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    const WindowAxis axis = problem.axis(dim);
    const std::int64_t windows = problem.x.size(dim);
    if (axis.before != 0 || axis.dilation != 1 || (windows > 1 && axis.stride != axis.taps) ||
        problem.out.size(dim) != axis.span(windows)) {
      return false;
    }
  }
  return problem.groups == 1;
}

Offer transpose_as_matmul(const ConvTransposeProblem& problem, const Planner& planner) {
  if (!windows_tile_out(problem)) return refusal("the windows do not tile out, or are in groups");
  Recipe recipe{problem, planner};
  const Refs<ConvTransposeProblem> given = recipe.operands();
  const Dims order = window_order(problem.out, problem.w);
  const auto windows = [&](const Ref& image) {
    return windows_of(image, problem, problem.x, problem.w, order);
  };
  const std::int64_t images = problem.x.size(0);
  const std::int64_t pixels = pixels_of(problem.x);
  const std::int64_t channels = problem.x.size(1);
  const std::int64_t columns = count_of(problem.w.shape) / channels;
  const Ref a =
      viewed_or_staged_as(recipe, with_channels_last(given.x), {images, pixels, channels});
  const Ref w = viewed_or_staged_as(recipe, ordered_filter(given.w, order), {channels, columns});
  const Ref b = w.with({images, channels, columns}, joined({0}, w.strides));

  const Dims shape{images, pixels, columns};
  const auto bias = viewed_as(windows(given.bias), shape);
  const auto residual = viewed_as(windows(given.residual), shape);
  const auto out = viewed_as(windows(given.out), shape);
  if (bias && residual && out) {
    recipe.part(gemm_for(problem, problem.epilogue), {a, b, *bias, *residual, *out});
  } else {
    const DType dtype = problem.out.dtype;
    const Ref target = windows(given.out);
    const Ref sums = recipe.scratch(has_epilogue(problem) ? accumulator_of(dtype) : dtype,
                                    target.shape, row_major_order(target.rank()));
    recipe.part(gemm_for(problem, {}),
                {.a = a, .b = b, .out = sums.with(shape, dense_strides(shape, {0, 1, 2}))});
    recipe.epilogue({sums, windows(given.bias), windows(given.residual), target}, problem.epilogue);
  }
  return or_tiled(recipe.finish("as_matmul"), problem, planner);
}

bool has_disjoint_windows(const FilterGradientProblem& problem) {
  return problem.groups == 1 && has_disjoint_windows(forward_of(problem));
}

Offer filter_gradient_as_matmul(const FilterGradientProblem& problem, const Planner& planner) {
  if (!has_disjoint_windows(problem)) return refusal("the windows overlap, or are in groups");
  Recipe recipe{problem, planner};
  const Refs<FilterGradientProblem> given = recipe.operands();
  const Dims order = window_order(problem.x, problem.dw);
  const Ref windows = windows_of(given.x, problem, problem.dout, problem.dw, order);
  const Ref dw = ordered_filter(given.dw, order);
  const std::int64_t filters = dw.size(0);
  const std::int64_t k = count_of(dw.shape) / filters;
  const std::int64_t pixels = count_of(problem.dout.shape) / filters;
  const Ref dout = with_channels_last(given.dout);
  const bool is_in_place = viewed_as(dout, {pixels, filters}) && viewed_as(windows, {pixels, k});
  if (is_in_place || !add_products_by_image(recipe, problem, windows, dw)) {
    const Ref a = permuted(viewed_or_staged_as(recipe, dout, {pixels, filters}), {1, 0});
    const Ref b = viewed_or_staged_as(recipe, windows, {pixels, k});
    if (const std::optional<Ref> out = viewed_as(dw, {filters, k})) {
      recipe.part(gemm_for(problem, epilogue_for(problem)),
                  {.a = a, .b = b, .residual = problem.accumulate ? *out : Ref{}, .out = *out});
    } else {
      const Ref sums =
          recipe.scratch(accumulator_of(dw.dtype), dw.shape, row_major_order(dw.rank()));
      recipe.part(gemm_for(problem, {}), {.a = a, .b = b, .out = sums.with({filters, k}, {k, 1})});
      add_filter_epilogue(recipe, problem, sums, dw);
    }
  }
  return or_tiled(recipe.finish("as_matmul"), problem, planner);
}

}  // namespace gemmet::detail
