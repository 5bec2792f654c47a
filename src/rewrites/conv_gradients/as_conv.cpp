#include "rewrites/conv_gradients/as_conv.hpp"

#include <numeric>

#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/steps.hpp"

namespace gemmet::detail {
namespace {

/// The pixels of out with one remainder along one axis, and the taps that reach them.
struct Phase {
  std::int64_t remainder;
  std::int64_t pixels;
  /// They are taken from the last, backwards.
  std::int64_t last_tap;
  std::int64_t taps;
  std::int64_t tap_step;
  /// The pixels of x that it reads, and its convolution of those.
  std::int64_t first_input;
  std::int64_t inputs;
  WindowAxis axis;
};

/// Those that some tap reaches from some pixel of x.
std::vector<Phase> phases_along(const ConvTransposeProblem& problem, int dim) {
  const WindowAxis axis = problem.axis(dim);
  const std::int64_t stride = axis.stride;
  const std::int64_t common = std::gcd(stride, axis.dilation);
  const std::int64_t tap_step = stride / common;
  std::vector<Phase> phases;
  for (std::int64_t first_tap = 0; first_tap < std::min(tap_step, axis.taps); ++first_tap) {
    const std::int64_t taps = divide_up(axis.taps - first_tap, tap_step);
    const std::int64_t last_tap = first_tap + ((taps - 1) * tap_step);
    // Where the last tap takes x's first pixel.
    const std::int64_t reach = (last_tap * axis.dilation) - axis.before;
    const std::int64_t remainder = ((reach % stride) + stride) % stride;
    if (remainder >= problem.out.size(dim)) continue;
    const std::int64_t pixels = divide_up(problem.out.size(dim) - remainder, stride);
    WindowAxis own{.dilation = axis.dilation / common, .taps = taps};
    const std::int64_t start = (remainder - reach) / stride;
    const std::int64_t end = start + own.span(pixels);
    const std::int64_t first_input = std::max<std::int64_t>(start, 0);
    const std::int64_t last_input = std::min(end, problem.x.size(dim));
    if (first_input >= last_input) continue;
    own.before = first_input - start;
    own.after = end - last_input;
    own.taps = 1;
    phases.push_back({remainder, pixels, last_tap, taps, taps > 1 ? tap_step : 1, first_input,
                      last_input - first_input, own});
  }
  return phases;
}

/// `[C, K / groups, ...]` as `[K, C / groups, ...]`. A copy has the layout of `order`.
Ref transposed_filter(RecipeBase& recipe, const Ref& w, std::int64_t groups, const Dims& order,
                      bool copies) {
  const int rank = w.rank();
  const std::int64_t channels = w.size(0) / groups;
  const Dims taps = part_of(w.shape, 2, rank);
  const Dims shape = joined({groups * w.size(1), channels}, taps);
  const Ref by_groups = w.with(
      joined({groups, w.size(1), channels}, taps),
      joined({channels * w.stride(0), w.stride(1), w.stride(0)}, part_of(w.strides, 2, rank)));
  if (const std::optional<Ref> view = viewed_as(by_groups, shape); view && !copies) return *view;
  const Ref staged = recipe.scratch(w.dtype, shape, order, w.place.operand);
  recipe.copy(by_groups,
              staged.with(by_groups.shape, joined({w.size(1) * staged.stride(0)}, staged.strides)));
  return staged;
}

Refs<ConvProblem> outputs_at(Refs<ConvProblem> operands, int dim, std::int64_t first,
                             std::int64_t count, std::int64_t step) {
  for (Ref* ref : {&operands.bias, &operands.residual, &operands.out}) {
    *ref = ref->slice(dim, first, count, step);
  }
  return operands;
}

/// Gives the epilogue alone to the pixels that no phase has. Returns false if that takes too many
/// passes.
bool add_unreached(Recipe<ConvTransposeProblem>& recipe, const ConvTransposeProblem& problem,
                   std::span<const std::vector<Phase>> phases) {
  constexpr std::int64_t most_passes = 1 << 16;
  const auto add_pass = [&](const Refs<ConvProblem>& at) {
    if (!has_epilogue(problem)) return recipe.zero(at.out);
    recipe.epilogue({.bias = at.bias, .residual = at.residual, .out = at.out}, problem.epilogue);
  };
  // The residual may be out itself.
  const bool reads_out = problem.residual || problem.epilogue.beta != ScalarUse::none;
  std::vector reached{recipe.operands()};
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    const std::int64_t stride = problem.window.at(dim).stride;
    const std::int64_t size = problem.out.size(dim);
    const std::vector<Phase>& own = phases[dim - 2];
    if (!reads_out) {
      if (std::ssize(own) == std::min(stride, size)) continue;
      add_pass(recipe.operands());
      return true;
    }
    if (std::min(stride, size) > most_passes / std::max<std::int64_t>(std::ssize(reached), 1)) {
      return false;
    }
    std::vector<Refs<ConvProblem>> next;
    for (const Refs<ConvProblem>& outer : reached) {
      for (std::int64_t first = 0; first < std::min(stride, size); ++first) {
        const auto inner = outputs_at(outer, dim, first, divide_up(size - first, stride), stride);
        if (std::ranges::count(own, first, &Phase::remainder) == 0) {
          add_pass(inner);
        } else {
          next.push_back(inner);
        }
      }
    }
    reached = std::move(next);
  }
  return true;
}

Offer by_phases(const ConvTransposeProblem& problem, const Planner& planner, bool copies_filters) {
  const int rank = problem.out.rank();
  std::vector<std::vector<Phase>> phases;
  Dims counts;
  for (int dim = 2; dim < rank; ++dim) {
    counts.push_back(std::ssize(phases.emplace_back(phases_along(problem, dim))));
  }
  Recipe recipe{problem, planner};
  if (!add_unreached(recipe, problem, phases)) return refusal("the stride makes too many phases");

  const Dims order = nearest_order(problem.x.size(1) > 1 ? problem.x : problem.out);
  std::vector<std::pair<ConvProblem, Refs<ConvProblem>>> parts;
  for (std::int64_t number = 0; number < count_of(counts); ++number) {
    const Dims index = index_at(number, counts);
    auto& [part, operands] =
        parts.emplace_back(with_geometry_of<ConvProblem>(problem), recipe.operands());
    part.epilogue = problem.epilogue;
    for (int dim = 2; dim < rank; ++dim) {
      const Phase& phase = phases[dim - 2][index[dim - 2]];
      operands =
          outputs_at(operands, dim, phase.remainder, phase.pixels, problem.window.at(dim).stride);
      operands.x = operands.x.slice(dim, phase.first_input, phase.inputs);
      operands.w = operands.w.slice(dim, phase.last_tap, phase.taps, -phase.tap_step);
      part.window.at(dim) = phase.axis;
    }
    operands.w = transposed_filter(recipe, operands.w, problem.groups, order, copies_filters);
  }
  // The copies come first, so that on a GPU they overlap.
  for (const auto& [part, operands] : parts) recipe.part(part, operands);
  return recipe.finish("as_conv");
}

}  // namespace

