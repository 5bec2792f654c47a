#include "backends/cuda/attention/mma/tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/cuda/common/shared_memory.hpp"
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

int sm_shared_bytes(const MmaCard& card) {
  return card.shared_bytes + kernels::reserved_shared_bytes;
}

int tile_rows_of(MmaKernel kernel, int size) {
  if (kernel == MmaKernel::decode) return mma_rows;
  return prefill_warps * (kernel == MmaKernel::prefill
                              ? kernels::mma_attention::prefill_warp_rows(size)
                              : mma_rows);
}

/// A problem, cut into one kernel's tiles.
struct Cut {
  Cut(const MmaProblem& problem, MmaKernel kernel) : is_decode(kernel == MmaKernel::decode) {
    const AttentionParams& attention = problem.attention;
    size = kernels::mma_attention::padded_size(
        static_cast<int>(std::max(attention.head_size, attention.value_size)));
    tile_rows = tile_rows_of(kernel, size);
    const std::int64_t rows = attention.queries * attention.group.value;
    most_rows = static_cast<int>(std::min<std::int64_t>(rows, tile_rows));
    const std::int64_t row_tiles = divide_up<std::int64_t>(rows, tile_rows);
    tiles_per_head =
        problem.packs_queries ? kernels::packed_tiles(row_tiles, attention.sequences) : row_tiles;
    heads = attention.key_heads * (problem.packs_queries ? 1 : attention.sequences);
    key_streams = attention.key_heads * attention.sequences;
    busy_tiles = heads * std::max(row_tiles, problem.packs_queries ? attention.sequences : 0);
    keys = std::min(attention.keys, attention.before + attention.after +
                                        std::min<std::int64_t>(attention.queries, tile_rows));
  }

  int slab_bytes() const { return mma_rows * size * 2; }
  int partial_bytes() const { return (size + partial_padding) * 4; }

