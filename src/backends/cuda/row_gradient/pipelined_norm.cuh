#pragma once

// The gradients of the row norms, in one pass over contiguous rows. A persistent block takes
// several rows at a time, each on a group of threads. A thread keeps its columns' scale, dscale and
// dbias in registers. That leaves few threads, so rows reach them through a pipeline of cp.async,
// which keeps enough bytes in flight whatever the rows' dtypes and alignment.
//
// `Columns` is a thread's share of its block's columns, and does a row's arithmetic:
//
//   fetch    starts to copy the row's inputs to a slot of the pipeline
//   begin    takes a row that has landed
//   sums     this thread's NormSums
//   finish   adds to dscale and dbias, and stores dx
//   spill    writes one of those sums to shared memory, by column

#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/norm/widen.cuh"
#include "backends/cuda/row_gradient/norm_backward.cuh"

namespace gemmet::detail::cuda::kernels {

/// Where a block's columns lie in an array. These wait in shared memory, as registers are short.
struct alignas(16) BlockRows {
  __device__ __forceinline__ char* at(unsigned row) const {
    char* const address = first + (row * pitch);
    __builtin_assume(__isGlobal(address));
    return address;
  }
  char* first;
  std::int64_t pitch;
};

struct BlockArrays {
  BlockRows x;
  BlockRows residual;
  BlockRows dout;
  BlockRows dsum;
  BlockRows dx;
  BlockRows dresidual;
  const char* scale;
};

/// The last rows go first, as the kernel before is likely to have left those in the L2 cache.
__device__ __forceinline__ BlockArrays arrays_of(const NormBackwardParams& params,
                                                 const NormBackwardOffsets& start,
                                                 int first_column) {
  const NormBackwardOffsets& pitch = params.row_pitch;
  const NormBackwardOffsets last = advanced(start, pitch, params.line_rows - 1);
  const auto of = [&](const TypedArray& array, std::int64_t at, std::int64_t step) -> BlockRows {
    return {static_cast<char*>(array.data) + ((at + first_column) * element_bytes(array)),
            -step * element_bytes(array)};
  };
  return {
      of(params.x, last.x, pitch.x),          of(params.residual, last.residual, pitch.residual),
      of(params.dout, last.dout, pitch.dout), of(params.dsum, last.dsum, pitch.dsum),
      of(params.dx, last.dx, pitch.dx),       of(params.dresidual, last.dresidual, pitch.dresidual),
      of(params.scale, start.scale, 0).first};
}

__device__ __forceinline__ int skew_of(const char* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % 16);
}

/// Starts to copy up to a vector, and fills the rest with zeros. A broadcast row goes through the
/// L1 cache, as it would crowd one slice of the L2.
__device__ __forceinline__ void fetch_vector(unsigned to, const char* from, int bytes,
                                             bool is_broadcast) {
  if (is_broadcast) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
  }
}

/// Starts to copy the aligned vectors that cover a row's `columns`, `Batch` to a thread at a time.
template <int Batch>
__device__ __forceinline__ void fetch_row(const PipelinedArray& array, const BlockRows& rows,
                                          int row, int columns, const RowGroup<true>& group,
                                          char* slot) {
  if (array.data == nullptr) return;
  const char* const first = rows.at(row);
  const int skew = skew_of(first);
  const int end = skew + (columns * element_bytes(array));
  const char* const from = first - skew;
  // The first of those vectors may start before the array.
  const int begin = reinterpret_cast<std::uintptr_t>(from) < array.span.begin ? 16 : 0;
#pragma unroll 1
  for (int byte = skew + (2 * group.thread); byte < min(begin, end); byte += 2 * group.threads) {
    *reinterpret_cast<std::uint16_t*>(slot + array.offset + byte) =
        *reinterpret_cast<const std::uint16_t*>(from + byte);
  }
  const unsigned to = shared_address(slot) + array.offset;
  const int step = 16 * group.threads;
#pragma unroll 1
  for (int byte = begin + (16 * group.thread); byte < end;) {
#pragma unroll
    for (int i = 0; i < Batch; ++i, byte += step) {
      if (byte >= end) break;
      fetch_vector(to + byte, from + static_cast<unsigned>(byte), min(end - byte, 16),
                   rows.pitch == 0);
    }
  }
}

/// Adds up the sums of a block's groups, which lie in shared memory as [group][2][pitch], a quad at
/// a time.
__device__ __forceinline__ void merge_groups(const NormBackwardParams& params, int cluster,
                                             int first_column, int columns, int pitch) {
  const std::int64_t length = params.columns.count;
  const int end = params.dbias.data != nullptr ? 2 * pitch : pitch;
#pragma unroll 1
  for (int at = quad * threadIdx.x; at < end; at += quad * blockDim.x) {
    Chunk<float, quad> sums{};
#pragma unroll 4
    for (int group = 0; group < params.rows_per_block; ++group) {
      const auto own = as_chunk<float>(
          *reinterpret_cast<const uint4*>(dynamic_shared<float>() + (2 * group * pitch) + at));
#pragma unroll
      for (int i = 0; i < quad; ++i) sums.values[i] += own.values[i];
    }
    const bool is_bias = at >= pitch;
    const int column = is_bias ? at - pitch : at;
    if (params.partials == nullptr) {
      *reinterpret_cast<Chunk<float, quad>*>(dynamic_shared<float>() + at) = sums;
      continue;
    }
    float* const partials = static_cast<float*>(params.partials) +
                            (((2 * std::int64_t{cluster}) + is_bias) * length) + first_column;
    if (length % quad == 0) {
      *reinterpret_cast<Chunk<float, quad>*>(partials + column) = sums;
    } else {
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        if (column + i < columns) partials[column + i] = sums.values[i];
      }
    }
  }
  if (params.partials != nullptr) return;
  __syncthreads();
  const NormBackwardOffsets start = params.groups.offsets(cluster);
