#include "backends/cuda/pool/resampling.hpp"

#include "backends/common/resampling_problems.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/pool/candidates.hpp"
#include "backends/cuda/pool/layouts.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::ResamplingParams;

struct Launch {
  kernels::Launcher<ResamplingParams> launcher = nullptr;
  ResamplingParams params{};
};

Launch by_elements(const ResamplingProblem& problem) {
  ResamplingParams params;
  params.work = problem.work;
  params.lanes.count = Divisor{problem.work.channels};
  params.lanes.are_innermost = order_of(problem.target.shape, problem.target.strides)[-1] == 1;
  params.lanes.threads = count_of(problem.target.shape);
  for (int i = 0; i < 3; ++i) params.blocks[i] = Divisor{problem.work.axes[i].targets};
  return {kernels::resampling_element_launcher(problem.target.dtype), params};
}

bool has_small_positions(const ResamplingAxis<std::int64_t>& axis) {
  return std::max({axis.position(axis.targets), axis.sources * axis.pitch, axis.reach,
                   axis.counted_end}) < most_in_an_image;
}

ResamplingAxis<int> narrowed(const ResamplingAxis<std::int64_t>& axis) {
  const auto small = [](std::int64_t number) { return static_cast<int>(number); };
  return {small(axis.sources),     small(axis.targets),  small(axis.step),
          small(axis.offset),      small(axis.pitch),    small(axis.reach),
          small(axis.taps),        small(axis.dilation), small(axis.counted_begin),
          small(axis.counted_end), axis.is_backward};
}

/// The shift at which each pair of targets takes all from two neighbouring sources, if there is
/// one.
std::optional<int> cell_shift(const ResamplingAxis<std::int64_t>& axis) {
  // Past the edge, the pattern repeats within a pitch.
  const std::int64_t targets = std::min(axis.targets, 2 * (axis.pitch + axis.reach + 2));
  if (targets > 1 << 16) return std::nullopt;
  for (const int shift : {0, 1}) {
    std::int64_t most = 0;
    for (std::int64_t first = -shift; first < targets; first += 2) {
      most = std::max(most, axis.range(std::min(first + 1, axis.targets - 1)).end -
                                axis.range(std::max<std::int64_t>(first, 0)).begin);
    }
    if (most <= 2) return shift;
  }
  return std::nullopt;
}

/// Images of one channel as the channels of one image, so that they fill a thread's lanes.
ResamplingProblem with_full_lanes(const ResamplingProblem& problem) {
  if (problem.work.channels > 1) return problem;
  ResamplingProblem swapped = problem;
  std::swap(swapped.work.images, swapped.work.channels);
  std::swap(swapped.work.image_strides, swapped.work.channel_strides);
  for (Operand* const operand : {&swapped.source, &swapped.marks, &swapped.target}) {
    if (!*operand) continue;
    std::swap(operand->shape[0], operand->shape[1]);
    std::swap(operand->strides[0], operand->strides[1]);
    if (!image_fits(*operand)) return problem;
  }
  return swapped;
}

