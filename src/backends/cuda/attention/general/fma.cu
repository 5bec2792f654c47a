#include "backends/cuda/attention/general/fma_tile.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::general {
namespace {

__host__ __device__ std::int64_t rows_of_out(const AttentionParams& params) {
  return (params.query_starts.data != nullptr ? 1 : params.sequences) * params.key_heads *
         params.group.value * params.queries;
}

template <class T, int Rows>
__global__ void __launch_bounds__(threads, 3) attend_by_fma(const __grid_constant__ Params params) {
  using Tile = FmaTile<T, Rows>;
  pdl_wait_and_trigger();
  for (std::int64_t block = blockIdx.x; block < params.parts * params.fma_blocks;
       block += gridDim.x) {
    const std::int64_t index = block / params.fma_blocks;
    const std::int64_t first_column = block % params.fma_blocks * fma_value_chunks * Tile::step;
    if (params.needs_redo != nullptr) {
      constexpr int tensor_columns = tensor_value_chunks * tensor_row_bytes / sizeof(T);
      if (!params.needs_redo[(index * params.tensor_blocks) + (first_column / tensor_columns)]) {
        continue;
      }
    }
    const Part part{params, index, Rows, Tile::step};
    if (!part.has_rows) continue;
    Tile tile{params, part, first_column};
    const std::int64_t first = part.keys.begin & (params.aligns_steps ? -Tile::step : -1);
    for (std::int64_t key = first; key < part.keys.end; key += Tile::step) {
      tile.add_keys(key);
    }
    tile.write();
  }
}

/// The query that has a row of out. Its sequence is -1 if there is none.
__device__ __forceinline__ QueryPlace query_at(const AttentionParams& params, QueryPlace in_out) {
  if (!params.query_starts) return in_out;
  for (std::int64_t index = 0; index < params.sequences; ++index) {
    const Extent rows = sequence_at(params, index).queries;
    if (in_out.query >= rows.begin && in_out.query < rows.end) {
      return {index, in_out.head, in_out.query - rows.begin};
    }
  }
  return {-1, in_out.head, 0};
}

/// Writes one element of out, and returns whether its sum is finite.
template <class T>
__device__ __forceinline__ bool merge_element(const Params& params, std::int64_t row,
                                              QueryPlace in_out, std::int64_t column) {
  using Real = Accumulator<T>;
  const std::int64_t size = params.value_size;
  const Real* const first = partials_of<Real>(params, row);
  const Real* const end = partials_of<Real>(params, row + 1);
  RunningSoftmax<Real> softmax;
#pragma unroll 8
  for (const Real* part = first; part < end; part += size + 2) {
    softmax.most = fmax(softmax.most, part[size]);
  }
  Real total = 0;
#pragma unroll 4
  for (const Real* part = first; part < end; part += size + 2) {
    const Real weight = softmax.weight_of(part[size]);
    softmax.sum += weight * part[size + 1];
    total += weight * part[column];
  }
  const auto [batch, head, query] = in_out;
  row_of<T>(params.out, batch, head, query)[column * params.out.column] =
      static_cast<T>(kept_in_range<T>(softmax.normalised(total)));
  if (column == 0 && params.logsumexp.data != nullptr) {
    *row_of<Real>(params.logsumexp, batch, head, query) = softmax.logsumexp();
  }
  return isfinite(total);
}

/// A thread an element of out.
template <class T>
__global__ void __launch_bounds__(block_threads)
    merge_splits(const __grid_constant__ Params params) {
  pdl_wait_and_trigger();
  const std::int64_t heads = params.key_heads * params.group.value;
  const std::int64_t count = rows_of_out(params) * params.value_size;
  for (std::int64_t at = global_thread_index(); at - (threadIdx.x % 32) < count;
       at += grid_threads()) {
    const std::int64_t row = at / params.value_size;
    const std::int64_t column = at % params.value_size;
    QueryPlace place{row / params.queries / heads, row / params.queries % heads,
                     row % params.queries};
    const bool failed = at < count && !merge_element<T>(params, row, place, column);
    if (failed) place = query_at(params, place);
    redo_failed<T>(params, failed && place.sequence >= 0, place, {column, column + 1});
  }
}

template <class T, int Rows>
Launcher<Params> launcher_for() {
  constexpr int bytes = sizeof(typename FmaTile<T, Rows>::Shared);
  return allow_shared_memory(attend_by_fma<T, Rows>, bytes) ? launch_fma<T, Rows> : nullptr;
}

}  // namespace

template <class T, int Rows>
cudaError_t launch_fma(const Params& params, const Target& target, cudaStream_t stream) {
  std::int64_t blocks = params.parts * params.fma_blocks;
  // Nearly all of a redo's blocks would only start and end.
  if (params.needs_redo != nullptr)
    blocks = std::min<std::int64_t>(blocks, 3 * target.multiprocessors);
  const cudaError_t status =
      launch_clusters(attend_by_fma<T, Rows>, grid_for(blocks), threads, 1,
                      sizeof(typename FmaTile<T, Rows>::Shared), target, stream, params);
  if (status != cudaSuccess || params.splits == 1) return status;
  return launch(merge_splits<T>, grid_for_threads(rows_of_out(params) * params.value_size), 0,
                target, stream, params);
}

template cudaError_t launch_fma<__half, tall_rows>(const Params&, const Target&, cudaStream_t);
template cudaError_t launch_fma<__nv_bfloat16, tall_rows>(const Params&, const Target&,
                                                          cudaStream_t);
template cudaError_t launch_fma<float, tall_rows>(const Params&, const Target&, cudaStream_t);

Launcher<Params> fma_launcher(DType dtype, int tile_rows) {
  return with_real_type(dtype, [&](auto element) {
    using T = decltype(element);
    return tile_rows == tall_rows ? launcher_for<T, tall_rows>() : launcher_for<T, short_rows>();
  });
}

}  // namespace gemmet::detail::cuda::kernels::general
