// A token gives the bits that it gave in its sequence's whole prefill: decoded alone or in a batch,
// in a chunk, or packed, and from any kind of cache.

#include <fmt/core.h>

#include <limits>
#include <numeric>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "support/invariance.hpp"

namespace gemmet::test {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Each array has a batch of 1. out and logsumexp are the whole prefill's.
struct Prefill {
  View q;
  View k;
  View v;
  std::optional<View> mask;
  View out;
  View logsumexp;
};

/// The queries from `begin` up to `end` of one sequence, and its first `keys` keys.
struct Chunk {
  const Prefill* sequence;
  std::int64_t begin;
  std::int64_t end;
  std::int64_t keys;
};

enum class Cache : std::uint8_t { exact, padded, paged, packed };

class InvariantAttention : public InvarianceTest {
 protected:
  void check(bool has_outliers) {
    draw_model();
    std::vector<Prefill> sequences;
    for (std::int64_t left = draw().between(1, 3); left > 0; --left) {
      sequences.push_back(prefill(has_outliers));
    }
    for (int trial = 0; trial < 5 && !HasFailure(); ++trial) {
      const auto cache = static_cast<Cache>(draw().between(0, 3));
      const bool packs_queries = cache != Cache::exact && draw().one_in(3);
      check_batch(any_chunks(sequences, cache, packs_queries), cache, packs_queries);
    }
  }

 private:
  void draw_model() {
    dtype_ = draw().one_in(2) ? DType::bf16 : any_real_dtype();
    key_heads_ = draw().between(1, 2);
    heads_ = key_heads_ * draw().among({1, 1, 3, 4, 8});
    head_size_ = draw().among<std::int64_t>({32, 64, 64, 128, 128, any_size(is_gpu() ? 600 : 90)});
    value_size_ = draw().one_in(6) ? any_size(140) : head_size_;
    options_ = {.causal = draw().one_in(6) ? Causal::none : Causal::bottom_right};
    if (is_causal() && draw().one_in(3)) options_.window = {.before = any_size(most_keys()) - 1};
    if (draw().one_in(4)) options_.softcap = 3;
    if (draw().one_in(4)) options_.scale = draw().among({0.3, -0.2});
    if (draw().one_in(4)) options_.sinks = random(dtype_, {heads_});
    mask_dtype_ =
        draw().one_in(3) ? std::optional{draw().among({DType::u8, dtype_})} : std::nullopt;
  }

  bool is_causal() const { return options_.causal != Causal::none; }
  std::int64_t most_keys() const { return is_gpu() ? 1500 : 200; }

  Prefill prefill(bool has_outliers) {
    const bool is_light = heads_ * head_size_ <= 256 && !mask_dtype_;
    const std::int64_t length = any_size(most_keys() * (is_light && draw().one_in(2) ? 4 : 1));
    Prefill whole{random(dtype_, {1, heads_, length, head_size_}, {}, 4),
                  random(dtype_, {1, key_heads_, length, head_size_}),
                  random(dtype_, {1, key_heads_, length, value_size_}),
                  std::nullopt,
                  random(dtype_, {1, heads_, length, value_size_}),
                  random(detail::accumulator_of(dtype_), {1, heads_, length})};
    if (mask_dtype_) whole.mask = any_mask(length);
    if (has_outliers) add_outlier(whole, draw().between(0, length - 1));
    AttentionOptions options = options_;
    options.mask = whole.mask;
    options.logsumexp = whole.logsumexp;
    attention(ctx(), whole.q, whole.k, whole.v, whole.out, options);
    return whole;
  }

  /// It leaves out about half of the keys if it is boolean, and a run of them in any case.
  View any_mask(std::int64_t length) {
    const View mask = random(*mask_dtype_, {1, 1, length, length});
    const std::int64_t first = draw().between(0, length - 1);
    fill(ctx(), mask_dtype_ == DType::u8 ? 0 : -std::numeric_limits<double>::infinity(),
         mask.slice(3, first, draw().between(first, length)));
    return mask;
  }

