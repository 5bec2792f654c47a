// Merges the splits that left their partials in the workspace. Neighbouring lanes share
// four columns of a row, so that all its loads are in flight at once.

#include "backends/cuda/attention/mma/partials.cuh"
#include "backends/cuda/common/launch.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels::mma_attention {
namespace {

constexpr int merge_threads = 128;

template <class T>
__global__ void __launch_bounds__(merge_threads)
    merge_splits(const __grid_constant__ Params params) {
  // The previous kernel is the splits', and has itself waited. So all inputs are final.
  pdl_trigger();
  const int block = static_cast<int>(blockIdx.x) * params.splits.size();
  const Work work = work_of(params, block);
  const int thread = static_cast<int>((blockIdx.y * merge_threads) + threadIdx.x);
  const int lanes = 1 << params.merge_lanes_log;
  const int item = 4 * (thread >> params.merge_lanes_log);
  const int row = item / params.size;
  const int column = item % params.size;
  const int first_split = thread % lanes * merge_batch;
  const float* const first = workspace_partial(params, block + first_split, row);
  const bool merges = row < work.rows && work.used_splits > 1;
  const RowEnd<T> end = merges ? RowEnd<T>::of(params, work, row) : RowEnd<T>{};
  pdl_wait();
  Partial partial =
      Partial::merged<merge_batch>(params, first, merges ? work.used_splits - first_split : 0,
                                   params.size + partial_padding, params.size, column);
  for (int distance = 1; distance < lanes; distance *= 2)
    partial = partial.merged_across(params, distance);
  const bool failed = merges && first_split == 0 && partial.finish(params, end, column);
  redo_failed<T>(params, failed, query_of(params, work, row), {column, column + 4});
}

}  // namespace

cudaError_t launch_merge(DType dtype, const Params& params, const Target& target,
                         cudaStream_t stream) {
  if (params.splits.value == 1 || params.merges_in_cluster) return cudaSuccess;
  const dim3 grid(
      params.blocks / params.splits.value,
      divide_up((params.most_rows * params.size / 4) << params.merge_lanes_log, merge_threads));
  return launch_clusters(dtype == DType::f16 ? merge_splits<__half> : merge_splits<__nv_bfloat16>,
                         grid, merge_threads, 1, 0, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
