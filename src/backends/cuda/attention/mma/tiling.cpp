#include "backends/cuda/attention/mma/tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::AttentionParams;
using kernels::Divisor;
using kernels::mma_attention::mma_rows;
using kernels::mma_attention::most_splits;
using kernels::mma_attention::Params;
using kernels::mma_attention::partial_padding;
using kernels::mma_attention::prefill_keys;
using kernels::mma_attention::prefill_warps;

/// The least keys of a split that is not needed to fill the card.
constexpr int long_split_keys = 2048;

int log2_of(int count) { return std::bit_width(static_cast<unsigned>(count)) - 1; }

/// A problem, cut into one kernel's tiles.
struct Cut {
  Cut(const MmaProblem& problem, MmaKernel kernel) : is_decode(kernel == MmaKernel::decode) {
    const AttentionParams& attention = problem.attention;
    size = kernels::mma_attention::padded_size(
        static_cast<int>(std::max(attention.head_size, attention.value_size)));
    tile_rows =
        is_decode ? mma_rows : prefill_warps * kernels::mma_attention::prefill_warp_rows(size);
    const std::int64_t rows = attention.queries * attention.group.value;
    most_rows = static_cast<int>(std::min<std::int64_t>(rows, tile_rows));
    const std::int64_t row_tiles = divide_up<std::int64_t>(rows, tile_rows);
    // As QueryTiles counts them.
    tiles_per_head = problem.packs_queries ? row_tiles + attention.sequences + 2 : row_tiles;
    heads = attention.key_heads * (problem.packs_queries ? 1 : attention.sequences);
    busy_tiles = heads * std::max(row_tiles, problem.packs_queries ? attention.sequences : 0);
    keys = std::min(attention.keys, attention.before + attention.after +
                                        std::min<std::int64_t>(attention.queries, tile_rows));
  }

  int slab_bytes() const { return mma_rows * size * 2; }
  int partial_bytes() const { return (size + partial_padding) * 4; }

  int shared_bytes(const MmaTiling& tiling) const {
    if (!is_decode) return (tile_rows + (2 * prefill_keys)) * size * 2;
    const int slabs = 1 + (tiling.warps * kernels::mma_attention::decode_stages(size) * 2);
    const int inbox_rows = tiling.merges_in_cluster ? most_rows + tiling.splits - 1 : 0;
    return (slabs * slab_bytes()) + kernels::mma_attention::decode_header_bytes +
           (inbox_rows * partial_bytes());
  }

  /// A shorter split would leave warps with no keys, or cost more to merge than it saves.
  int short_split_keys(int warps) const { return is_decode ? warps * mma_rows : 4 * prefill_keys; }

  /// The splits that give the card so many blocks.
  int splits_for(int blocks, int least_keys) const {
    return static_cast<int>(
        std::clamp<std::int64_t>(std::min(blocks / busy_tiles, keys / least_keys), 1, most_splits));
  }

  /// Decoding is fastest with one block on each SM, as those that share one fall behind the others.
  /// A second block of many rows helps, unless its partials outweigh its keys.
  int filling_splits(int warps, const MmaCard& card) const {
    const int one_each = splits_for(card.multiprocessors, short_split_keys(warps));
    if (is_decode) return one_each;
    return std::max(one_each, splits_for(2 * card.multiprocessors,
                                         std::max(short_split_keys(warps), 8 * most_rows)));
  }

  bool is_decode;
  int size;
  int tile_rows;
  int most_rows;
  std::int64_t tiles_per_head;
  std::int64_t heads;
  /// In all, without those that packed sequences leave empty.
  std::int64_t busy_tiles;
  /// The most that a tile can keep.
  std::int64_t keys;
};

