// The kernels before and after the jobs.

#include <cfloat>

#include "backends/common/attention_weights.hpp"
#include "backends/cuda/attention/backward/store.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {
namespace {

template <class T>
__device__ __forceinline__ float dot_of(uint4 a, uint4 b, float sum) {
  const std::uint32_t words[4][2] = {{a.x, b.x}, {a.y, b.y}, {a.z, b.z}, {a.w, b.w}};
#pragma unroll
  for (const auto& pair : words) {
    const float2 x = unpacked_pair<T>(pair[0]);
    const float2 y = unpacked_pair<T>(pair[1]);
    sum = fmaf(x.y, y.y, fmaf(x.x, y.x, sum));
  }
  return sum;
}

/// A query's log-sum-exp and row scale, as the jobs take them. Where that is too large to give
/// the weights, all that it keeps come out not finite, for the redo.
__device__ __forceinline__ float2 weighing_for(const TensorParams& params, float logsumexp,
                                               float row_scale) {
  const float checked = params.row_scale.data != nullptr ? logsumexp : nan_if_huge(logsumexp);
  // Either it keeps no key, or all its scores have overflowed, which the options' path sees.
  const bool is_empty = logsumexp == -INFINITY;
  if (params.has_options) return {is_empty ? INFINITY : checked, row_scale};
  if (params.packed_mask.data == nullptr) return {checked * log2_e, 1};
  if (is_empty) return {-FLT_MAX, 2 * FLT_MAX_EXP};
  return {checked * params.packed_mask.entry_factor, log2f(row_scale)};
}

/// A block takes a tile of queries, and a quad a query. The last tiles come first, so that the jobs
/// find the first in the L2 cache. The blocks before all those pack the mask.
template <class T>
__global__ void __launch_bounds__(block_threads)
    prepare(const __grid_constant__ TensorParams params, const Divisor heads, int mask_blocks) {
  pdl_wait_and_trigger();
  if (blockIdx.x == 0 && threadIdx.x == 0) *params.needs_redo = *params.next_job = 0;
  if (const int block = static_cast<int>(blockIdx.x); block < mask_blocks) {
    return pack_mask<T>(params, params.packed_mask, block);
  }
  int index = static_cast<int>(gridDim.x - 1 - blockIdx.x);
  const int head = heads.divmod(index);
  const std::int64_t number = (head * params.query_tiles.count) + index;
  const QueryTiles::Tile tile = tile_at(params, params.query_tiles, index);
  const Extent rows = rows_of(params, false, tile.sequence);
  const int query = static_cast<int>(threadIdx.x / 4);
  const std::int64_t row = rows.begin + tile.first_row + query;
  const std::int64_t batch = params.query_starts ? 0 : tile.sequence;
  const auto value_or = [&](const HeadArray& array, float absent) {
    return array.data != nullptr && row < rows.end ? *row_of<const float>(array, batch, head, row)
                                                   : absent;
  };
  const float logsumexp = value_or(params.logsumexp, 0);
  const float dlogsumexp = value_or(params.dlogsumexp, 0);
  const float row_scale = value_or(params.row_scale, 1);

  const auto* const out = reinterpret_cast<const uint4*>(row_of<T>(params.out, batch, head, row));
  const auto* const dout = reinterpret_cast<const uint4*>(row_of<T>(params.dout, batch, head, row));
  const int vectors = row < rows.end ? static_cast<int>(params.value_size / 8) : 0;
  float delta = 0;
  for (int at = lane_in_quad(); at < vectors; at += 8) {
    uint4 loaded[4] = {__ldcs(out + at), dout[at], {}, {}};
    if (at + 4 < vectors) {
      loaded[2] = __ldcs(out + at + 4);
      loaded[3] = dout[at + 4];
    }
    delta = dot_of<T>(loaded[2], loaded[3], dot_of<T>(loaded[0], loaded[1], delta));
  }
  delta += __shfl_xor_sync(~0U, delta, 1);
  delta += __shfl_xor_sync(~0U, delta, 2);
  const float2 weighing = weighing_for(params, logsumexp, row_scale);
  if (const int which = lane_in_quad(); which < statistic_count) {
    params.statistics[(number * tile_statistics) + (which * tile_rows) + statistic_slot(query)] =
        which == logsumexp_of ? weighing.x : (which == delta_of ? delta - dlogsumexp : weighing.y);
  }

  if (params.dq_source == DqSource::added_in_order && threadIdx.x == 0) params.turns[number] = 0;
}

/// For each gradient.
struct MergeBlocks {
  int counts[3];
  Divisor tiles[3];
  Divisor per_tile[3];
};

constexpr int merge_threads = 32 * tile_rows / warp_rows;
constexpr int merge_columns = 32;

__device__ __forceinline__ void store_floats(const Params& params, int gradient,
                                             const WarpRows& rows, int first_column,
                                             const float (&totals)[merge_columns / 2]) {
  const GradientArray& array = params.gradients[gradient];
#pragma unroll
  for (int i = 0; i < merge_columns / 2; i += 2) {
    const int row = quad_index() + (i / 2 % 2 * 8);
    const int column = first_column + (i / 4 * 8) + (2 * lane_in_quad());
    if (row >= rows.count || column >= array.columns) continue;
    const float factor = factor_of(params, gradient);
    const float2 pair =
        row < rows.live ? float2{totals[i] * factor, totals[i + 1] * factor} : float2{};
    *reinterpret_cast<float2*>(rows.at<float>(array, row) + column) = pair;
    if (!isfinite(pair.x + pair.y)) *params.needs_redo = 1;
  }
}

/// A block takes some columns of a tile, and adds its parts in order. The last tiles come first, as
/// the L2 cache still has them.
template <class T>
__global__ void __launch_bounds__(merge_threads, 5)
    merge(const __grid_constant__ TensorParams params, const __grid_constant__ MergeBlocks blocks) {
  pdl_wait_and_trigger();
  int index = static_cast<int>(gridDim.x - 1 - blockIdx.x);
  int gradient = dq;
  while (index >= blocks.counts[gradient]) index -= blocks.counts[gradient++];
  const int first_column = merge_columns * blocks.per_tile[gradient].divmod(index);
  const std::int64_t number = index;
  const RowTiles& tiles = gradient == dq ? params.query_tiles : params.key_tiles;
  const Pairing pairing{params, tiles.of_keys,
                        tile_at(params, tiles, blocks.tiles[gradient].divmod(index))};
  const int warp = uniform_warp_index();
  const int row = warp * warp_rows;
  const WarpRows rows{
      static_cast<int>(pairing.batch), index, static_cast<int>(pairing.own.begin) + row,
      static_cast<int>(pairing.own.size()) - row, static_cast<int>(pairing.live) - row};
  if (rows.count <= 0) return;

  const Sums& sums = params.sums[gradient];
  const bool is_unwritten =
      gradient == dq && params.dq_source == DqSource::added_in_order && params.turns[number] == 0;
  const int tile_vectors = tile_rows * params.size / 4;
  const float4* from = reinterpret_cast<const float4*>(sums.data) +
                       (number * sums.parts * tile_vectors) + first_sum(params.size, warp) +
                       (4 * first_column);
  float totals[merge_columns / 2] = {};
  constexpr int batch = 4;
  for (int left = is_unwritten ? 0 : sums.parts; left > 0; left -= batch) {
    float4 vectors[batch][merge_columns / 8] = {};
#pragma unroll
    for (int part = 0; part < batch; ++part, from += tile_vectors) {
#pragma unroll
      for (int i = 0; i < merge_columns / 8; ++i) {
        if (part < left) vectors[part][i] = __ldcs(from + (32 * i));
      }
    }
#pragma unroll
    for (const auto& part : vectors) {
#pragma unroll
      for (int i = 0; i < merge_columns / 8; ++i) {
        totals[4 * i] += part[i].x;
        totals[(4 * i) + 1] += part[i].y;
        totals[(4 * i) + 2] += part[i].z;
        totals[(4 * i) + 3] += part[i].w;
      }
    }
  }
  if (params.gradients[gradient].dtype == DType::f32) {
    store_floats(params, gradient, rows, first_column, totals);
  } else {
    store_rows<T>(params, gradient, rows, first_column, totals);
  }
}

/// A quad takes a row of each gradient at a time. A huge log-sum-exp may leave no other trace.
__global__ void __launch_bounds__(block_threads)
    find_nonfinite(const __grid_constant__ Params params) {
  pdl_wait_and_trigger();
  const unsigned exponents = params.dtype == DType::f16 ? 0x7c007c00 : 0x7f807f80;
  unsigned found = 0;
  for (int gradient = dq; gradient <= dv; ++gradient) {
    const GradientArray& array = params.gradients[gradient];
    const auto rows = static_cast<unsigned>(gradient == dq ? params.queries : params.keys);
    const auto heads =
        static_cast<unsigned>(params.key_heads * (gradient == dq ? params.group.value : 1));
    for (unsigned at = global_thread_index() / 4; at < params.sequences * heads * rows;
         at += grid_threads() / 4) {
      const auto* const row = reinterpret_cast<const uint4*>(
          row_of<std::uint16_t>(array, at / rows / heads, at / rows % heads, at % rows));
      if (gradient == dq &&
          fabsf(*row_of<const float>(params.logsumexp, at / rows / heads, at / rows % heads,
                                     at % rows)) >= huge_logsumexp<float>) {
        atomicOr(params.needs_redo, redo_all);
      }
#pragma unroll 4
      for (int vector = lane_in_quad(); vector < array.columns / 8; vector += 4) {
        const uint4 words = row[vector];
        for (const unsigned word : {words.x, words.y, words.z, words.w}) {
          found |= __vcmpeq2(word & exponents, exponents);
        }
      }
    }
  }
  if (found != 0) atomicOr(params.needs_redo, 1);
}

}  // namespace

