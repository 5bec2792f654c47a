#include "support/attention_draw.hpp"

#include <algorithm>
#include <limits>

namespace gemmet::test {

/// Often at the edge of a tile.
std::int64_t AttentionDraw::length(std::int64_t most) {
  const std::int64_t tile = among({16, 64, 128});
  const std::int64_t edge = (tile * between(1, std::max<std::int64_t>(most / tile, 1)));
  return among({between(1, 20), between(1, most), between(1, most), edge, edge + between(-1, 1)});
}

/// Shrinks the call until the tests can afford its arrays and its work.
void AttentionDraw::fit(AttentionCase& call) const {
  const auto is_too_large = [&] {
    const std::int64_t heads = call.sequences * call.key_heads;
    const std::int64_t width = call.head_size + call.value_size + 8;
    const std::int64_t rows = call.group * call.queries;
    return heads * (rows + call.keys) * width > (is_large_ ? 500'000 : 150'000) ||
           heads * rows * call.keys * width > (is_large_ ? 400'000'000 : 8'000'000);
  };
  for (unsigned turn = call.seed; is_too_large(); ++turn) {
    std::int64_t& size =
        *std::array{&call.sequences, &call.key_heads, &call.sequences, &call.group,
                    call.queries > call.keys ? &call.queries : &call.keys}[turn % 5];
    size = std::max<std::int64_t>(size * 3 / 4, 1);
  }
}

AttentionCase::Indices AttentionDraw::starts(std::int64_t sequences, std::int64_t rows) {
  AttentionCase::Indices all{one_in(6) ? between(0, rows) : 0};
  while (std::ssize(all) < sequences) all.push_back(one_in(6) ? all.back() : between(0, rows));
  all.push_back(one_in(4) ? between(0, rows) : rows);
  std::ranges::sort(all);
  return all;
}

void AttentionDraw::redraw_indices(AttentionCase& call) {
  call.seed = static_cast<unsigned>(between(0, 999'999));
  for (std::int64_t& keys : call.lengths) {
    keys = one_in(8) ? among<std::int64_t>({-3, 0, 1, call.keys + 100})
                     : among({call.keys, between(0, call.keys), between(call.keys / 2, call.keys)});
  }
  if (!call.query_starts.empty()) call.query_starts = starts(call.sequences, call.queries);
  if (call.key_starts.empty()) return;
  const bool is_self_attention = !call.query_starts.empty() && call.queries == call.keys;
  call.key_starts = is_self_attention ? call.query_starts : starts(call.sequences, call.keys);
}

void AttentionDraw::band(AttentionCase& call, int rarity) {
  call.options.causal = among(
      {Causal::none, Causal::none, Causal::top_left, Causal::bottom_right, Causal::bottom_right});
  if (!one_in(rarity)) return;
  const auto side = [&]() -> std::optional<std::int64_t> {
    if (one_in(4)) return std::nullopt;
    if (one_in(16)) return std::numeric_limits<std::int64_t>::max();
    return among({between(0, 3), between(0, 70), between(0, call.keys)});
  };
  call.options.window = SlidingWindow{side(), side()};
}

/// Each option comes about once in `rarity` calls.
void AttentionDraw::options(AttentionCase& call, int rarity) {
  using Mask = AttentionCase::Mask;
  band(call, rarity);
  if (one_in(rarity)) call.options.scale = among({0.0, -0.2, 0.05, 0.3});
  if (one_in(2 * rarity)) call.options.softcap = among({0.5, 3.0, 50.0, 1e6});
  if (one_in(rarity)) call.mask = among({Mask::boolean, Mask::boolean, Mask::bias, Mask::added});
  call.mask_broadcasts =
      among({0U, 0b0010U, 0b0011U, 0b0110U, static_cast<unsigned>(between(0, 15))});
  if (call.sequences * call.key_heads * call.group * call.queries * call.keys > 300'000) {
    call.mask_broadcasts |= 0b0011U;
  }
  call.has_sinks = one_in(2 * rarity);
  call.has_wide_logits = one_in(2);
  call.has_logsumexp = one_in(3);

  const auto sequences = static_cast<std::size_t>(call.sequences);
  if (one_in(rarity)) call.lengths.resize(sequences);
  if (one_in(rarity)) call.query_starts.resize(sequences + 1);
  if (one_in(call.query_starts.empty() ? 4 * rarity : 2)) {
    call.key_starts.resize(sequences + 1);
  } else if (one_in(rarity)) {
    call.page_size = among({1, 7, 16, 16, 16, 33, 64, 256});
  }
  call.index_dtype = one_in(3) ? DType::i64 : DType::i32;
  // A fast kernel redoes the rows that a NaN reaches, so most calls must have none.
  if (one_in(3)) call.unused = among<double>({NAN, NAN, INFINITY, -60000});
  redraw_indices(call);
}

AttentionCase AttentionDraw::general() {
  const auto head_size = [&] {
    return among({between(1, 9), between(1, 140), 8 * between(1, 12), between(1, 300)});
  };
  AttentionCase call{.dtype = real_dtypes[between(0, 3)],
                     .sequences = between(1, 4),
                     .key_heads = between(1, 3),
                     .group = among({1, 1, 2, 3, 8}),
                     .queries = one_in(4) ? between(1, 3) : length(200),
                     .keys = one_in(30) ? 0 : length(one_in(4) ? 1500 : 300),
                     .head_size = head_size(),
                     .seed = static_cast<unsigned>(between(0, 4))};
  if (one_in(3)) call.value_size = head_size();
  fit(call);
  options(call, 3);
  const Placement usual = one_in(2) ? tokens_first() : Placement{};
  for (Placement* input : {&call.q, &call.k, &call.v}) *input = placement(4, usual, true);
  call.out = placement(4, usual, false);
  call.mask_placement = placement(4, {}, true);
  call.logsumexp = placement(3, {}, false);
  call.index_step = among({1, 1, 2});
  call.shares_keys = one_in(12);
  return call;
}

AttentionCase AttentionDraw::aligned() {
  AttentionCase call{
      .dtype = one_in(is_large_ ? 10 : 3) ? DType::f32 : among({DType::f16, DType::bf16}),
      .sequences = between(1, 4),
      .key_heads = between(1, 3),
      .head_size = among({32, 40, 64, 64, 64, 72, 80, 96, 128, 128, 128, 192, 256}),
      .seed = static_cast<unsigned>(between(0, 4))};
  if (one_in(10)) call.value_size = among({64, 128});
  const auto layout = [&] {
    Placement place = one_in(2) ? tokens_first() : Placement{};
    place.gap = one_in(6) ? 8 : 0;
    return place;
  };
  call.q = call.out = layout();
  call.k = call.v = layout();
  if (one_in(6)) call.v = layout();
  if (one_in(6)) call.out = layout();
  return call;
}

AttentionCase AttentionDraw::prompt() {
  AttentionCase call = aligned();
  call.group = among({1, 1, 1, 2, 3, 4});
  call.queries = length(500);
  call.keys = length(700);
  const bool is_square = one_in(2);
  if (is_square) call.keys = call.queries;
  fit(call);
  if (is_square) call.keys = call.queries = std::min(call.queries, call.keys);
  options(call, among({3, 8, 1000}));
  return call;
}

AttentionCase AttentionDraw::decoding() {
  AttentionCase call = aligned();
  call.group = among({1, 1, 2, 3, 4, 4, 7, 8, 16, 32});
  call.queries = one_in(3) ? between(2, 8) : 1;
  call.keys = length(among({300, 4000}));
  fit(call);
  options(call, among({4, 12, 1000}));
  if (call.options.causal == Causal::top_left && !one_in(4)) call.options.causal = Causal::none;
  if (one_in(2)) call.lengths.resize(static_cast<std::size_t>(call.sequences));
  if (one_in(3) && call.key_starts.empty()) call.page_size = among({1, 5, 16, 16, 16, 32, 128});
  redraw_indices(call);
  return call;
}

AttentionCase AttentionDraw::any() {
  if (one_in(4)) return general();
  return one_in(3) ? decoding() : prompt();
}

}  // namespace gemmet::test