bool is_possible(const MmaTiling& tiling, const Cut& cut, const MmaCard& card) {
  const double tiles = static_cast<double>(cut.heads) * static_cast<double>(cut.tiles_per_head);
  const bool has_partials = tiling.splits > 1 && !tiling.merges_in_cluster;
  // A last section may all but double the blocks.
  return cut.shared_bytes(tiling) <= card.shared_bytes &&
         2 * tiles * tiling.splits <= static_cast<double>(int32_limit) &&
         (tiling.splits == 1 ||
          cut.keys >= std::int64_t{tiling.splits} * cut.short_split_keys(tiling.warps)) &&
         (!tiling.merges_in_cluster ||
          (cut.is_decode && tiling.splits > 1 &&
           tiling.splits <=
               std::min(card.most_cluster_blocks, kernels::mma_attention::most_cluster_splits))) &&
         (!has_partials || tiles * cut.most_rows * tiling.splits * cut.partial_bytes() <=
                               static_cast<double>(card.workspace_bytes));
}

MmaTiling best_decode_tiling(const MmaProblem& problem, const Cut& cut, const MmaCard& card) {
  const int cluster =
      std::min(card.most_cluster_blocks, kernels::mma_attention::most_cluster_splits);
  const std::int64_t tile_bytes = cut.keys * cut.size * 4;
  // A cluster merges sooner than a second kernel, but is confined to one GPC and its bandwidth.
  const int filling = cut.filling_splits(4, card);
  if (const int splits = std::min(filling, cluster); splits > 2 && tile_bytes <= splits << 17) {
    return {4, splits, true};
  }
  const int warps = cut.keys > 256 && cut.size <= 128 ? 8 : 4;
  const int splits = cut.filling_splits(warps, card);
  // Unused splits cost little if their blocks are small, and wait for no cluster.
  const std::int64_t long_splits = cut.keys / long_split_keys;
  if (!problem.has_fixed_keys && problem.attention.sequences > 1 && long_splits >= 4 &&
      splits < 8) {
    return {4, static_cast<int>(std::min<std::int64_t>(long_splits, 8)), false};
  }
  return {warps, splits, splits == 2 && cluster >= 2};
}

/// The heads whose keys fit a third of the L2 cache, made even among the sections. Tiles that
/// are all as long need none.
std::int64_t section_heads(const AttentionParams& attention, const Cut& cut, const MmaCard& card) {
  if (cut.is_decode || attention.after == AttentionParams::no_bound) return 1;
  const std::int64_t head_bytes = 2 * attention.keys * (attention.head_size + attention.value_size);
  const std::int64_t most =
      std::max<std::int64_t>(card.cache_bytes / 3 / std::max<std::int64_t>(head_bytes, 1), 1);
  return divide_up(cut.heads, divide_up(cut.heads, most));
}

}  // namespace

std::string MmaTiling::name() const {
  return std::to_string(warps) + "x" + std::to_string(splits) + (merges_in_cluster ? "c" : "");
}

std::vector<MmaTiling> mma_tilings(const MmaProblem& problem, MmaKernel kernel,
                                   const MmaCard& card) {
  const Cut cut{problem, kernel};
  std::vector<MmaTiling> all;
  const auto add = [&](const MmaTiling& tiling) {
    if (is_possible(tiling, cut, card) && std::ranges::find(all, tiling) == all.end()) {
      all.push_back(tiling);
    }
  };
  add(cut.is_decode ? best_decode_tiling(problem, cut, card)
                    : MmaTiling{prefill_warps, cut.filling_splits(prefill_warps, card), false});
  for (const int warps : {4, 8, 2}) {
    if (!cut.is_decode && warps != prefill_warps) continue;
    const int filling = cut.filling_splits(warps, card);
    for (const int splits :
         {filling, std::min(filling, 8), filling / 2, 2 * filling, 4 * filling, 1}) {
      if (splits < 1 || splits > most_splits) continue;
      add({warps, splits, true});
      add({warps, splits, false});
    }
  }
  return all;
}

