#include "rewrites/conv_as_matmul.hpp"

#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail {
namespace {

/// An image as [N, groups, pixels, channels of a group], if its pixels are evenly spaced.
std::optional<Ref> as_matrices(const Ref& image, std::int64_t groups) {
  if (!image) return image;
  const Dims spatial = part_of(image.shape, 2, image.rank());
  const std::int64_t pixels = count_of(spatial);
  const auto spacing = reshaped_strides(spatial, part_of(image.strides, 2, image.rank()), {pixels});
  if (!spacing) return std::nullopt;
  const std::int64_t channels = image.size(1) / groups;
  return image.with({image.size(0), groups, pixels, channels},
                    {image.stride(0), channels * image.stride(1), (*spacing)[0], image.stride(1)});
}

/// x as [N, groups, pixels, k] and w as [N, groups, k, filters of a group].
struct Factors {
  Ref windows;
  Ref filters;
};

Factors pointwise_factors(Recipe<ConvProblem>& recipe, const ConvProblem& problem) {
  const Refs<ConvProblem> given = recipe.operands();
  const std::int64_t groups = problem.groups;
  const int rank = problem.out.rank();
  Ref image = given.x;
  for (int dim = 2; dim < rank; ++dim) {
    image = image.slice(dim, 0, problem.out.shape[dim], problem.window.at(dim).stride);
  }
  const bool is_channels_last = image.stride(1) == 1;
  if (!as_matrices(image, groups) || (image.shape != given.x.shape && !is_channels_last)) {
    image = recipe.stage(image, image.shape,
                         is_channels_last ? channels_last_order(rank) : row_major_order(rank));
  }
  const Ref& w = given.w;
  const std::int64_t filters = w.size(0) / groups;
  return {as_matrices(image, groups).value_or(Ref{}),
          w.with({image.size(0), groups, w.size(1), filters},
                 {0, filters * w.stride(0), w.stride(1), w.stride(0)})};
}

/// `source` under another shape, or else a row-major copy of it.
Ref reshaped(RecipeBase& recipe, const Ref& source, const Dims& shape) {
  if (const auto strides = reshaped_strides(source.shape, source.strides, shape)) {
    return source.with(shape, *strides);
  }
  return recipe.stage(source, source.shape, row_major_order(source.rank()))
      .with(shape, dense_strides(shape, row_major_order(shape.size())));
}

/// For one group. k follows w's order in memory, so that w is seldom copied.
Factors patch_factors(Recipe<ConvProblem>& recipe, const ConvProblem& problem) {
  const Ref x = recipe.operands().x;
  const Ref w = recipe.operands().w;
  const int rank = x.rank();
  Dims pixel_strides{x.stride(0)};
  Dims tap_strides{x.stride(1)};
  for (int dim = 2; dim < rank; ++dim) {
    pixel_strides.push_back(x.stride(dim) * problem.window.at(dim).stride);
    tap_strides.push_back(x.stride(dim) * problem.window.at(dim).dilation);
  }
  const Dims filter_strides = part_of(w.strides, 1, rank);
  const Dims order = order_of(part_of(w.shape, 1, rank), filter_strides);
  const Dims taps = permuted(part_of(w.shape, 1, rank), order);
  const Ref windows = x.with(joined(without(problem.out.shape, 1), taps),
                             joined(pixel_strides, permuted(tap_strides, order)));
  const Ref filters =
      w.with(joined({w.size(0)}, taps), joined({w.stride(0)}, permuted(filter_strides, order)));

  const std::int64_t k = count_of(taps);
  const std::int64_t pixels = count_of(part_of(problem.out.shape, 2, rank));
  const Ref rows = reshaped(recipe, filters, {w.size(0), k});
  return {reshaped(recipe, windows, {x.size(0), 1, pixels, k}),
          rows.with({x.size(0), 1, k, w.size(0)}, {0, 0, rows.stride(1), rows.stride(0)})};
}

}  // namespace

bool is_pointwise(const ConvProblem& problem) {
  const Operand& filter = problem.w;
  return count_of(part_of(filter.shape, 2, filter.rank())) == 1 && !problem.window.has_padding();
}

bool has_disjoint_windows(const ConvProblem& problem) {
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    const WindowAxis axis = problem.axis(dim);
    if (problem.out.size(dim) > 1 && axis.stride < axis.span()) return false;
  }
  return !problem.window.has_padding();
}

Offer conv_as_matmul(const ConvProblem& problem, const Planner& planner) {
  if (!has_disjoint_windows(problem)) return refusal("the windows overlap, or there is padding");
  if (problem.groups > 1 && !is_pointwise(problem)) return refusal("the patches are in groups");
  Recipe recipe{problem, planner};
  const Refs<ConvProblem> given = recipe.operands();
  const auto bias = as_matrices(given.bias, problem.groups);
  const auto residual = as_matrices(given.residual, problem.groups);
  const auto out = as_matrices(given.out, problem.groups);
  if (!bias || !residual || !out) return refusal("out's pixels are not evenly spaced");

  const auto [windows, filters] =
      is_pointwise(problem) ? pointwise_factors(recipe, problem) : patch_factors(recipe, problem);
  MatmulProblem gemm;
  gemm.epilogue = problem.epilogue;
  gemm.precision = problem.precision;
  gemm.deterministic = problem.deterministic;
  recipe.part(gemm,
              {.a = windows, .b = filters, .bias = *bias, .residual = *residual, .out = *out});
  return or_tiled(recipe.finish("as_matmul"), problem, planner);
}

}  // namespace gemmet::detail
