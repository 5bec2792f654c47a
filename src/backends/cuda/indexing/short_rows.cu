// A gather of short, unaligned rows into a dense out. The aligned vectors that cover a block's rows
// go to shared memory by cp.async, so that many are in flight. Each of out's vectors is then
// shifted out of one row, or spliced from two.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/indexing/units.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The 16 bytes at any offset in the block's shared memory.
__device__ __forceinline__ Chunk<std::uint32_t, 4> staged_at(int offset) {
  const uint4* const first = dynamic_shared<uint4>() + (offset >> 4);
  return funnel_shifted<std::uint32_t, 4>({first[0], first[1]}, offset & 15);
}

/// `row` is null for a bad index, whose slice is 0.
__device__ __forceinline__ void stage_vector(const ShortRowsParams& params, std::uintptr_t row,
                                             int vector, char* to) {
  const std::uintptr_t from = (row & ~std::uintptr_t{15}) + (16 * vector);
  if (row == 0) {
    *reinterpret_cast<uint4*>(to) = {};
  } else if (from >= params.span.begin && from + 16 <= params.span.end) {
    if (from < row + params.row_bytes.size()) cp_async_16(to, reinterpret_cast<const void*>(from));
  } else {
#pragma unroll 1
    for (std::uintptr_t at = max(from, row); at < min(from + 16, row + params.row_bytes.size());
         ++at) {
      to[at - from] = *reinterpret_cast<const char*>(at);
    }
  }
}

__global__ void __launch_bounds__(block_threads, 6)
    short_rows_kernel(const __grid_constant__ ShortRowsParams params) {
  __shared__ std::uintptr_t sources[block_threads];
  const std::int64_t first_row = std::int64_t{blockIdx.x} * params.block_rows;
  const auto rows = static_cast<int>(min(params.rows - first_row, std::int64_t{params.block_rows}));
  pdl_wait_and_trigger();
  if (threadIdx.x < rows) {
    const std::int64_t index = params.indices[first_row + threadIdx.x];
    const bool is_valid = is_below(index, params.bound);
    if (!is_valid) params.fault.report(BadIndex::gather);
    sources[threadIdx.x] = is_valid ? params.table + (index * params.table_row_bytes) : 0;
  }
  __syncthreads();
  for (int item = threadIdx.x; item < rows * params.row_vectors.size(); item += block_threads) {
    int row = item;
    const int vector = params.row_vectors.divmod(row);
    stage_vector(params, sources[row], vector, dynamic_shared() + (16 * item));
  }
  cp_async_wait_all();
  __syncthreads();

  const auto start_of = [&](int row) {
    return (16 * row * params.row_vectors.size()) + static_cast<int>(sources[row] % 16);
  };
  const int row_bytes = params.row_bytes.size();
  const int bytes = rows * row_bytes;
  char* const out = params.out + (first_row * row_bytes);
  for (int at = 16 * threadIdx.x; at + 16 <= bytes; at += 16 * block_threads) {
    int row = at;
    const int within = params.row_bytes.divmod(row);
    const int left = row_bytes - within;
    Chunk<std::uint32_t, 4> words = staged_at(start_of(row) + within);
    if (left < 16) {
      const Chunk<std::uint32_t, 4> next = staged_at(start_of(row + 1) - left);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const std::uint32_t kept = __funnelshift_lc(~0U, 0, 8 * max(left - (4 * i), 0));
        words.values[i] = (words.values[i] & kept) | (next.values[i] & ~kept);
      }
    }
    *reinterpret_cast<Chunk<std::uint32_t, 4>*>(out + at) = words;
  }
  if (threadIdx.x < bytes % 16) {
    const int back = 1 + static_cast<int>(threadIdx.x);
    out[bytes - back] = dynamic_shared()[start_of(rows - 1) + row_bytes - back];
  }
}

}  // namespace

cudaError_t launch_short_rows(const ShortRowsParams& params, const Target& target,
                              cudaStream_t stream) {
  // The last row's reads run one vector past it.
  const std::size_t shared_bytes = 16 * ((params.block_rows * params.row_vectors.value) + 1);
  return launch(short_rows_kernel, grid_for(((params.rows - 1) / params.block_rows) + 1),
                shared_bytes, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels
