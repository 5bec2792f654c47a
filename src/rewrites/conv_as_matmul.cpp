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

}  // namespace

bool is_pointwise(const ConvProblem& problem) {
  const Operand& filter = problem.w;
  return count_of(part_of(filter.shape, 2, filter.rank())) == 1 && !problem.window.has_padding();
}

Offer conv_as_matmul(const ConvProblem& problem, const Planner& planner) {
  if (!is_pointwise(problem)) return refusal("the filter is not a single point");
  Recipe recipe{problem, planner};
  const Refs<ConvProblem> given = recipe.operands();
  const std::int64_t groups = problem.groups;
  const int rank = problem.out.rank();

  Ref image = given.x;
  for (int dim = 2; dim < rank; ++dim) {
    image = image.slice(dim, 0, problem.out.shape[dim], problem.window.at(dim).stride);
  }
  auto pixels = as_matrices(image, groups);
  const bool is_strided = image.shape != given.x.shape && image.stride(1) != 1;
  if (!pixels || is_strided) {
    const bool is_channels_last = image.stride(1) == 1;
    pixels = as_matrices(
        recipe.stage(image, image.shape,
                     is_channels_last ? channels_last_order(rank) : row_major_order(rank)),
        groups);
  }
  const auto bias = as_matrices(given.bias, groups);
  const auto residual = as_matrices(given.residual, groups);
  const auto out = as_matrices(given.out, groups);
  if (!pixels || !bias || !residual || !out) return refusal("out's pixels are not evenly spaced");

  const Ref& w = given.w;
  const std::int64_t filters = w.size(0) / groups;
  MatmulProblem gemm;
  gemm.epilogue = problem.epilogue;
  gemm.precision = problem.precision;
  gemm.deterministic = problem.deterministic;
  recipe.part(gemm, {.a = *pixels,
                     .b = w.with({image.size(0), groups, w.size(1), filters},
                                 {0, filters * w.stride(0), w.stride(1), w.stride(0)}),
                     .bias = *bias,
                     .residual = *residual,
                     .out = *out});
  return or_tiled(recipe.finish("as_matmul"), problem, planner);
}

}  // namespace gemmet::detail
