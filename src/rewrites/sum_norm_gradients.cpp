#include "rewrites/sum_norm_gradients.hpp"

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/gradient_steps.hpp"

namespace gemmet::detail {
namespace {

using P = RowNormBackwardProblem;

/// With size 1 where it is summed.
Ref distinct(const Ref& gradient) {
  Dims shape = gradient.shape;
  for (int dim = 0; dim < gradient.rank(); ++dim) {
    if (gradient.stride(dim) == 0) shape[dim] = 1;
  }
  return gradient.with(shape, gradient.strides);
}

/// The shape that plain gradients of the parameters have.
Dims parameters_shape(const P& problem) {
  Dims shape = problem.x.shape;
  for (int dim = 0; dim < problem.outer_rank(); ++dim) {
    if (!problem.counts_groups(dim)) shape[dim] = 1;
  }
  return shape;
}

/// A gradient that is summed from scratch.
struct Summed {
  Ref Refs<P>::* gradient;
  bool accumulate;
  /// Of the scratch for all the rows.
  Dims shape;
  /// For one piece of the rows.
  Ref scratch{};
  /// The unrounded sum so far, if it is over several pieces.
  Ref total{};
};

std::vector<Summed> summed_gradients(const P& problem, bool with_parameters) {
  std::vector<Summed> all;
  if (problem.sums_dresidual()) all.push_back({&Refs<P>::dresidual, false, problem.x.shape});
  if (with_parameters && problem.dscale) {
    all.push_back({&Refs<P>::dscale, problem.accumulate, parameters_shape(problem)});
  }
  if (with_parameters && problem.dbias) {
    all.push_back({&Refs<P>::dbias, problem.accumulate, parameters_shape(problem)});
  }
  return all;
}

/// The rows are cut along `dim` into pieces of `size`, whose scratch fits half of the workspace.
struct Cut {
  explicit Cut(const P& problem) : size(problem.x.size(0)) {
    std::int64_t longest = 1;
    double bytes = 0;
    for (const Summed& one : summed_gradients(problem, true)) {
      bytes += static_cast<double>(count_of(one.shape) * bytes_of(accumulator_of(problem.x.dtype)));
      for (int outer = 0; outer < problem.outer_rank(); ++outer) {
        if (one.shape[outer] <= longest) continue;
        longest = one.shape[outer];
        dim = outer;
      }
    }
    const double share = static_cast<double>(problem.workspace_limit) / 2 / bytes;
    if (longest == 1) return;
    constexpr std::int64_t most_pieces = 1024;
    size = std::max(static_cast<std::int64_t>(std::min(share, 1.0) * static_cast<double>(longest)),
                    divide_up(longest, most_pieces));
  }

  int dim = 0;
  std::int64_t size;
};

}  // namespace

Offer sum_norm_gradients(const P& problem, const Planner& planner) {
  if (problem.is_plain()) return refusal("no gradient needs another sum");
  Recipe recipe{problem, planner};
  const Refs<P> given = recipe.operands();
  const Cut cut{problem};
  const std::int64_t whole = problem.x.size(cut.dim);
  const bool sums_parameters = cut.size < whole || !problem.has_plain_parameters();
  P plain = problem;
  plain.accumulate = problem.accumulate && !sums_parameters;
  std::vector<Summed> summed = summed_gradients(problem, sums_parameters);
  const auto unrounded = [&](const Dims& shape) {
    return recipe.scratch(accumulator_of(problem.x.dtype), shape, row_major_order(shape.size()));
  };
  for (Summed& one : summed) {
    one.shape[cut.dim] = std::min(one.shape[cut.dim], cut.size);
    one.scratch = unrounded(one.shape).repeated_to(problem.x.shape);
    if (cut.size < whole && problem.sums(given.*one.gradient, cut.dim)) {
      one.total = unrounded(distinct(given.*one.gradient).shape);
    }
  }
  for (std::int64_t begin = 0; begin < whole; begin += cut.size) {
    const std::int64_t count = std::min(cut.size, whole - begin);
    const Refs<P> piece =
        map_operands(given, [&](const Ref& ref) { return ref.slice(cut.dim, begin, count); });
    Refs<P> operands = piece;
    for (const Summed& one : summed) operands.*one.gradient = one.scratch.slice(cut.dim, 0, count);
    recipe.part(plain, operands);
    for (const Summed& one : summed) {
      add_addend_gradient(recipe, distinct(operands.*one.gradient),
                          one.total ? one.total : distinct(piece.*one.gradient),
                          one.total ? begin > 0 : one.accumulate);
    }
  }
  for (const Summed& one : summed) {
    if (one.total) {
      add_addend_gradient(recipe, one.total, distinct(given.*one.gradient), one.accumulate);
    }
  }
  return recipe.finish("sum_gradients");
}

}  // namespace gemmet::detail
