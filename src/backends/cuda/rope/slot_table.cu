// Finds the tokens whose slot a later token names, by a hash table with linear probing. An entry
// holds the last token so far that names its slot.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/rope/slots.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int block_table_bits = 11;
constexpr int block_table_threads = 1 << (block_table_bits - 1);

__device__ __forceinline__ void insert(const SlotTable& table, int token) {
  const std::int64_t slot = table.slots[token];
  if (slot < 0) return;
  // Fibonacci hashing spreads runs of slots, and pages at any stride.
  auto at = static_cast<unsigned>((slot * 0x9e3779b97f4a7c15ULL) >> (64 - table.entry_bits));
  for (;; at = (at + 1) & ((1U << table.entry_bits) - 1)) {
    const int holder = atomicCAS(table.entries + at, -1, token);
    if (holder < 0) return;
    if (table.slots[holder] == slot) break;
  }
  // In whatever order they come, each token but the last loses once.
  table.is_overridden[min(atomicMax(table.entries + at, token), token)] = true;
}

/// For a token a thread, with the table in shared memory.
__global__ void __launch_bounds__(block_table_threads)
    block_table_kernel(const __grid_constant__ RopeParams params) {
  __shared__ std::int64_t slots[block_table_threads];
  __shared__ std::int32_t entries[2 * block_table_threads];
  const SlotTable table{slots, params.slot_table.is_overridden, entries, block_table_bits};
  const auto token = static_cast<int>(threadIdx.x);
  for (int at = token; at < 2 * block_table_threads; at += static_cast<int>(blockDim.x))
    entries[at] = -1;
  pdl_wait_and_trigger();
  slots[token] = token < params.tokens ? slot_of(params, token) : -1;
  if (token < params.tokens) table.is_overridden[token] = false;
  __syncthreads();
  insert(table, token);
}

__global__ void __launch_bounds__(block_threads)
    clear_table_kernel(const __grid_constant__ RopeParams params) {
  const SlotTable& table = params.slot_table;
  const std::int64_t token = global_thread_index();
  pdl_wait_and_trigger();
  for (std::int64_t at = token; at < 1 << table.entry_bits; at += grid_threads())
    table.entries[at] = -1;
  if (token >= params.tokens) return;
  table.slots[token] = slot_of(params, token);
  table.is_overridden[token] = false;
}

__global__ void __launch_bounds__(block_threads)
    insert_kernel(const SlotTable table, std::int64_t tokens) {
  pdl_wait_and_trigger();
  if (global_thread_index() < tokens) insert(table, static_cast<int>(global_thread_index()));
}

}  // namespace

cudaError_t fill_slot_table(const RopeParams& params, const Target& target, cudaStream_t stream) {
  if (params.tokens <= block_table_threads) {
    const int threads = (static_cast<int>(params.tokens) + 31) / 32 * 32;
    return launch_clusters(block_table_kernel, 1, threads, 1, 0, target, stream, params);
  }
  const unsigned grid = grid_for_threads(params.tokens);
  const cudaError_t status = launch(clear_table_kernel, grid, 0, target, stream, params);
  if (status != cudaSuccess) return status;
  return launch(insert_kernel, grid, 0, target, stream, params.slot_table, params.tokens);
}

}  // namespace gemmet::detail::cuda::kernels
