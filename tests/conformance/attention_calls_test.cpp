// Attention's known values, from faults of other libraries, and the calls that it refuses.

#include <fmt/core.h>

#include <cfloat>

#include "support/attention_fixture.hpp"

namespace gemmet::test {
namespace {

class AttentionCalls : public AttentionTest {
 protected:
  /// One number a token, first in a head of zeros.
  Tensor tokens(const Floats& numbers, std::int64_t heads = 1) {
    Floats padded(numbers.size() * static_cast<std::size_t>(head_size));
    for (std::size_t at = 0; at < numbers.size(); ++at) {
      padded[at * static_cast<std::size_t>(head_size)] = numbers[at];
    }
    return tensor(padded, {1, heads, std::ssize(numbers) / heads, head_size}, dtype);
  }
  Tensor indices(const Floats& numbers) { return tensor(numbers, {numbers.size()}, DType::i32); }

  /// With a scale of 1, under every plan.
  void expect_tokens(const Tensor& q, const ConstView& k, const Tensor& v, AttentionOptions options,
                     const Floats& right, float tolerance = 0) {
    options.scale = 1;
    Tensor out = full(NAN, q.shape(), dtype);
    const auto matches = testing::Pointwise(testing::FloatNear(tolerance), right);
    const detail::Call call = watched(ctx(), [&] { attention(ctx(), q, k, v, out, options); });
    EXPECT_THAT(values(out.select(3, 0)), matches);
    for (const Way& way : ways_for(call)) {
      fill(ctx(), std::nan(""), out);
      way.run(nullptr);
      EXPECT_THAT(values(out.select(3, 0)), matches) << way.plan->name();
    }
  }

  void expect_known_values() {
    const Tensor zero = tokens({0});
    const Tensor zeros = tokens({0, 0});
    for (const Tensor& mask : {tensor({1, 1, 0, 0}, {2, 2}, DType::u8),
                               tensor({0, 0, -INFINITY, -INFINITY}, {2, 2}, dtype)}) {
      expect_tokens(zeros, zeros, tokens({2, 6}), {.mask = mask}, {4, 0});
    }

    const Tensor three = indices({3});
    const Tensor four_zeros = tokens({0, 0, 0, 0});
    expect_tokens(zeros, four_zeros, tokens({3, 6, 9, 99}),
                  {.causal = Causal::bottom_right, .lengths = three}, {4.5, 6});

    Floats keys{0, 0, 0};
    Floats cached{1, 2, 6};
    for (Floats* slots : {&keys, &cached}) slots->resize(128, NAN);
    const Tensor cache = tokens(keys);
    expect_tokens(zero, cache, tokens(cached), {.lengths = three}, {3});

    const Tensor bias = tensor({0, 3}, {2}, dtype);
    expect_tokens(tokens({1}), zeros, tokens({0, 1}), {.mask = bias, .softcap = 1}, {0.952574F},
                  size_in_bits(dtype) == 16 ? 0x1p-8F : 1e-6F);

    const Tensor two_heads = tokens({0, 0}, 2);
    expect_tokens(tokens(Floats(6), 6), two_heads, tokens({10, 20}, 2), {},
                  {10, 10, 10, 20, 20, 20});

    const Tensor starts = indices({0, 2});
    expect_tokens(four_zeros, four_zeros, tokens({2, 6, NAN, NAN}),
                  {.query_starts = starts, .key_starts = starts}, {4, 4, 0, 0});

    const Tensor sink = full(0, {1}, dtype);
    expect_tokens(zero, zero, tokens({6}), {.sinks = sink}, {3});
    expect_tokens(four_zeros, four_zeros, tokens({2, 4, 8, 16}), {.window = {{0, 1}}},
                  {3, 6, 12, 16});

    // These two calls differ only in k's strides.
    const Tensor k = tokens({200, 0, 0, 200});
    const Tensor v = tokens({1, 2});
    expect_tokens(tokens({1}), k.slice(2, 0, 2), v, {}, {1});
    expect_tokens(tokens({1}), k.slice(2, 1, 4, 2), v, {}, {2});
  }