template <bool HasCells>
Launch by_blocks(const ResamplingProblem& given) {
  const ResamplingProblem problem = with_full_lanes(given);
  const auto& [work, source, marks, target] = problem;
  if (work.weights == Weights::search || !problem.has_short_sums() ||
      !std::ranges::all_of(work.axes, has_small_positions) ||
      !std::ranges::all_of(work.axes, [](const auto& axis) { return axis.dilation == 1; }) ||
      !image_fits(source) || !image_fits(marks) || !image_fits(target)) {
    return {};
  }
  const LaneLayout layout = lane_layout({&target, &source, &marks}, {});
  ResamplingParams params;
  if constexpr (HasCells) {
    const std::optional<int> down = cell_shift(work.axes[1]);
    const std::optional<int> across = cell_shift(work.axes[2]);
    const auto& depth = work.axes[0];
    if (!down || !across || depth.sources * depth.targets * depth.taps > 1 ||
        work.weights == Weights::index) {
      return {};
    }
    params.shifts[1] = *down;
    params.shifts[2] = *across;
  }
  params.work = work;
  params.lanes = layout.groups;
  params.lanes.threads = layout.images * layout.groups.count.value;
  std::int64_t mark_step = work.has_marks() ? 1 : 0;
  for (int i = 2; i >= 0; --i) {
    const auto& axis = work.axes[i];
    params.mark_steps[i] = static_cast<int>(mark_step);
    mark_step *= work.weights == Weights::tap ? axis.taps : axis.targets;
    params.blocks[i] =
        Divisor{divide_up<std::int64_t>(axis.targets + params.shifts[i], i == 0 ? 1 : 2)};
    params.lanes.threads *= params.blocks[i].value;
    params.axes[i] = narrowed(axis);
    params.pitches[i] = Divisor{axis.pitch};
    params.unit_weights[i] = 1 / static_cast<float>(axis.unit());
  }
  if (params.lanes.threads > int32_limit - kernels::block_threads) return {};
  params.has_aligned_pairs =
      work.strides[2].target == 1 && target.alignment >= 2 * bytes_of(target.dtype) &&
      (params.shifts[2] | work.axes[2].targets | work.image_strides.target |
       work.channel_strides.target | work.strides[0].target | work.strides[1].target) %
              2 ==
          0;
  return {kernels::resampling_block_launcher(target.dtype, layout.is_vectorised, work.has_marks(),
                                             HasCells),
          params};
}

template <class P, Launch (*Prepare)(const ResamplingProblem&)>
Offer resample(const P& problem, const Planner& planner) {
  const auto [launcher, params] = Prepare(resampling_of(problem));
  if (launcher == nullptr) {
    return refusal("it does not take this dtype, window or size");
  }
  return offer_kernel<P>(
      Prepare == by_elements ? "elements" : (Prepare == by_blocks<true> ? "cells" : "blocks"),
      launcher, params,
      [](ResamplingParams& bound, const ArgumentsFor<P>& arguments) {
        bind_resampling(bound.work, arguments.data);
      },
      planner);
}

bool outgrows_a_launch(const PoolBackwardProblem& problem, const DeviceTraits& /*device*/) {
  return count_of(problem.dout.shape) >= 1 << 18;
}

/// One operand with planes would cost the kernels all their vectors.
Offer stage_dout(const PoolBackwardProblem& problem, const Planner& planner) {
  const auto has_vectors = [](const Operand& image) {
    return channel_piece(image) == vector_bytes;
  };
  if (!has_vectors(problem.dx) || problem.dout.stride(1) == 1 || problem.indices || problem.x) {
    return refusal("dout is not alone in lacking vectors of channels");
  }
  Recipe recipe{problem, planner};
  Refs<PoolBackwardProblem> operands = recipe.operands();
  operands.dout =
      recipe.stage(operands.dout, problem.dout.shape, channels_last_order(problem.dout.rank()));
  recipe.part(problem, operands);
  return recipe.finish("channels_last");
}

template <class P>
void add_resize(CandidateTable& table) {
  table.add<P>({{"cells", always, resample<P, by_blocks<true>>},
                {"blocks", always, resample<P, by_blocks<false>>},
                {"elements", always, resample<P, by_elements>}});
}

}  // namespace

void add_resampling_candidates(CandidateTable& table) {
  using P = PoolBackwardProblem;
  table.add<P>({{"pool_again", always, pool_again},
                {"halving", always, halving_gradient},
                {"unit_stride", always, unit_stride_gradient},
                {"channels_last", outgrows_a_launch, stage_dout},
                {"cells", always, resample<P, by_blocks<true>>},
                {"blocks", always, resample<P, by_blocks<false>>},
                {"elements", always, resample<P, by_elements>}});
  add_resize<ResizeProblem>(table);
  add_resize<ResizeBackwardProblem>(table);
}

}  // namespace gemmet::detail::cuda