Params mma_params(const MmaProblem& problem, MmaKernel kernel, const MmaTiling& tiling,
                  const MmaCard& card) {
  const AttentionParams& attention = problem.attention;
  const Cut cut{problem, kernel};
  Params params;
  static_cast<AttentionParams&>(params) = attention;
  constexpr int far = 2 * kernels::mma_attention::most_count;
  const auto steps_of = [&](const kernels::HeadArray& array) {
    return kernels::mma_attention::KeySteps{
        problem.is_paged ? static_cast<int>(2 * array.batch) : 0, static_cast<int>(2 * array.row)};
  };
  params.k_steps = steps_of(attention.k);
  params.v_steps = steps_of(attention.v);
  params.table_step =
      static_cast<int>(attention.page_table.stride * (attention.page_table.is_wide ? 8 : 4));
  if (!problem.is_paged) {
    params.all_pages = 1;
    params.page_size = Divisor{far};
  }
  params.pages_hold_slabs = params.page_size.value % mma_rows == 0;
  params.reach_before = static_cast<int>(std::min<std::int64_t>(attention.before, far));
  params.reach_after = static_cast<int>(std::min<std::int64_t>(attention.after, far));
  params.mask_step = problem.mask_step;
  params.mask_has_vectors = problem.mask_has_vectors;

  params.size = cut.size;
  params.keys_fill_size = attention.head_size > cut.size / 4 * 3;
  params.values_fill_size = attention.value_size > cut.size / 4 * 3;
  params.tile_rows = cut.tile_rows;
  params.most_rows = cut.most_rows;
  params.tile_keys_log = log2_of(cut.is_decode ? mma_rows : prefill_keys);

  params.tiles = Divisor{cut.tiles_per_head};
  params.section_heads = Divisor{section_heads(attention, cut, card)};
  params.splits = Divisor{tiling.splits};
  params.heads_per_sequence = Divisor{attention.key_heads};
  params.heads = static_cast<int>(cut.heads);
  params.filling_splits = problem.has_fixed_keys
                              ? tiling.splits
                              : std::min(tiling.splits, cut.filling_splits(tiling.warps, card));
  params.short_split_log = log2_of(cut.short_split_keys(tiling.warps));
  params.long_split_log = log2_of(long_split_keys);
  params.merges_in_cluster = tiling.merges_in_cluster;
  params.merge_lanes_log = std::bit_width(static_cast<unsigned>(tiling.splits - 1) /
                                          kernels::mma_attention::merge_batch);

  params.blocks = static_cast<unsigned>(round_up(cut.heads, params.section_heads.value) *
                                        cut.tiles_per_head * tiling.splits);
  params.warps = tiling.warps;
  params.shared_bytes = cut.shared_bytes(tiling);
  return params;
}

std::size_t partial_bytes(const Params& params) {
  if (params.splits.value == 1 || params.merges_in_cluster) return 0;
  return std::size_t{params.blocks} * params.most_rows * (params.size + partial_padding) * 4;
}

kernels::mma_attention::Scaling scaling_of(const AttentionParams& attention) {
  kernels::mma_attention::Scaling scaling;
  scaling.has_softcap = attention.softcap != 0;
  if (scaling.has_softcap) scaling.capped = static_cast<float>(attention.scale / attention.softcap);
  const double factor = scaling.has_softcap ? attention.softcap : attention.scale;
  scaling.factor = static_cast<float>(factor);
  const bool adds_mask = attention.mask.data != nullptr && attention.mask_dtype != DType::u8;
  // Only a positive factor keeps the logits' order, and the exponent's must be a normal number.
  scaling.multiplies = !adds_mask && (factor < 0x1p-60 || factor > 0x1p60);
  scaling.is_plain = !scaling.has_softcap && !scaling.multiplies && attention.mask.data == nullptr;
  const double unit = adds_mask || scaling.multiplies ? 1 : factor;
  scaling.unit = static_cast<float>(unit);
  scaling.binary_unit = static_cast<float>(unit * std::numbers::log2e);
  return scaling;
}

}  // namespace gemmet::detail::cuda
