#include "backends/common/resampling_problems.hpp"

#include <numeric>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {
namespace {

using Axis = ResamplingAxis<std::int64_t>;

/// `axis_along(dim)` need not fill in the sizes. Axes of one pixel go first, so that the width is
/// worth walking along.
template <class AxisAlong>
ResamplingProblem resampling_by(Weights weights, const Operand& source, const Operand& marks,
                                const Operand& target, const AxisAlong& axis_along) {
  const auto strides_along = [&](int dim) {
    return ResamplingStrides{source.stride(dim), marks.stride(dim), target.stride(dim)};
  };
  Resampling work;
  work.weights = weights;
  work.mark_bytes = static_cast<int>(bytes_of(marks.dtype));
  work.images = target.size(0);
  work.channels = target.size(1);
  work.image_strides = strides_along(0);
  work.channel_strides = strides_along(1);
  int place = max_spatial_rank;
  for (int dim = target.rank() - 1; dim >= 2; --dim) {
    Axis axis = axis_along(dim);
    axis.sources = source.size(dim);
    axis.targets = target.size(dim);
    if (axis.sources == 1 && axis.targets == 1 && axis.taps == 1) continue;
    work.axes[--place] = axis;
    work.strides[place] = strides_along(dim);
  }
  return {work, source, marks, target};
}

/// Place o of out lies at (o * scale + shift) / unit in x.
Axis resize_axis(std::int64_t x, std::int64_t out, const ResizeOptions& options, bool is_backward) {
  const bool is_linear = options.mode == ResizeMode::linear;
  const bool aligns = options.align_corners && x > 1;
  std::int64_t scale = aligns ? x - 1 : 2 * x;
  std::int64_t shift = aligns || !is_linear ? 0 : x - out;
  std::int64_t unit = aligns ? std::max<std::int64_t>(out - 1, 1) : 2 * out;
  const std::int64_t common = std::gcd(std::gcd(scale, shift), unit);
  scale /= common;
  shift /= common;
  unit /= common;
  // A pixel of x takes part from `before` ahead of its own position to `after` past it.
  const std::int64_t after = unit - 1;
  const std::int64_t before = is_linear ? after : 0;
  return {.step = is_backward ? unit : scale,
          .offset = is_backward ? after - shift : shift + before,
          .pitch = is_backward ? scale : unit,
          .reach = before + after,
          .is_backward = is_backward};
}

Weights weights_of(const ResizeOptions& options) {
  return options.mode == ResizeMode::linear ? Weights::linear : Weights::ones;
}

std::int64_t pixels_of(const Operand& image) {
  return count_of(part_of(image.shape, 2, image.rank()));
}

}  // namespace

bool ResamplingProblem::has_short_sums() const {
  constexpr double most_addends = 1024;
  double addends = 1;
  for (const Axis& axis : work.axes) {
    addends *= static_cast<double>(std::min((axis.reach / axis.pitch) + 1, axis.sources));
  }
  return addends <= most_addends;
}

ResamplingProblem resampling_of(const PoolBackwardProblem& problem) {
  const auto axis_along = [&](int dim) {
    const WindowAxis& window = problem.window.at(dim);
    return Axis{.offset = window.before,
                .pitch = window.stride,
                .reach = window.span() - 1,
                .taps = window.taps,
                .dilation = window.dilation,
                .counted_begin = problem.counts_padding ? 0 : window.before,
                .counted_end = window.before + problem.dx.size(dim) +
                               (problem.counts_padding ? window.after : 0)};
  };
  const auto by = [&](Weights weights, const Operand& marks, std::int64_t mark_count) {
    ResamplingProblem result = resampling_by(weights, problem.dout, marks, problem.dx, axis_along);
    result.work.mark_count = mark_count;
    return result;
  };
  if (problem.taps) return by(Weights::tap, problem.taps, tap_count(problem.window));
  if (problem.indices) return by(Weights::index, problem.indices, pixels_of(problem.dx));
  return by(problem.x ? Weights::search : Weights::average, problem.x, 0);
}

ResamplingProblem resampling_of(const ResizeProblem& problem) {
  ResamplingProblem result =
      resampling_by(weights_of(problem.options), problem.x, {}, problem.out, [&](int dim) {
        return resize_axis(problem.x.size(dim), problem.out.size(dim), problem.options, false);
      });
  result.work.is_forward = true;
  return result;
}

ResamplingProblem resampling_of(const ResizeBackwardProblem& problem) {
  return resampling_by(weights_of(problem.options), problem.dout, {}, problem.dx, [&](int dim) {
    return resize_axis(problem.dx.size(dim), problem.dout.size(dim), problem.options, true);
  });
}

Offer pool_again(const PoolBackwardProblem& problem, const Planner& planner) {
  if (!problem.x) return refusal("it has no maxima to find");
  Recipe recipe{problem, planner};
  Refs<PoolBackwardProblem> given = recipe.operands();
  const int rank = problem.x.rank();
  const Dims order = problem.x.stride(1) == 1 ? channels_last_order(rank) : row_major_order(rank);
  const auto scratch = [&](DType dtype) { return recipe.scratch(dtype, given.dout.shape, order); };
  if (tap_count(problem.window) <= most_marked_taps) {
    given.taps = scratch(DType::u8);
  } else {
    given.indices = scratch(pixels_of(problem.x) > int32_limit ? DType::i64 : DType::i32);
  }
  PoolProblem forward;
  forward.is_max = true;
  forward.window = problem.window;
  recipe.part(forward,
              {std::exchange(given.x, {}), scratch(problem.dx.dtype), given.indices, given.taps});
  recipe.part(problem, given);
  return recipe.finish("pool_again");
}

}  // namespace gemmet::detail