Offer transpose_as_conv(const ConvTransposeProblem& problem, const Planner& planner) {
  return by_phases(problem, planner, false);
}

Offer transpose_as_dense_conv(const ConvTransposeProblem& problem, const Planner& planner) {
  Offer dense = by_phases(problem, planner, true);
  return dense.wanted_bytes == 0 ? dense : by_phases(problem, planner, false);
}

Offer filter_gradient_as_conv(const FilterGradientProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  Refs<FilterGradientProblem> given = recipe.operands();
  const int rank = given.x.rank();
  auto part = with_geometry_of<ConvProblem>(problem);
  part.epilogue = epilogue_for(problem);
  for (int dim = 2; dim < rank; ++dim) {
    WindowAxis& axis = part.window.at(dim);
    // Pixels past the last window would give taps that the filter lacks.
    const std::int64_t end = problem.axis(dim).span(given.dout.size(dim)) - axis.before;
    if (end <= 0) {
      if (!problem.accumulate) recipe.zero(given.dw);
      return recipe.finish("as_conv");
    }
    given.x = given.x.slice(dim, 0, std::min(end, given.x.size(dim)));
    axis.after = end - given.x.size(dim);
    std::swap(axis.stride, axis.dilation);
  }
  Dims exchanged = row_major_order(rank);
  std::swap(exchanged[0], exchanged[1]);
  const Ref& x = given.x;
  const std::int64_t channels = given.dw.size(1);
  const Dims pixels = part_of(x.shape, 2, rank);
  const Ref by_groups = x.with(
      joined({channels, problem.groups, x.size(0)}, pixels),
      joined({x.stride(1), channels * x.stride(1), x.stride(0)}, part_of(x.strides, 2, rank)));
  const Ref dw = permuted(given.dw, exchanged);
  recipe.part(part, {.x = viewed_or_staged_as(
                         recipe, by_groups, joined({channels, problem.groups * x.size(0)}, pixels)),
                     .w = permuted(given.dout, exchanged),
                     .residual = problem.accumulate ? dw : Ref{},
                     .out = dw});
  return or_tiled(recipe.finish("as_conv"), problem, planner);
}

}  // namespace gemmet::detail