  /// Makes one token NaN, or so large that the queries which keep it overflow.
  void add_outlier(const Prefill& whole, std::int64_t token) {
    const double huge = dtype_ == DType::f16 ? 6e4 : (dtype_ == DType::f64 ? 1e308 : 3e38);
    const std::int64_t end = std::min(token + 3, whole.q.shape()[2]);
    fill(ctx(), draw().among({not_a_number, huge, std::numeric_limits<double>::infinity()}),
         draw().among({whole.q, whole.k, whole.v, whole.v}).slice(2, token, end).slice(3, 0, 1));
  }

  std::vector<Chunk> any_chunks(const std::vector<Prefill>& sequences, Cache cache,
                                bool packs_queries) {
    std::int64_t shortest = INT64_MAX;
    for (const Prefill& one : sequences) shortest = std::min(shortest, one.q.shape()[2]);
    const auto any_count = [&](std::int64_t most) { return draw().one_in(2) ? 1 : any_size(most); };
    const std::int64_t shared_count = any_count(shortest);
    std::vector<Chunk> chunks;
    for (std::int64_t left = cache == Cache::exact ? 1 : draw().between(1, 5); left > 0; --left) {
      const Prefill& sequence = sequences[draw().between(0, std::ssize(sequences) - 1)];
      const std::int64_t length = sequence.q.shape()[2];
      const std::int64_t count = packs_queries ? any_count(length) : shared_count;
      const std::int64_t end = draw().between(count, length);
      chunks.push_back({&sequence, end - count, end, is_causal() ? end : length});
    }
    return chunks;
  }

  View anywhere(DType dtype, const Dims& shape) {
    return unset(dtype, shape, draw().one_in(3) ? any_placement(shape.size()) : Placement{});
  }

  /// Each entry of `pages` takes the next run of `keys`.
  void copy_in_runs(const View& keys, const View& pages) {
    const std::int64_t run = pages.shape()[2];
    for (std::int64_t key = 0; key < keys.shape()[2]; key += run) {
      const std::int64_t count = std::min(run, keys.shape()[2] - key);
      copy(ctx(), keys.slice(2, key, key + count),
           pages.slice(0, key / run, (key / run) + 1).slice(2, 0, count));
    }
  }