#pragma unroll 1
  for (int column = threadIdx.x; column < columns; column += blockDim.x) {
    const auto at = advanced(start, params.columns.dims[0].strides, first_column + column);
    store_parameter(params, false, at, dynamic_shared<float>()[column]);
    store_parameter(params, true, at, dynamic_shared<float>()[pitch + column]);
  }
}

template <class Columns>
__global__ void __launch_bounds__(Columns::most_threads, 1)
    pipelined_norm(const __grid_constant__ NormBackwardParams params) {
  __shared__ NormSums<float> slots[2][most_blocks_per_row * Columns::most_threads / 32];
  __shared__ BlockArrays arrays;
  static_assert(sizeof slots + sizeof arrays <= norm_static_shared_bytes);
  const RowGroup<true> group{params.row_threads, params.blocks_per_row};
  const int first_column = group.block * params.block_columns;
  const int columns =
      min(params.block_columns, static_cast<int>(params.columns.count) - first_column);
  int line = group.cluster;
  const int part = params.line_parts.divmod(line);
  if (threadIdx.x == 0) {
    NormBackwardOffsets start{};
    if (params.rows.rank > 0) start = params.rows.offsets(line % params.rows.count);
    if (params.groups.rank > 0)
      start = advanced(start, params.groups.offsets(line / params.rows.count), 1);
    arrays = arrays_of(params, start, first_column);
  }
  __syncthreads();
  Columns own{params, arrays, group, columns};
  const int rows = params.line_rows;
  const int row_step = params.line_parts.size() * params.rows_per_block;
  const auto slot_of = [&](int stage) {
    return dynamic_shared() + (((stage * params.rows_per_block) + group.index) * params.slot_bytes);
  };
  const auto fetch = [&](int row, int stage) {
    if (row < rows) own.fetch(row, slot_of(stage));
  };

  int row = (part * params.rows_per_block) + group.index;
  pdl_wait();
  fetch(row, 0);
  own.load_scales();
  group.wait_for_cluster();

  int parity = 0;
  static_assert(norm_stages == 2);
  for (int stage = 0; row - group.index < rows; row += row_step, stage ^= 1) {
    cp_async_wait_all();
    // It also frees the other stage.
    if (Columns::shares_copies) group.sync();
    fetch(row + row_step, stage ^ 1);
    // A group with no row goes through the motions, on whatever its slot holds.
    own.begin(row, slot_of(stage));
    NormGradientRow<float> coefficients = begin_gradients<float>(params);
    settle(coefficients, group, slots, parity, [&] { return own.sums(coefficients); });
    if (row < rows) own.finish(coefficients, row);
  }

  // The next kernel finds no registers before this one ends, and costs time while it waits.
  pdl_trigger();
  if (params.dscale.data == nullptr && params.dbias.data == nullptr) return;
  __syncthreads();
  const int pitch = (columns + quad - 1) & -quad;
  float* const sums = dynamic_shared<float>() + (2 * group.index * pitch);
  own.spill(own.dscales, sums);
  if (params.dbias.data != nullptr) own.spill(own.dbiases, sums + pitch);
  __syncthreads();
  merge_groups(params, group.cluster, first_column, columns, pitch);
}

template <class Columns>
cudaError_t launch_pipelined(const NormBackwardParams& params, const Target& target,
                             cudaStream_t stream) {
  const auto blocks =
      static_cast<unsigned>(params.groups.count * params.parts * params.blocks_per_row);
  const cudaError_t status =
      launch_clusters(pipelined_norm<Columns>, blocks, params.row_threads * params.rows_per_block,
                      params.blocks_per_row, params.shared_bytes, target, stream, params);
  return status != cudaSuccess ? status : launch_norm_merge(params, target, stream);
}

template <class Columns>
PipelinedNorm pipelined_norm_of(const NormBackwardParams& params, const Target& target) {
  if (!allow_shared_memory(pipelined_norm<Columns>,
                           opt_in_shared_bytes() - norm_static_shared_bytes)) {
    return {};
  }
  if (params.blocks_per_row == 1) return {launch_pipelined<Columns>, target.multiprocessors};
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(params.blocks_per_row), 1, 1};
  const cudaLaunchConfig_t launch{dim3(params.blocks_per_row),
                                  dim3(params.row_threads),
                                  static_cast<std::size_t>(params.shared_bytes),
                                  nullptr,
                                  &cluster,
                                  1};
  int resident = 0;
  const bool is_allowed =
      card_allows(cudaOccupancyMaxActiveClusters(&resident, pipelined_norm<Columns>, &launch),
                  "cudaOccupancyMaxActiveClusters");
  return {is_allowed && resident > 0 ? launch_pipelined<Columns> : nullptr, resident};
}

}  // namespace gemmet::detail::cuda::kernels
