#include "backends/cuda/attention/rules.hpp"

#include <algorithm>

#include "backends/cuda/attention/mma/params.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr std::int64_t mma_rows = kernels::mma_attention::mma_rows;
/// Up to here `mma_decode` is no slower than `mma_prefill`, however few the keys.
constexpr std::int64_t few_rows = 3 * mma_rows;

std::int64_t mean_queries(const AttentionProblem& problem) {
  const std::int64_t sequences = std::max<std::int64_t>(problem.sequences(), 1);
  return divide_up(problem.queries(), problem.query_starts ? sequences : 1);
}

/// `hopper` never splits the keys, so few tiles leave SMs idle.
bool splitting_pays(const AttentionProblem& problem, const DeviceTraits& device) {
  // Merging the splits takes as long as so many keys.
  constexpr double merge_keys = 256;
  const std::int64_t rows = rows_per_key_head(problem);
  const auto streams = static_cast<double>(problem.sequences() * problem.key_heads());
  const double keys = mean_kept_keys(problem);
  const double waves =
      streams * static_cast<double>(divide_up(rows, mma_rows)) / device.multiprocessors;
  return rows <= most_decode_rows && (waves * keys) + merge_keys <= keys;
}

}  // namespace

std::int64_t rows_per_key_head(const AttentionProblem& problem) {
  return problem.group() * mean_queries(problem);
}

double mean_kept_keys(const AttentionProblem& problem) {
  const std::int64_t rows = problem.q.size(0) * problem.query_heads() * problem.queries();
  return operation_count(problem) / (2 * static_cast<double>(rows)) /
         static_cast<double>(problem.head_size() + problem.value_size());
}

bool hopper_attention_pays(const AttentionProblem& problem, const DeviceTraits& device) {
  // Under half a tile and over many keys, `mma_prefill` wins by filling its own with a group's
  // heads.
  const bool prefill_competes = rows_per_key_head(problem) > few_rows && problem.keys() > 512;
  const std::int64_t least = (prefill_competes ? 2 : 1) * mma_rows;
  return mean_queries(problem) > least && !splitting_pays(problem, device);
}

bool mma_decode_pays(const AttentionProblem& problem, const DeviceTraits& device) {
  const std::int64_t most = mean_queries(problem) <= mma_rows ? 5 * mma_rows : few_rows;
  return rows_per_key_head(problem) <= most || splitting_pays(problem, device);
}

bool mma_segments_pay(const AttentionProblem& problem, const DeviceTraits& device) {
  // The second kernel takes as long as a few tiles of keys.
  if (problem.keys() <= 256) return false;
  const std::int64_t rows = rows_per_key_head(problem);
  const std::int64_t blocks =
      problem.sequences() * problem.key_heads() * divide_up(rows, 4 * mma_rows);
  const std::int64_t room = round_up(blocks, 2 * std::int64_t{device.multiprocessors});
  // A full tile's segments are as many bytes as their keys.
  if (rows > mma_rows) return 3 * blocks <= room;
  // One long sequence would outlast the others.
  const bool may_be_uneven = (problem.lengths || problem.key_starts) && problem.keys() > 4096;
  return may_be_uneven || 4 * blocks <= 3 * room;
}

}  // namespace gemmet::detail::cuda
