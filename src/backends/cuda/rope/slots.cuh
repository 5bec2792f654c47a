#pragma once

// Where a token is appended, and whether a later token is appended there too. Tokens are numbered
// in row-major order over [B, L].

#include "backends/cuda/rope/rope.hpp"

namespace gemmet::detail::cuda::kernels {

/// The last sequence that starts at `row` or before it: -1 and `sequences` are those of padding.
__device__ __forceinline__ std::int64_t sequence_of(const RopeParams& params, std::int64_t row) {
  std::int64_t sequence = -1;
  for (std::int64_t last = params.sequences; sequence < last;) {
    const std::int64_t middle = last - ((last - sequence) / 2);
    if (params.query_starts[middle] <= row) {
      sequence = middle;
    } else {
      last = middle - 1;
    }
  }
  return sequence;
}

/// For packed sequences: finds a row's sequence, and its position if none is given. That of
/// padding becomes -1.
__device__ __forceinline__ void place_in_packed(const RopeParams& params, std::int64_t row,
                                                std::int64_t& sequence, std::int64_t& position) {
  sequence = sequence_of(params, row);
  if (sequence < 0 || sequence == params.sequences) {
    position = -1;
  } else if (!params.positions) {
    position = row - max(params.query_starts[sequence], std::int64_t{0});
  }
}

/// A token's slot among all the caches', or -1 if it appends nothing.
__device__ __forceinline__ std::int64_t slot_of(const RopeParams& params, std::int64_t token) {
  std::int64_t page = token;
  const std::int64_t row = params.rows.divmod(page);
  std::int64_t position = row;
  if (params.positions) {
    position = params.positions.at_offset((page * params.positions_batch) +
                                          (row * params.positions.stride));
  }
  if (params.query_starts) place_in_packed(params, row, page, position);
  if (position < 0 || position >= params.position_bound) return -1;
  if (params.page_table) {
    std::int64_t entry = position;
    position = params.page_size.divmod(entry);
    page = params.page_table.at_offset((page * params.page_table_batch) +
                                       (entry * params.page_table.stride));
  }
  return page >= 0 && page < params.all_pages ? (page * params.page_size.value) + position : -1;
}

/// Whether a later token names this lane's `slot`, which is negative if it has none. A whole warp
/// calls it, and searches for each of its tokens in turn.
__device__ __forceinline__ bool search_later_tokens(const RopeParams& params, std::int64_t token,
                                                    std::int64_t slot) {
  bool is_overridden = false;
  for (unsigned pending = __ballot_sync(~0U, slot >= 0); pending != 0;) {
    const int leader = __ffs(static_cast<int>(pending)) - 1;
    const std::int64_t its_token = __shfl_sync(~0U, token, leader);
    const std::int64_t its_slot = __shfl_sync(~0U, slot, leader);
    bool found = false;
#pragma unroll 1
    for (std::int64_t first = its_token + 1; first < params.tokens && !found; first += 32) {
      const std::int64_t later = first + (threadIdx.x % 32);
      found = __any_sync(~0U, later < params.tokens && slot_of(params, later) == its_slot);
    }
    if (token == its_token) is_overridden = found;
    pending &= ~__ballot_sync(~0U, token == its_token);
  }
  return is_overridden;
}

}  // namespace gemmet::detail::cuda::kernels
