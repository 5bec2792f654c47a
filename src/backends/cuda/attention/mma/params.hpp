#pragma once

// Attention on mma.sync and cp.async, in f16 and bf16. A row is one query of one head. The rows
// that share a key head are packed into tiles, query by query, so a group reads its keys once.
//
// In the prefill kernel each warp has its own rows, and the block shares the keys. In the decode
// kernel a tile is one MMA's 16 rows, and each warp streams its own keys. Either may also split a
// tile's keys among blocks (split-KV), whose partial results are merged by their log-sum-exp.

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels::mma_attention {

/// Kernels count keys and rows in 32 bits, with room for sums of places and bounds.
inline constexpr int most_count = 1 << 29;

/// An MMA's rows of q, and its keys in the product with v.
inline constexpr int mma_rows = 16;

/// The sizes that kernels are built for. Smaller heads are filled up with zeros.
constexpr int padded_size(int size) { return size <= 64 ? 64 : (size <= 128 ? 128 : 256); }

/// A row's partial result is its weighted sums, its maximum and its sum, in f32. The padding keeps
/// eight rows in different banks.
inline constexpr int partial_padding = 8;

/// The splits that one lane merges from the workspace. A warp merges all.
inline constexpr int merge_batch = 4;
inline constexpr int most_splits = 32 * merge_batch;

inline constexpr int prefill_warps = 4;
inline constexpr int prefill_keys = 64;
/// On an SM, as their registers allow.
constexpr int prefill_blocks(int size) { return size <= 64 ? 3 : 2; }
constexpr int prefill_warp_rows(int size) { return size <= 128 ? 2 * mma_rows : mma_rows; }

/// For batch invariance: see segments.cu.
inline constexpr int segment_keys = 2 * prefill_keys;

inline constexpr int most_decode_warps = 8;
inline constexpr int most_cluster_splits = 8;
/// The shared memory between the stages and the inbox.
inline constexpr int decode_header_bytes = 528;
inline constexpr int decode_stages = 2;

/// How a dot product becomes a logit. Where it can, the scale is left to the exponent's FMA.
struct Scaling {
  /// With a softcap, the factor inside the tanh.
  float capped = 0;
  bool has_softcap = false;
  /// It is applied if `adds_mask` or `multiplies` is set, and else is the `unit`.
  float factor = 1;
  bool adds_mask = false;
  bool multiplies = false;
  /// No softcap, mask or multiplication.
  bool is_plain = true;
  /// What a logit of 1 is worth: positive, in natural and in binary logarithms.
  float unit = 1;
  float binary_unit = 1;
};

/// The strides of k or v, in bytes. A dense array is one page that holds any number of keys.
struct KeySteps {
  int page = 0;
  int row = 0;
};

struct Params : AttentionParams {
  KeySteps k_steps;
  KeySteps v_steps;
  /// The bytes from one entry of the page table to the next.
  int table_step = 0;
  /// Whether no MMA's keys straddle two pages.
  bool pages_hold_slabs = true;
  Scaling scaling;
  /// `before` and `after`, for 32-bit arithmetic.
  int reach_before = 0;
  int reach_after = 0;
  /// The bytes from one key of the mask to the next, and whether four make an aligned vector.
  int mask_step = 0;
  bool mask_has_vectors = false;

  int size = 0;
  /// Whether the last quarter of the padded size holds anything.
  bool keys_fill_size = true;
  bool values_fill_size = true;

  int tile_rows = 0;
  /// The most that any tile has.
  int most_rows = 0;
  int tile_keys_log = 0;

  /// A block's index is [section, tile, head of the section, split]. A head is a key head of one
  /// sequence, or of all packed ones. A section's keys fit the L2 cache together.
  Divisor tiles;
  Divisor section_heads;
  Divisor splits;
  Divisor heads_per_sequence;
  int heads = 0;

  /// How many splits a tile uses follows from the keys that it finds. Up to `filling_splits`, which
  /// fill the card, each has at least the short length. Further ones keep a long sequence from
  /// outlasting the others, and have at least the long length.
  int filling_splits = 1;
  int short_split_log = 0;
  int long_split_log = 0;
  /// The splits merge in their cluster's shared memory, or else here: [tile, row, split, partial].
  bool merges_in_cluster = false;
  float* partials = nullptr;
  /// The lanes that share the splits of four columns, in the merge from the workspace.
  int merge_lanes_log = 0;

  unsigned blocks = 0;
  int warps = 0;
  int shared_bytes = 0;

  /// For segments that go to the workspace: the most that a tile has, and the blocks that share
  /// them.
  int most_segments = 0;
  int segment_blocks = 1;
};

Launcher<Params> decode_launcher(DType dtype, int size);
Launcher<Params> prefill_launcher(DType dtype, int size);
Launcher<Params> segments_launcher(DType dtype, int size);

/// Enqueues the merge of `partials`, if there are any.
cudaError_t launch_merge(DType dtype, const Params& params, const Target& target,
                         cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::mma_attention