  /// Under every plan. Work that a GPU has begun may have written out.
  void expect_bad_index(AttentionArrays& arrays, const std::string& name) {
    SCOPED_TRACE(arrays.text());
    for (const Way& way : ways_for(arrays.checked())) {
      SCOPED_TRACE(way.plan->name());
      arrays.out.reset();
      EXPECT_THAT(
          [&] {
            way.run(nullptr);
            ctx().synchronize();
          },
          refuses(name, "out of range"));
      EXPECT_NO_THROW(ctx().synchronize());
      arrays.out.fetch();
      EXPECT_TRUE(arrays.out.guards_are_intact());
      EXPECT_TRUE(GetParam() != Device::cpu() || arrays.out.is_unchanged());
    }
  }

  DType dtype = DType::f32;
  std::int64_t head_size = 64;
};

TEST_P(AttentionCalls, GiveKnownValues) {
  for (const std::int64_t size : {1, 64}) {
    for (const DType one : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      SCOPED_TRACE(fmt::format("{}, heads of {}", to_string(one), size));
      dtype = one;
      head_size = size;
      expect_known_values();
    }
  }
}

TEST_P(AttentionCalls, OnTheLargestValuesStayFinite) {
  const auto expect_mean = [&](double largest, float tolerance, std::int64_t queries, int keys) {
    SCOPED_TRACE(fmt::format("{}, {} queries, {} keys", to_string(dtype), queries, keys));
    // All weights but one are just over 0.5 + 2^-12, which f16 rounds up by nearly that much.
    Floats scores(static_cast<std::size_t>(keys), 0);
    scores[0] = 1;
    const Tensor q = tokens(Floats(static_cast<std::size_t>(queries), 1));
    const Tensor k = tokens(scores);
    Tensor v = full(0, k.shape(), dtype);
    fill(ctx(), largest, v);
    Tensor out = full(0, q.shape(), dtype);
    const detail::Call call = watched(
        ctx(), [&] { attention(ctx(), q, k, v, out, {.scale = -std::log(0.5 + 0x1.1p-12)}); });
    for (const Way& way : ways_for(call)) {
      way.run(nullptr);
      divide(ctx(), out, largest, out);
      EXPECT_THAT(values(out), testing::Each(testing::FloatNear(1, tolerance))) << way.plan->name();
    }
  };
  for (const auto& [one, largest] : {std::pair{DType::f16, 65504.0},
                                     {DType::bf16, 0x1.fep127},
                                     {DType::f32, FLT_MAX},
                                     {DType::f64, DBL_MAX}}) {
    dtype = one;
    for (const std::int64_t queries : {1, 130}) {
      for (const int keys : {3, 60, 1500}) {
        expect_mean(largest, size_in_bits(dtype) == 16 ? 0x1p-7F : 1e-4F, queries, keys);
      }
    }
  }
}

TEST_P(AttentionCalls, OnDotProductsThatOverflowGiveTheTopKeysValue) {
  const auto expect_top_key = [&](std::int64_t queries, std::int64_t keys,
                                  const AttentionOptions& options) {
    SCOPED_TRACE(fmt::format("{}, {} queries, {} keys", to_string(dtype), queries, keys));
    const double root = dtype == DType::f64 ? 0x1p511 : 0x1p63;
    Tensor q = full(0, {1, 1, queries, head_size}, dtype);
    Tensor k = full(0, {1, 1, keys, head_size}, dtype);
    Tensor v = full(5, k.shape(), dtype);
    Tensor out = full(0, q.shape(), dtype);
    fill(ctx(), root, q);
    const std::vector<Way> ways =
        ways_for(watched(ctx(), [&] { attention(ctx(), q, k, v, out, options); }), keys == 200);
    const auto expect_five = [&](const char* what) {
      for (const Way& way : ways) {
        fill(ctx(), 0, out);
        way.run(nullptr);
        EXPECT_THAT(values(out), testing::Each(5)) << what << ", " << way.plan->name();
      }
    };
    fill(ctx(), root, k);
    expect_five("all scores overflow");
    fill(ctx(), -root, k);
    expect_five("all scores overflow downwards");

    // One key's sum overflows downwards in the head's first half, and yet ends far above the rest.
    fill(ctx(), 0, k);
    fill(ctx(), 1, v);
    const std::int64_t top = keys / 2;
    fill(ctx(), -root / 4, k.select(2, top).slice(2, 0, head_size / 2));
    fill(ctx(), root * 0.375, k.select(2, top).slice(2, head_size / 2, head_size));
    fill(ctx(), 5, v.select(2, top));
    expect_five("a partial sum overflows");
  };
  for (const DType one : {DType::bf16, DType::f32, DType::f64}) {
    dtype = one;
    for (const std::int64_t queries : {1, 70}) {
      for (const std::int64_t keys : {2, 200, 1100}) {
        if (queries * keys < 20'000 || GetParam() != Device::cpu()) {
          expect_top_key(queries, keys, {});
        }
      }
      expect_top_key(queries, 64, {.softcap = 100});
      for (const Tensor& mask : {full(1, {64}, DType::u8), full(1, {64}, dtype)}) {
        expect_top_key(queries, 64, {.mask = mask});
      }
    }
  }
}

TEST_P(AttentionCalls, KeepTheBitsOfSubnormals) {
  // A TF32 would keep only the first of these two bits.
  constexpr float subnormal = 0x1p-130F + 0x1p-140F;
  const Tensor k = tokens({0x1p127F, 0});
  expect_tokens(tokens(Floats(70, 0)), k.slice(2, 1, 2), tokens({subnormal}), {},
                Floats(70, subnormal));
  const float weight = 1 / (1 + std::exp(-subnormal * 0x1p127F));
  expect_tokens(tokens(Floats(70, subnormal)), k, tokens({1, 0}), {}, Floats(70, weight), 1e-6F);
}

TEST_P(AttentionCalls, WithNoKeysGiveZeroAndWithNoQueriesDoNothing) {
  for (const std::int64_t page_size : {0, 16}) {
    conform({.queries = 3, .keys = 0, .page_size = page_size, .has_logsumexp = true});
    conform({.keys = 0, .page_size = page_size, .has_sinks = true, .has_logsumexp = true});
  }
  conform({.sequences = 0, .queries = 5, .keys = 4, .query_starts = {2}, .key_starts = {1}});
  conform({.sequences = 0});
  conform({.queries = 0});
}

TEST_P(AttentionCalls, WithAPageOutOfRangeAreRefused) {
  for (const std::int64_t queries : {1, 150}) {
    const AttentionCase call{
        .sequences = 2, .group = 2, .queries = queries, .keys = 320, .page_size = 16};
    // k has 42 pages.
    for (const double page : {-1.0, 42.0, 2e9}) {
      AttentionArrays arrays{ctx(), call};
      write(arrays.page_table->initial(), {1, 17}, page);
      arrays.page_table->reset();
      expect_bad_index(arrays, "page_table");
    }
    AttentionCase wide = call;
    wide.index_dtype = DType::i64;
    AttentionArrays arrays{ctx(), wide};
    write(arrays.page_table->initial(), {0, 0}, 0x1p32);
    arrays.page_table->reset();
    expect_bad_index(arrays, "page_table");
    conform(call);
  }
}

TEST_P(AttentionCalls, WithStartsOutOfRangeOrOrderAreRefused) {
  using Indices = AttentionCase::Indices;
  for (const std::int64_t rows : {6, 200}) {
    const Indices good{0, 2, 3, rows};
    for (const Indices& bad : {Indices{-1, 2, 3, rows}, Indices{0, 2, 3, rows + 1},
                               Indices{0, rows - 1, 2, rows}, Indices{0, 2'000'000'000, 3, rows}}) {
      AttentionCase call{.sequences = 3, .queries = rows, .keys = rows};
      call.query_starts = bad;
      call.key_starts = good;
      AttentionArrays bad_queries{ctx(), call};
      expect_bad_index(bad_queries, "query_starts");
      std::swap(call.query_starts, call.key_starts);
      AttentionArrays bad_keys{ctx(), call};
      expect_bad_index(bad_keys, "key_starts");
    }
  }
}

TEST_P(AttentionCalls, ThatMakeNoSenseAreRefusedByName) {
  const Tensor q = full(1, {2, 6, 3, 8});
  const Tensor k = full(1, {2, 2, 5, 8});
  const Tensor halves = full(1, k.shape(), DType::f16);
  const Tensor integers = full(1, {2, 6, 3, 8}, DType::i32);
  const Tensor table = full(0, {2, 4}, DType::i32);
  const Tensor starts = indices({0, 1, 2});
  Tensor out = full(7, q.shape());
  const auto with = [&](const AttentionOptions& options) {
    return [&, options] { attention(ctx(), q, k, k, out, options); };
  };
  const auto of = [&](const ConstView& queries, const ConstView& keys, const ConstView& cached) {
    return [&, queries, keys, cached] { attention(ctx(), queries, keys, cached, out); };
  };
  EXPECT_THAT(of(q.select(0, 0), k, k), refuses("q", "(B, Hq, Lq, D)"));
  EXPECT_THAT(of(q.slice(1, 0, 5), k, k), refuses("k", "do not divide"));
  EXPECT_THAT(of(q, k.slice(3, 0, 4), k), refuses("k", "head size"));
  EXPECT_THAT(of(q, k, k.slice(2, 0, 4)), refuses("v", "keys"));
  EXPECT_THAT(of(q, k, k.slice(3, 0, 4)), refuses("out", "shape"));
  EXPECT_THAT(of(q, halves, k), refuses("k", "f16"));
  EXPECT_THAT(of(out, k, k), refuses("out", "overlaps q"));
  EXPECT_THROW(of(integers, k, k)(), Unsupported);
  for (const double scale : {std::nan(""), HUGE_VAL, 1e300}) {
    EXPECT_THAT(with({.scale = scale}), refuses("scale"));
  }
  EXPECT_THAT(with({.scale = 1e30, .softcap = 1e-10}), refuses("softcap", "1e+30 / 1e-10"));
  for (const double softcap : {0.0, -1.0, std::nan(""), HUGE_VAL, 3e38}) {
    EXPECT_THAT(with({.softcap = softcap}), refuses("softcap"));
  }
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_THAT(with({.causal = Causal{3}}), refuses("causal"));
  EXPECT_THAT(with({.window = {{-1, 0}}}), refuses("window"));
  EXPECT_THAT(with({.mask = q}), refuses("mask", "broadcast"));
  EXPECT_THAT(with({.mask = integers}), refuses("mask", "u8"));
  EXPECT_THAT(with({.sinks = q}), refuses("sinks", "shape"));
  EXPECT_THAT(with({.lengths = starts}), refuses("lengths", "shape"));
  EXPECT_THAT(with({.lengths = q}), refuses("lengths", "i32"));
  EXPECT_THAT(with({.page_table = starts}), refuses("page_table", "(B, pages)"));
  EXPECT_THAT(with({.page_table = table.t()}), refuses("page_table", "sequences"));
  EXPECT_THAT(with({.page_table = table, .key_starts = starts}), refuses("key_starts"));
  EXPECT_THAT(with({.query_starts = starts}), refuses("q", "batch of 1"));
  EXPECT_THAT(with({.key_starts = starts}), refuses("k", "batch of 1"));
  EXPECT_THAT(with({.logsumexp = out}), refuses("logsumexp", "shape"));
  EXPECT_THAT(with({.logsumexp = out.select(3, 0)}), refuses("logsumexp", "overlaps out"));
  EXPECT_THAT(values(out), testing::Each(7));
}

GEMMET_ON_CPU_AND_CUDA(AttentionCalls);

}  // namespace
}  // namespace gemmet::test
