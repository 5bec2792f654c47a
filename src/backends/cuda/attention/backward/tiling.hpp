#pragma once

// How the tensor-core kernels' work is cut into jobs.

#include <string>
#include <vector>

#include "backends/cuda/attention/backward/tensor_params.hpp"
#include "families/attention_backward.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// What differs between the kernels.
struct BackwardKernel {
  int job_rows_log;
  int step_rows_log;
  /// The jobs that an SM runs at once.
  int resident_jobs;
  /// Whether the keys' jobs can compute dq.
  bool fuses;
};

struct BackwardTiling {
  kernels::attention_backward::DqSource dq_source;
  /// The jobs that share a tile's steps, on each side.
  int query_parts = 1;
  int key_parts = 1;
  double seconds = 0;

  int parts_of(int gradient) const {
    return gradient == kernels::attention_backward::dq ? query_parts : key_parts;
  }
  std::string name() const;
};

/// The head size of the kernel that takes the problem.
int kernel_size(const AttentionBackwardProblem& problem);

/// A stream's jobs of one kind, before they are cut into parts. A step's cost counts its products.
struct JobKind {
  int gradient;
  double jobs;
  double mean_steps;
  double most_steps;
  double step_cost;
};

/// The longest first.
std::vector<JobKind> job_kinds(const AttentionBackwardProblem& problem,
                               const BackwardKernel& kernel, const BackwardTiling& tiling);
std::int64_t stream_count(const AttentionBackwardProblem& problem);

/// The parts of a gradient's f32 sums, or 0 if the jobs write it themselves.
int sum_parts(const AttentionBackwardProblem& problem, const BackwardTiling& tiling, int gradient);
/// Of a gradient's side, through all heads.
std::int64_t all_tiles(const AttentionBackwardProblem& problem, int gradient);

/// Null if the tensor-core kernels take the problem.
const char* tensor_obstacle(const AttentionBackwardProblem& problem);

/// Those that fit the workspace limit, the likely fastest first.
std::vector<BackwardTiling> backward_tilings(const AttentionBackwardProblem& problem,
                                             const BackwardKernel& kernel,
                                             const DeviceTraits& device);
/// The names of the best of each other kind: by its source of dq, and by whether it has parts.
std::vector<std::string> other_kinds(const std::vector<BackwardTiling>& tilings);

}  // namespace gemmet::detail::cuda
