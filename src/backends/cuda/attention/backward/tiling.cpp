#include "backends/cuda/attention/backward/tiling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/cuda/attention/backward/bind.hpp"
#include "backends/cuda/attention/backward/tensor_work.hpp"
#include "backends/cuda/attention/candidates.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::attention_backward;

/// The kernels count rows, tiles, steps and jobs in 32 bits, and add a few such numbers.
constexpr std::int64_t most_count = std::int64_t{1} << 28;
constexpr std::array part_counts{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128};

const Operand& operand_of(const AttentionBackwardProblem& problem, int gradient) {
  return gradient == dq ? problem.dq : (gradient == dk ? problem.dk : problem.dv);
}

/// Packed sequences count as equal.
JobKind job_kind(const AttentionBackwardProblem& problem, const BackwardKernel& kernel,
                 int gradient, double step_cost) {
  const AttentionProblem forward = problem.forward();
  const auto sequences = static_cast<double>(forward.sequences());
  const double queries =
      static_cast<double>(forward.queries()) / (problem.query_starts ? sequences : 1);
  const double keys = static_cast<double>(forward.keys()) / (problem.key_starts ? sequences : 1);
  const double pairs =
      operation_count(forward) / 2 / sequences /
      static_cast<double>(forward.query_heads() * (forward.head_size() + forward.value_size()));
  const bool of_keys = gradient != dq;
  const double own = of_keys ? keys : queries;
  const double job_rows = 1 << kernel.job_rows_log;
  const double step_rows = 1 << kernel.step_rows_log;
  double most = of_keys ? queries : keys;
  if (std::min(problem.before, problem.after) != AttentionProblem::unbounded) {
    most =
        std::min(most, static_cast<double>(problem.before + problem.after) + job_rows + step_rows);
  }
  most = std::ceil(most / step_rows);
  const double mean =
      forward.is_banded() ? std::min(most, ((pairs / own) + (job_rows / 2)) / step_rows) : most;
  const auto group = static_cast<double>(forward.group());
  const double jobs = std::ceil(own / job_rows) * sequences *
                      static_cast<double>(forward.key_heads()) /
                      static_cast<double>(stream_count(problem));
  return of_keys ? JobKind{gradient, jobs, mean * group, most * group, step_cost}
                 : JobKind{gradient, jobs * group, mean, most, step_cost};
}

std::vector<DqSource> dq_sources(const AttentionBackwardProblem& problem,
                                 const BackwardKernel& kernel) {
  std::vector<DqSource> sources{DqSource::query_jobs};
  if (!kernel.fuses || !problem.dq || !(problem.dk || problem.dv) || problem.has_softcap ||
      kernel_size(problem) > most_joint_size ||
      (problem.mask && packing_obstacle(problem.forward()) != nullptr)) {
    return sources;
  }
  const bool visits_every_query = !problem.lengths && !problem.query_starts &&
                                  !problem.key_starts && !problem.from_bottom_right &&
                                  problem.before == AttentionProblem::unbounded;
  if (visits_every_query && problem.k.size(2) <= 1 << kernel.job_rows_log &&
      problem.dq.dtype == problem.q.dtype) {
    sources.push_back(DqSource::stored_by_key_jobs);
    return sources;
  }
  sources.push_back(DqSource::added_in_order);
  return sources;
}

/// Jobs of unequal lengths start some steps apart, the more so the larger a group is. If neither a
/// stream's q, dout and sums of dq nor those steps' stay in the L2 cache, each step reads memory.
/// The shares are fitted on an H100.
bool outruns_cache(const JobKind& kind, double size, const DeviceTraits& device) {
  constexpr double bytes_per_column = 2 + 2 + 4;
  const double cached_steps =
      static_cast<double>(device.cache_bytes) / (tile_rows * size * bytes_per_column);
  const double steps_apart = kind.most_steps / kind.jobs;
  return kind.mean_steps < 0.75 * kind.most_steps && kind.most_steps > 0.7 * cached_steps &&
         steps_apart * device.multiprocessors > 1.75 * cached_steps;
}

