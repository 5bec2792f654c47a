#pragma once

// How the kernels' blocks share out a problem. Its lengths are not known yet, only their bounds.

#include <string>
#include <vector>

#include "backends/cuda/attention/mma/params.hpp"

namespace gemmet::detail::cuda {

/// The last two are batch-invariant: a block folds its segments, or leaves them in the workspace.
enum class MmaKernel : std::uint8_t { decode, prefill, in_order, segments };

/// What tilings need to know of the card.
struct MmaCard {
  int multiprocessors;
  int most_cluster_blocks;
  /// The most that a block can have.
  int shared_bytes;
  std::int64_t cache_bytes;
  double bytes_per_second;
  std::size_t workspace_bytes;
};

/// A problem that the kernels take. `attention` has no pointers yet to tell its options by.
struct MmaProblem {
  kernels::AttentionParams attention;
  bool is_paged;
  bool packs_queries;
  /// Whether each sequence has all the keys that it can have.
  bool has_fixed_keys;
  int mask_step;
  bool mask_has_vectors;
};

/// A variant of either kernel.
struct MmaTiling {
  int warps;
  /// The most blocks that share a tile's keys.
  int splits;
  bool merges_in_cluster;

  /// Such as "4x8c": the warps, the splits, and whether those are a cluster.
  std::string name() const;
  friend bool operator==(const MmaTiling&, const MmaTiling&) = default;
};

/// Those that fit the card, the best first.
std::vector<MmaTiling> mma_tilings(const MmaProblem& problem, MmaKernel kernel,
                                   const MmaCard& card);

/// All but what a run is given.
kernels::mma_attention::Params mma_params(const MmaProblem& problem, MmaKernel kernel,
                                          const MmaTiling& tiling, const MmaCard& card);
std::size_t partial_bytes(const kernels::mma_attention::Params& params);

/// From a run's scale and softcap.
kernels::mma_attention::Scaling scaling_of(const kernels::AttentionParams& attention);

}  // namespace gemmet::detail::cuda