  int shared_bytes(const MmaTiling& tiling) const {
    if (!is_decode) return (tile_rows + (2 * prefill_keys)) * size * 2;
    const int slabs = 1 + (tiling.warps * kernels::mma_attention::decode_stages * 2);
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

  /// The blocks of four warps that an SM holds.
  int resident_blocks(const MmaCard& card) const {
    if (!is_decode) return kernels::mma_attention::prefill_blocks(size);
    const int fitting =
        sm_shared_bytes(card) / (shared_bytes({4, 1, false}) + kernels::reserved_shared_bytes);
    return std::clamp(fitting, 1, 4);
  }

  bool is_decode;
  int size;
  int tile_rows;
  int most_rows;
  std::int64_t tiles_per_head;
  std::int64_t heads;
  /// The pairs of a sequence and a key head.
  std::int64_t key_streams;
  /// In all, without those that packed sequences leave empty.
  std::int64_t busy_tiles;
  /// The most that a tile can keep.
  std::int64_t keys;
};

bool is_possible(const MmaTiling& tiling, const Cut& cut, const MmaCard& card) {
  const double tiles = static_cast<double>(cut.heads) * static_cast<double>(cut.tiles_per_head);
  const bool has_partials = tiling.splits > 1 && !tiling.merges_in_cluster;
  // A last section may all but double the blocks.
  return tiling.splits <= most_splits && cut.shared_bytes(tiling) <= card.shared_bytes &&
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

/// What ranks the decode kernel's tilings of one wave. The constants are from an H100 and an H200.
double decode_seconds(const MmaTiling& tiling, const Cut& cut, const MmaCard& card) {
  const std::int64_t blocks = cut.busy_tiles * tiling.splits;
  const double block_bytes = 4.0 * cut.size * static_cast<double>(cut.keys) / tiling.splits;
  // The two SMs of a TPC share its bandwidth. Few blocks get one each, unless a large cluster or
  // the merge kernel's blocks push them together.
  const bool has_tpc =
      2 * blocks <= card.multiprocessors && tiling.splits <= (tiling.merges_in_cluster ? 3 : 1);
  const double on_sm = static_cast<double>(divide_up<std::int64_t>(blocks, card.multiprocessors)) *
                       block_bytes / (has_tpc ? 60e9 : 35e9);
  // The row tiles of a head find its keys in the L2 cache, which is twice as fast.
  const double in_memory = static_cast<double>(blocks) * block_bytes / card.bytes_per_second /
                           (cut.busy_tiles > cut.key_streams ? 2 : 1);
  const double merge =
      tiling.merges_in_cluster ? 0.5e-6 : 1.6e-6 + (5e-9 * static_cast<double>(blocks));
  return std::max(on_sm, in_memory) + (0.25 * on_sm) + (tiling.splits > 1 ? merge : 0);
}

/// Eight warps for a block that has an SM to itself. Four are enough if they copy all its keys at
/// once, or if most SMs stream long runs of large keys from memory, and they leave room for the
/// next kernel.
MmaTiling decode_tiling(int splits, bool merges_in_cluster, const Cut& cut, const MmaCard& card) {
  const MmaTiling wide{8, splits, merges_in_cluster};
  const std::int64_t blocks = cut.busy_tiles * splits;
  const std::int64_t keys = divide_up<std::int64_t>(cut.keys, splits);
  const bool is_short = keys <= (cut.size > 64 ? 128 : 64);
  const bool streams = cut.busy_tiles <= cut.key_streams && cut.size > 64 && keys >= 1024 &&
                       2 * blocks > card.multiprocessors && !merges_in_cluster;
  return blocks <= card.multiprocessors && !is_short && !streams && is_possible(wide, cut, card)
             ? wide
             : MmaTiling{4, splits, merges_in_cluster};
}

MmaTiling best_decode_tiling(const MmaProblem& problem, const Cut& cut, const MmaCard& card) {
  const int wave = cut.resident_blocks(card) * card.multiprocessors;
  // Sequences that may be long get splits for the longest to use. The unused cost least in small
  // blocks that wait for no cluster.
  const int long_splits = static_cast<int>(std::min<std::int64_t>(
      cut.keys / long_split_keys, cut.busy_tiles > card.multiprocessors ? 4 : 8));
  if (!problem.has_fixed_keys && long_splits >= 4 && cut.busy_tiles * long_splits > wave) {
    return {4, long_splits, false};
  }
  // Many tiles of a MiB or more go one to an SM, so that the last wave is short.
  if (cut.busy_tiles / 2 > card.multiprocessors && cut.size * cut.keys >= 1 << 18) {
    return {8, 1, false};
  }

  MmaTiling best = decode_tiling(1, false, cut, card);
  const int most = cut.splits_for(wave, cut.short_split_keys(4));
  for (int splits = 2; splits <= most; ++splits) {
    // A cluster needs its SMs in one GPC, and so finds no room on a card that is nearly full.
    const bool has_room = cut.busy_tiles * splits <=
                          (splits == 2 ? card.multiprocessors : card.multiprocessors * 3 / 4);
    for (const bool in_cluster : {has_room, false}) {
      const MmaTiling tiling = decode_tiling(splits, in_cluster, cut, card);
      if (is_possible(tiling, cut, card) &&
          decode_seconds(tiling, cut, card) < decode_seconds(best, cut, card)) {
        best = tiling;
      }
    }
  }
  return best;
}

/// A second block on each SM helps, unless its partials outweigh its keys.
MmaTiling best_prefill_tiling(const Cut& cut, const MmaCard& card) {
  const int least_keys = cut.short_split_keys(prefill_warps);
  const int one_each = cut.splits_for(card.multiprocessors, least_keys);
  const bool is_second_worth_it = one_each > 1 || cut.keys / 16 >= cut.most_rows;
  return {prefill_warps,
          is_second_worth_it ? cut.splits_for(2 * card.multiprocessors, least_keys) : 1, false};
}

/// Keys that begin anywhere touch one more than they fill.
int most_segments(const AttentionParams& attention, const Cut& cut) {
  constexpr std::int64_t each = kernels::mma_attention::segment_keys;
  return static_cast<int>(std::min(divide_up(cut.keys, each) + 1, divide_up(attention.keys, each)));
}

/// With PDL, blocks go wherever the previous kernel has left room, and an SM that gets more than
/// its share ends last. So a single wave asks for so much shared memory that none can.
int spreading_shared_bytes(const Params& params, const MmaCard& card) {
  const int blocks = static_cast<int>(params.blocks);
  if (2 * std::int64_t{blocks} <= card.multiprocessors) return 0;
  return sm_shared_bytes(card) / (divide_up(blocks, card.multiprocessors) + 1);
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
  if (kernel == MmaKernel::in_order || kernel == MmaKernel::segments) {
    add({prefill_warps, 1, false});
    return all;
  }
  const MmaTiling best =
      cut.is_decode ? best_decode_tiling(problem, cut, card) : best_prefill_tiling(cut, card);
  add(best);
  for (const int warps : {4, 8, 2}) {
    if (!cut.is_decode && warps != prefill_warps) continue;
    const int one_each = cut.splits_for(card.multiprocessors, cut.short_split_keys(warps));
    for (const int splits :
         {best.splits, one_each, std::min(one_each, 8), 2 * one_each, 4 * one_each, 1}) {
      add({warps, splits, true});
      add({warps, splits, false});
    }
    // Two warps are for the cards whose shared memory holds no more.
    if (warps == 8 && !all.empty()) break;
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
  const int three_quarters = cut.size / 4 * 3;
  params.keys_fill_size = attention.head_size > three_quarters;
  params.values_fill_size = attention.value_size > three_quarters;
  params.tile_rows = cut.tile_rows;
  params.most_rows = cut.most_rows;
  params.tile_keys_log = log2_of(cut.is_decode ? mma_rows : prefill_keys);

  params.tiles = Divisor{cut.tiles_per_head};
  params.section_heads = Divisor{section_heads(attention, cut, card)};
  params.splits = Divisor{tiling.splits};
  params.heads_per_sequence = Divisor{attention.key_heads};
  params.heads = static_cast<int>(cut.heads);
  const int wave = cut.resident_blocks(card) * card.multiprocessors;
  params.filling_splits =
      problem.has_fixed_keys ? tiling.splits : std::min(tiling.splits, cut.splits_for(wave, 1));
  params.short_split_log = log2_of(cut.short_split_keys(tiling.warps));
  params.long_split_log = log2_of(long_split_keys);
  params.merges_in_cluster = tiling.merges_in_cluster;
  params.merge_lanes_log = std::bit_width(static_cast<unsigned>(tiling.splits - 1) /
                                          kernels::mma_attention::merge_batch);

  params.blocks = static_cast<unsigned>(round_up(cut.heads, params.section_heads.value) *
                                        cut.tiles_per_head * tiling.splits);
  params.warps = tiling.warps;
  params.shared_bytes =
      std::max(cut.shared_bytes(tiling),
               cut.is_decode && !problem.packs_queries ? spreading_shared_bytes(params, card) : 0);
  if (kernel == MmaKernel::segments) {
    params.most_segments = most_segments(attention, cut);
    // Enough for several waves. Further blocks would mostly find that their sequence has ended.
    params.segment_blocks = static_cast<int>(std::min<std::int64_t>(
        params.most_segments,
        std::max<std::int64_t>(12 * std::int64_t{card.multiprocessors} / cut.busy_tiles, 16)));
  }
  return params;
}

std::size_t partial_bytes(const Params& params) {
  if (params.most_segments > 0) {
    return std::size_t{params.blocks} * params.most_rows * params.most_segments *
           (params.size + partial_padding) * 4;
  }
  if (params.splits.value == 1 || params.merges_in_cluster) return 0;
  return std::size_t{params.blocks} * params.most_rows * (params.size + partial_padding) * 4;
}

kernels::mma_attention::Scaling scaling_of(const AttentionParams& attention) {
  kernels::mma_attention::Scaling scaling;
  scaling.has_softcap = attention.softcap != 0;
  if (scaling.has_softcap) scaling.capped = static_cast<float>(attention.scale / attention.softcap);
  const double factor = scaling.has_softcap ? attention.softcap : attention.scale;
  scaling.factor = static_cast<float>(factor);
  scaling.adds_mask = attention.mask.data != nullptr && attention.mask_dtype != DType::u8;
  // Only a positive factor keeps the logits' order, and the exponent's must be a normal number.
  scaling.multiplies = !scaling.adds_mask && (factor < 0x1p-60 || factor > 0x1p60);
  scaling.is_plain = !scaling.has_softcap && !scaling.multiplies && attention.mask.data == nullptr;
  const double unit = scaling.adds_mask || scaling.multiplies ? 1 : factor;
  scaling.unit = static_cast<float>(unit);
  scaling.binary_unit = static_cast<float>(unit * std::numbers::log2e);
  return scaling;
}

}  // namespace gemmet::detail::cuda
