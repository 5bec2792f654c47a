// Makes whole aligned rows, in the weights' order, of rows that the products could only gather
// element by element, and each of their blocks again.

#include "backends/cuda/packed/tile.cuh"

namespace gemmet::detail::cuda::kernels::packed {
namespace {

/// The first group that ends after the row, or their count. Bad ends give some group, and the
/// product reports them.
__device__ __forceinline__ int group_of_row(const experts::Groups& groups, std::int64_t row) {
  int low = 0;
  for (int high = static_cast<int>(groups.count); low < high;) {
    const int middle = low + ((high - low) / 2);
    if (groups.ends[middle] > row) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

__global__ void __launch_bounds__(block_threads)
    stage_rows(const __grid_constant__ StagingParams params) {
  pdl_wait_and_trigger();
  const experts::Groups& groups = params.groups;
  for (std::int64_t vector = global_thread_index(); vector < groups.rows * params.row_vectors.value;
       vector += grid_threads()) {
    std::int64_t row = vector;
    const int first = 8 * static_cast<int>(params.row_vectors.divmod(row));
    const int matrix = groups.ends ? group_of_row(groups, row) : 0;
    uint4 values{};
    if (matrix < groups.count) {
      const std::uint16_t* const from = row_of(params.x, row, params.fault);
      if (params.x.tokens > 0)
        values = params.x.is_vectors ? *reinterpret_cast<const uint4*>(from + first)
                                     : gathered_vector(params.x, from, matrix, params.depth, first);
    }
    reinterpret_cast<uint4*>(params.to)[vector] = values;
  }
}

}  // namespace

cudaError_t launch_staging(const StagingParams& params, const Target& target, cudaStream_t stream) {
  return launch(stage_rows, grid_for_threads(params.groups.rows * params.row_vectors.value), 0,
                target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels::packed