cudaError_t launch_check_and_redo(const WithLoops<Params>& params, const Target& target,
                                  cudaStream_t stream) {
  cudaError_t status = cudaMemsetAsync(params.needs_redo, 0, sizeof(unsigned), stream);
  if (status != cudaSuccess) return status;
  status = launch(find_nonfinite, 8 * target.multiprocessors, 0, target, stream, params);
  return status == cudaSuccess ? launch_redo(params, params.loops, target, stream) : status;
}

cudaError_t launch_prepare(const TensorParams& params, const Target& target, cudaStream_t stream) {
  const std::int64_t heads = params.key_heads * params.group.value;
  const int mask_blocks = packing_blocks(params.packed_mask);
  return launch(params.dtype == DType::f16 ? prepare<__half> : prepare<__nv_bfloat16>,
                grid_for(mask_blocks + (heads * params.query_tiles.count)), 0, target, stream,
                params, Divisor{heads}, mask_blocks);
}

cudaError_t launch_finish(const TensorParams& params, const attention_loops::Params& loops,
                          const Target& target, cudaStream_t stream) {
  MergeBlocks blocks{};
  int all = 0;
  for (const int gradient : {dq, dk, dv}) {
    if (params.sums[gradient].data == nullptr) continue;
    const std::int64_t tiles = (gradient == dq ? params.query_tiles : params.key_tiles).count;
    const std::int64_t heads = params.key_heads * (gradient == dq ? params.group.value : 1);
    const std::int64_t per_tile =
        (params.gradients[gradient].columns + merge_columns - 1) / merge_columns;
    blocks.counts[gradient] = static_cast<int>(heads * tiles * per_tile);
    blocks.tiles[gradient] = Divisor{tiles};
    blocks.per_tile[gradient] = Divisor{per_tile};
    all += blocks.counts[gradient];
  }
  if (all > 0) {
    const cudaError_t status =
        launch_clusters(params.dtype == DType::f16 ? merge<__half> : merge<__nv_bfloat16>, all,
                        merge_threads, 1, 0, target, stream, params, blocks);
    if (status != cudaSuccess) return status;
  }
  return launch_redo(params, loops, target, stream);
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