/// What the tilings do not share.
double seconds_of(const AttentionBackwardProblem& problem, const BackwardKernel& kernel,
                  const BackwardTiling& tiling, const std::vector<JobKind>& kinds,
                  const DeviceTraits& device) {
  // A job's start and end take about as long as so many products, or longer if it waits its turn.
  const double job_cost = tiling.dq_source == DqSource::added_in_order ? 10 : 7;
  const double size = kernel_size(problem);
  const double blocks = kernel.resident_jobs * device.multiprocessors;
  const auto streams = static_cast<double>(stream_count(problem));
  double mean = 0;
  double longest = 0;
  double shortest = HUGE_VAL;
  for (JobKind kind : kinds) {
    if (tiling.dq_source == DqSource::added_in_order && outruns_cache(kind, size, device)) {
      kind.step_cost *= 1.3;
    }
    const double parts = tiling.parts_of(kind.gradient);
    mean +=
        streams * kind.jobs * ((kind.mean_steps * kind.step_cost) + (parts * job_cost)) / blocks;
    longest = std::max(longest, (std::ceil(kind.most_steps / parts) * kind.step_cost) + job_cost);
    shortest =
        std::min(shortest, ((2 * kind.mean_steps) - kind.most_steps) / parts * kind.step_cost);
  }
  // The exponentials make a narrow head's products dearer.
  const double product_seconds =
      std::ldexp(2 * std::max(size, 80.0), kernel.job_rows_log + kernel.step_rows_log) * blocks /
      device.operations_per_second;
  double seconds = std::max(mean + (std::max(shortest, 0.0) / 2), longest) * product_seconds;

  double sums = 0;
  for (const int gradient : {dq, dk, dv}) {
    sums +=
        static_cast<double>(sum_parts(problem, tiling, gradient) * all_tiles(problem, gradient));
  }
  if (sums == 0) return seconds;
  constexpr double bytes_per_sum = 6;
  return seconds + device.launch_seconds +
         (sums * tile_rows * size * bytes_per_sum / device.bytes_per_second);
}

}  // namespace

std::string BackwardTiling::name() const {
  constexpr std::array sources{"separate", "stored", "ordered"};
  return fmt::format("{}_q{}_k{}", sources.at(static_cast<int>(dq_source)), query_parts, key_parts);
}

int kernel_size(const AttentionBackwardProblem& problem) {
  const std::int64_t size = std::max(problem.q.size(3), problem.v.size(3));
  return size <= 64 ? 64 : (size <= 128 ? 128 : 256);
}

std::int64_t stream_count(const AttentionBackwardProblem& problem) {
  return problem.k.size(1) * (problem.query_starts || problem.key_starts ? 1 : problem.q.size(0));
}

std::int64_t all_tiles(const AttentionBackwardProblem& problem, int gradient) {
  return (gradient == dq ? problem.q : problem.k).size(1) *
         row_tiles(problem, gradient != dq, tile_rows_log).count;
}

int sum_parts(const AttentionBackwardProblem& problem, const BackwardTiling& tiling, int gradient) {
  const Operand& operand = operand_of(problem, gradient);
  if (!operand) return 0;
  if (gradient == dq && tiling.dq_source != DqSource::query_jobs) {
    return tiling.dq_source == DqSource::stored_by_key_jobs ? 0 : 1;
  }
  const int parts = tiling.parts_of(gradient);
  return parts > 1 || operand.dtype != problem.q.dtype ? parts : 0;
}

