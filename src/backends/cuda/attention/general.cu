#include "backends/cuda/attention/general_tile.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

__host__ __device__ std::int64_t rows_of_out(const AttentionParams& params) {
  return (params.query_starts.data != nullptr ? 1 : params.sequences) * params.key_heads *
         params.group.value * params.queries;
}

/// A row's partial results: each split's columns, maximum and sum.
template <class Real>
__device__ __forceinline__ Real* partials_of(const GeneralAttentionParams& params,
                                             std::int64_t row_of_out) {
  return static_cast<Real*>(params.partials) +
         (row_of_out * params.splits * (params.value_size + 2));
}

template <class T, int Rows>
__device__ __forceinline__ void store_tile(const GeneralAttentionParams& params,
                                           const GeneralTile<T, Rows>& tile,
                                           const Sequence& sequence, std::int64_t split) {
  using Real = Accumulator<T>;
  const std::int64_t batch = params.query_starts ? 0 : sequence.index;
  tile.for_each_total([&](const typename GeneralTile<T, Rows>::Row& row) {
    const std::int64_t query = sequence.queries.begin + row.query;
    const std::int64_t heads = params.key_heads * params.group.value;
    Real* const partial =
        partials_of<Real>(params, (((batch * heads) + row.head) * params.queries) + query) +
        (split * (params.value_size + 2));
    T* const out = row_of<T>(params.out, batch, row.head, query);
    Real* const logsumexp = row_of<Real>(params.logsumexp, batch, row.head, query);
    return [=, &params](std::int64_t column, Real total) {
      if (params.splits == 1) {
        out[column * params.out.column] =
            static_cast<T>(row.softmax.normalised(total * row.factor));
        if (column == 0 && params.logsumexp.data != nullptr) *logsumexp = row.softmax.logsumexp();
        return;
      }
      partial[column] = total * row.factor;
      if (column != 0) return;
      partial[params.value_size] = row.softmax.most;
      partial[params.value_size + 1] = row.softmax.sum;
    };
  });
}

template <class T, int Rows>
__global__ void __launch_bounds__(general_threads, 3)
    general_attention(const __grid_constant__ GeneralAttentionParams params, std::int64_t blocks) {
  using Tile = GeneralTile<T, Rows>;
  pdl_wait_and_trigger();
  const QueryTiles tiles{params.group.value, Rows};
  const std::int64_t tile_count = tiles.count(params);
  for (std::int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    std::int64_t rest = block;
    const auto take = [&](std::int64_t size) {
      const std::int64_t index = rest % size;
      rest /= size;
      return index;
    };
    const std::int64_t first_column = take(params.value_blocks) * general_value_steps * Tile::step;
    const std::int64_t split = take(params.splits);
    const std::int64_t key_head = take(params.key_heads);
    // Under a causal mask the last tiles are the longest, so they go first.
    const auto [index, first_row] = tiles.at(params, tile_count - 1 - rest);
    const Sequence sequence = sequence_at(params, index);
    const std::int64_t first_query = first_row / params.group.value;
    if (first_query >= sequence.queries.size()) continue;
    const std::int64_t last_query = (first_row + Rows - 1) / params.group.value;
    const Extent band =
        sequence.band(params, first_query, min(last_query, sequence.queries.size() - 1));
    const std::int64_t steps = (band.size() + Tile::step - 1) / Tile::step;
    const std::int64_t share = (steps + params.splits - 1) / params.splits * Tile::step;
    const std::int64_t begin = band.begin + (split * share);
    const std::int64_t end = min(begin + share, band.end);

    Tile tile{params, sequence, key_head, first_row, first_column};
    for (std::int64_t key = begin; key < end; key += Tile::step) {
      tile.add_keys(key, end, key == begin);
    }
    __syncthreads();
    if (threadIdx.x < Rows) {
      auto& row = Tile::shared().rows[threadIdx.x];
      const bool has_sink = split == 0 && index >= 0 && index < params.sequences;
      row.factor = has_sink ? row.softmax.add_sink(sink_of<T>(params, row.head)) : 1;
    }
    __syncthreads();
    store_tile(params, tile, sequence, split);
  }
}

/// A thread an element of out.
template <class T>
__global__ void __launch_bounds__(block_threads)
    merge_general_splits(const __grid_constant__ GeneralAttentionParams params) {
  using Real = Accumulator<T>;
  pdl_wait_and_trigger();
  const std::int64_t size = params.value_size;
  const std::int64_t heads = params.key_heads * params.group.value;
  for (std::int64_t at = global_thread_index(); at < rows_of_out(params) * size;
       at += grid_threads()) {
    const std::int64_t row = at / size;
    const std::int64_t column = at % size;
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
    const std::int64_t query = row % params.queries;
    const std::int64_t head = row / params.queries % heads;
    const std::int64_t batch = row / params.queries / heads;
    row_of<T>(params.out, batch, head, query)[column * params.out.column] =
        static_cast<T>(softmax.normalised(total));
    if (column == 0 && params.logsumexp.data != nullptr) {
      *row_of<Real>(params.logsumexp, batch, head, query) = softmax.logsumexp();
    }
  }
}

template <class T, int Rows>
cudaError_t launch_general(const GeneralAttentionParams& params, const Target& target,
                           cudaStream_t stream) {
  const std::int64_t blocks = QueryTiles{params.group.value, Rows}.count(params) *
                              params.key_heads * params.splits * params.value_blocks;
  const cudaError_t status = launch_clusters(
      general_attention<T, Rows>, grid_for(blocks), general_threads, 1,
      sizeof(typename GeneralTile<T, Rows>::Shared), target, stream, params, blocks);
  if (status != cudaSuccess || params.splits == 1) return status;
  return launch(merge_general_splits<T>, grid_for_threads(rows_of_out(params) * params.value_size),
                0, target, stream, params);
}

template <class T, int Rows>
Launcher<GeneralAttentionParams> general_launcher() {
  constexpr int bytes = sizeof(typename GeneralTile<T, Rows>::Shared);
  return allow_shared_memory(general_attention<T, Rows>, bytes) ? launch_general<T, Rows> : nullptr;
}

}  // namespace

Launcher<GeneralAttentionParams> general_attention_launcher(DType dtype, int tile_rows) {
  return with_real_type(dtype, [&](auto element) {
    using T = decltype(element);
    return tile_rows == general_tall_rows ? general_launcher<T, general_tall_rows>()
                                          : general_launcher<T, general_short_rows>();
  });
}

}  // namespace gemmet::detail::cuda::kernels
