#include "backends/cuda/attention/backward/tensor_work.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cuda/attention/backward/bind.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::attention_backward;
using kernels::Divisor;

constexpr std::int64_t turns_offset = 2 * sizeof(unsigned);

bool packs_mask(const AttentionBackwardProblem& problem, const BackwardTiling& tiling) {
  return problem.mask && tiling.dq_source != DqSource::query_jobs;
}

/// As many as fit a part of the L2 cache, but enough that the last section's longest job does not
/// outlast the rest.
std::int64_t streams_per_section(const AttentionBackwardProblem& problem,
                                 const std::vector<JobKind>& kinds, double blocks,
                                 const BackwardTiling& tiling, const DeviceTraits& device) {
  double cost = 0;
  double longest = 0;
  for (const JobKind& kind : kinds) {
    cost += kind.jobs * kind.mean_steps * kind.step_cost;
    longest = std::max(longest, kind.most_steps * kind.step_cost / tiling.parts_of(kind.gradient));
  }
  const auto streams = static_cast<double>(stream_count(problem));
  const auto tiles = static_cast<double>(all_tiles(problem, dq) + all_tiles(problem, dk));
  const double stream_bytes = tiles / streams * tile_rows * 4 * kernel_size(problem);
  const double fitting = static_cast<double>(device.cache_bytes) / 3 / stream_bytes;
  return static_cast<std::int64_t>(
      std::clamp(std::max(fitting, std::ceil(blocks * longest / cost)), 1.0, streams));
}

Schedule schedule_for(const AttentionBackwardProblem& problem, const BackwardKernel& kernel,
                      const BackwardTiling& tiling, const DeviceTraits& device) {
  const std::vector<JobKind> kinds = job_kinds(problem, kernel, tiling);
  const std::int64_t streams = stream_count(problem);
  const std::int64_t key_heads = problem.k.size(1);
  Schedule schedule;
  std::int64_t stream_jobs = 0;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    JobList& list = schedule.lists[i];
    list.gradient = kinds[i].gradient;
    const bool of_keys = list.gradient != dq;
    list.tiles = row_tiles(problem, of_keys, kernel.job_rows_log);
    list.stream_tiles = static_cast<int>(list.tiles.count / (streams / key_heads));
    list.is_reversed = !of_keys;
    list.parts = Divisor{tiling.parts_of(list.gradient)};
    list.heads = Divisor{of_keys ? 1 : problem.q.size(1) / key_heads};
    list.count = list.stream_tiles * static_cast<int>(list.parts.value * list.heads.value);
    stream_jobs += list.count;
  }
  const std::int64_t section = streams_per_section(
      problem, kinds, kernel.resident_jobs * device.multiprocessors, tiling, device);
  const std::int64_t first_section = ((streams - 1) % section) + 1;
  schedule.jobs = static_cast<int>(streams * stream_jobs);
  schedule.step_rows_log = kernel.step_rows_log;
  schedule.first_section_jobs = static_cast<int>(first_section * stream_jobs);
  schedule.first_section_streams = Divisor{first_section};
  schedule.section_jobs = Divisor{section * stream_jobs};
  schedule.section_streams = Divisor{section};
  schedule.key_heads = Divisor{key_heads};
  return schedule;
}

}  // namespace

BackwardWorkspace::BackwardWorkspace(const AttentionBackwardProblem& problem,
                                     const BackwardTiling& tiling)
    : statistics(round_up<std::int64_t>(turns_offset + (4 * all_tiles(problem, dq)), 256)),
      bytes(statistics + (all_tiles(problem, dq) * tile_statistics * sizeof(float))) {
  for (const int gradient : {dq, dk, dv}) {
    const std::int64_t tiles = sum_parts(problem, tiling, gradient) * all_tiles(problem, gradient);
    if (tiles > 0) sums.at(gradient) = bytes;
    bytes += tiles * tile_rows * kernel_size(problem) * sizeof(float);
  }
  if (packs_mask(problem, tiling)) {
    packed_mask = bytes;
    bytes += cuda::packed_mask(problem.forward(), true).bytes();
  }
}

TensorParams tensor_params(const AttentionBackwardProblem& problem, const BackwardKernel& kernel,
                           const BackwardTiling& tiling, const DeviceTraits& device) {
  TensorParams params;
  static_cast<Params&>(params) = kernel_params(problem);
  params.size = kernel_size(problem);
  if (packs_mask(problem, tiling)) {
    params.packed_mask = packed_mask(problem.forward(), true);
  } else {
    params.has_options = problem.mask || problem.has_softcap;
  }
  params.dq_source = tiling.dq_source;
  params.schedule = schedule_for(problem, kernel, tiling, device);
  for (const int gradient : {dq, dk, dv}) {
    params.sums[gradient].parts = sum_parts(problem, tiling, gradient);
  }
  return params;
}

void bind(TensorParams& params, const BackwardWorkspace& workspace,
          const AttentionBackwardArguments& arguments) {
  bind(params, arguments);
  const double divisor = params.softcap != 0 ? params.softcap : 1;
  params.score_factor = static_cast<float>(params.has_options ? params.scale / divisor
                                                              : params.scale * std::numbers::log2e);
  if (hides_overflow(params.scale / divisor)) params.score_factor = NAN;
  if (workspace.packed_mask != 0) {
    bind(params.packed_mask, arguments.workspace + workspace.packed_mask, params.dtype,
         params.scale);
  }
  const auto floats_at = [&](std::size_t offset) {
    return offset == 0 ? nullptr : reinterpret_cast<float*>(arguments.workspace + offset);
  };
  params.needs_redo = reinterpret_cast<unsigned*>(arguments.workspace);
  params.next_job = params.needs_redo + 1;
  params.turns = reinterpret_cast<unsigned*>(arguments.workspace + turns_offset);
  params.statistics = floats_at(workspace.statistics);
  for (const int gradient : {dq, dk, dv}) {
    params.sums[gradient].data = floats_at(workspace.sums.at(gradient));
  }
}

}  // namespace gemmet::detail::cuda