std::vector<JobKind> job_kinds(const AttentionBackwardProblem& problem,
                               const BackwardKernel& kernel, const BackwardTiling& tiling) {
  const bool is_fused = tiling.dq_source != DqSource::query_jobs;
  // Only fused jobs have their mask packed.
  const double gathering = problem.mask && !is_fused ? 4 : 0;
  std::vector<JobKind> kinds;
  const auto add = [&](bool is_wanted, int gradient, double step_cost) {
    if (is_wanted) kinds.push_back(job_kind(problem, kernel, gradient, step_cost + gathering));
  };
  const bool is_joint = kernel_size(problem) <= most_joint_size;
  // Five products, during which the warpgroups hide less of each other's exponentials.
  const std::int64_t size = std::max(problem.q.size(3), problem.v.size(3));
  const double fused_cost = size > 64 && size <= narrow_fused_size ? 4.9 : 5.8;
  add(is_joint && (problem.dk || problem.dv), dk_and_dv, is_fused ? fused_cost : 4);
  add(!is_joint && problem.dk, dk, 3);
  add(!is_joint && problem.dv, dv, 2);
  add(!is_fused && (problem.dq || problem.dmask), dq, 3);
  std::ranges::stable_sort(kinds, std::greater{}, [&](const JobKind& kind) {
    return kind.most_steps * kind.step_cost / tiling.parts_of(kind.gradient);
  });
  return kinds;
}

const char* tensor_obstacle(const AttentionBackwardProblem& problem) {
  if (!is_16_bit_float(problem.q.dtype) || std::max(problem.q.size(3), problem.v.size(3)) > 256) {
    return "it takes f16 and bf16, with heads of up to 256";
  }
  for (const Operand* operand : {&problem.q, &problem.k, &problem.v, &problem.out, &problem.dout,
                                 &problem.dq, &problem.dk, &problem.dv}) {
    if (*operand && !has_vector_rows(*operand)) return "its rows must be aligned vectors";
  }
  if (problem.dmask && problem.has_softcap) return "it gives no dmask beside a softcap";
  const std::int64_t query_rows = problem.q.size(2) * (problem.q.size(1) / problem.k.size(1));
  if (std::max({query_rows, problem.k.size(2), all_tiles(problem, dq), all_tiles(problem, dk),
                std::abs(problem.mask.stride(2)), std::abs(problem.mask.stride(3)),
                std::abs(problem.dmask.stride(2)), std::abs(problem.dmask.stride(3))}) >=
      most_count / 4) {
    return "it counts rows and tiles in 32 bits";
  }
  return nullptr;
}

std::vector<BackwardTiling> backward_tilings(const AttentionBackwardProblem& problem,
                                             const BackwardKernel& kernel,
                                             const DeviceTraits& device) {
  std::vector<BackwardTiling> tilings;
  // Parts only help where there are few jobs for each SM.
  const std::int64_t most_jobs = std::int64_t{64} * device.multiprocessors;
  const auto splits = [&](int gradient, int parts) {
    return parts == 1 || (parts * all_tiles(problem, gradient) <= most_jobs &&
                          parts <= job_kind(problem, kernel, gradient, 0).most_steps);
  };
  const auto add = [&](BackwardTiling tiling) {
    if (BackwardWorkspace{problem, tiling}.bytes > problem.workspace_limit) return;
    tiling.seconds =
        seconds_of(problem, kernel, tiling, job_kinds(problem, kernel, tiling), device);
    tilings.push_back(tiling);
  };
  for (const DqSource source : dq_sources(problem, kernel)) {
    for (const int key_parts : part_counts) {
      if (!splits(dk, key_parts)) break;
      for (const int query_parts : part_counts) {
        if (!splits(dq, query_parts) || (query_parts > 1 && source != DqSource::query_jobs)) break;
        add({source, query_parts, key_parts});
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &BackwardTiling::seconds);
  return tilings;
}

std::vector<std::string> other_kinds(const std::vector<BackwardTiling>& tilings) {
  std::vector<std::string> names;
  std::set<std::tuple<DqSource, bool, bool>> kinds;
  for (const BackwardTiling& tiling : tilings) {
    const bool is_new =
        kinds.emplace(tiling.dq_source, tiling.query_parts > 1, tiling.key_parts > 1).second;
    if (is_new && kinds.size() > 1) names.push_back(tiling.name());
  }
  return names;
}

}  // namespace gemmet::detail::cuda