  void check_batch(const std::vector<Chunk>& chunks, Cache cache, bool packs_queries) {
    const std::int64_t batch = std::ssize(chunks);
    std::vector<std::int64_t> lengths;
    std::vector<std::int64_t> query_starts{0};
    std::vector<std::int64_t> key_starts{0};
    for (const Chunk& chunk : chunks) {
      lengths.push_back(chunk.keys);
      query_starts.push_back(query_starts.back() + chunk.end - chunk.begin);
      key_starts.push_back(key_starts.back() + chunk.keys);
    }
    const std::int64_t page = draw().among({1, 7, 16, 16, 64, 256});
    const std::int64_t room =
        std::ranges::max(lengths) + (cache == Cache::exact ? 0 : any_size(300));
    const std::int64_t pages = detail::divide_up(room, page);
    Dims cache_shape{batch, room};
    if (cache == Cache::paged) cache_shape = {batch * pages, page};
    if (cache == Cache::packed) cache_shape = {1, key_starts.back()};
    const std::int64_t entries = packs_queries ? 1 : batch;
    const std::int64_t queries = query_starts[packs_queries ? batch : 1];

    const View q = anywhere(dtype_, {entries, heads_, queries, head_size_});
    const View k = anywhere(dtype_, {cache_shape[0], key_heads_, cache_shape[1], head_size_});
    const View v = anywhere(dtype_, {cache_shape[0], key_heads_, cache_shape[1], value_size_});
    const View out = anywhere(dtype_, {entries, heads_, queries, value_size_});
    const View logsumexp = anywhere(detail::accumulator_of(dtype_), {entries, heads_, queries});
    std::optional<View> mask;
    if (mask_dtype_) {
      mask = anywhere(*mask_dtype_,
                      {entries, 1, queries, cache == Cache::paged ? pages * page : cache_shape[1]});
    }
    const auto own_queries = [&](const View& array, std::int64_t at) {
      return packs_queries ? array.slice(2, query_starts[at], query_starts[at + 1])
                           : array.slice(0, at, at + 1);
    };
    const auto in_prefill = [&](const View& array, std::int64_t at) {
      return array.slice(2, chunks[at].begin, chunks[at].end);
    };
    // The sequences' pages are interleaved.
    std::vector<std::int64_t> page_table;
    for (std::int64_t at = 0; at < batch; ++at) {
      const Prefill& whole = *chunks[at].sequence;
      const std::int64_t keys = lengths[at];
      const std::int64_t first = cache == Cache::packed ? key_starts[at] : 0;
      copy(ctx(), in_prefill(whole.q, at), own_queries(q, at));
      if (mask) {
        copy(ctx(), in_prefill(*whole.mask, at).slice(3, 0, keys),
             own_queries(*mask, at).slice(3, first, first + keys));
      }
      for (std::int64_t own = 0; own < pages; ++own) page_table.push_back((own * batch) + at);
      const std::int64_t entry = cache == Cache::packed ? 0 : at;
      const std::int64_t run = cache == Cache::paged ? page : keys;
      for (const auto& [from, to] : {std::pair{whole.k, k}, {whole.v, v}}) {
        copy_in_runs(from.slice(2, 0, keys),
                     to.slice(0, entry, to.shape()[0], batch).slice(2, first, first + run));
      }
    }

    AttentionOptions options = options_;
    options.mask = mask;
    options.logsumexp = logsumexp;
    if (cache == Cache::padded || cache == Cache::paged) {
      options.lengths = indices(lengths, {batch});
    }
    if (cache == Cache::paged) options.page_table = indices(page_table, {batch, pages});
    if (cache == Cache::packed) options.key_starts = indices(key_starts, {batch + 1});
    if (packs_queries) options.query_starts = indices(query_starts, {batch + 1});
    const auto call = [&] { attention(ctx(), q, k, v, out, options); };
    if (!run_under_any_limit(call)) return;
    for (std::int64_t at = 0; at < batch && !HasFailure(); ++at) {
      const Prefill& whole = *chunks[at].sequence;
      expect_same_bits(own_queries(out, at), in_prefill(whole.out, at));
      expect_same_bits(own_queries(logsumexp, at), in_prefill(whole.logsumexp, at));
      if (!HasFailure()) continue;
      const Explanation plan = explain(ctx(), call).front();
      FAIL() << fmt::format("Queries {} to {} of {}, as entry {} of\n{} -> {}", chunks[at].begin,
                            chunks[at].end, whole.q.shape()[2], at, plan.problem, plan.plan);
    }
  }

  DType dtype_ = DType::bf16;
  std::optional<DType> mask_dtype_;
  std::int64_t key_heads_ = 1;
  std::int64_t heads_ = 1;
  std::int64_t head_size_ = 1;
  std::int64_t value_size_ = 1;
  AttentionOptions options_;
};

GEMMET_ON_CPU_AND_CUDA(InvariantAttention);

TEST_P(InvariantAttention, ATokenIsAsInItsPrefill) {
  for_each_case(721, [&] { check(false); });
}

TEST_P(InvariantAttention, NanAndOverflowChangeOnlyTheQueriesThatKeepThem) {
  for_each_case(722, [&] { check(true); });
}

TEST_P(InvariantAttention, IsMoreThanTheUsualPlansGive) {
  EXPECT_GT(usual_differences(721, [&] { check(false); }), 0);
}

}  // namespace
}  // namespace gemmet::test
