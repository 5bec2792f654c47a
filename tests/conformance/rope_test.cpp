#include <fmt/core.h>

#include <numeric>

#include "core/dtypes.hpp"
#include "reference/indexing.hpp"
#include "support/candidates.hpp"
#include "support/draw.hpp"
#include "support/index_test.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

struct RopeCase {
  DType dtype = DType::bf16;
  bool has_f32_angles = true;
  std::int64_t sequences = 2;
  std::int64_t heads = 5;
  std::int64_t key_heads = 2;
  /// Of each sequence, or if they are packed, of all.
  std::int64_t tokens = 3;
  std::int64_t size = 32;
  std::int64_t value_size = 32;
  std::int64_t pairs = 16;
  bool interleaved = false;
  bool appends = true;
  bool has_positions = true;
  bool is_packed = false;
  /// 0 for no pages.
  std::int64_t page_size = 0;
  /// Whether positions and pages may repeat.
  bool shares_slots = false;
  bool in_place = false;
  bool is_exact = false;
  /// Whether the arrays lie in random ways, and not all token by token.
  bool is_scattered = false;
};

class Rope : public IndexTest {
 protected:
  std::vector<std::int64_t> shuffled(std::int64_t count) {
    std::vector<std::int64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    for (std::int64_t at = 1; at < count; ++at) std::swap(all[at], all[draw_.between(0, at)]);
    return all;
  }

  /// An array of indices that `next` gives in row-major order.
  std::unique_ptr<Array> index_array(const Dims& shape, const std::function<std::int64_t()>& next) {
    auto array = std::make_unique<Array>(ctx(), draw_.among({DType::i32, DType::i64}), shape,
                                         draw_.placement(shape.size(), {}, false), 0);
    array->edit([&](auto) { return static_cast<double>(next()); });
    return array;
  }

  std::set<std::string> conform(const RopeCase& call) {
    SCOPED_TRACE(fmt::format("interleaved {} in place {}", call.interleaved, call.in_place));
    unsigned seed = 0;
    const auto array = [&](DType dtype, const Dims& shape, bool is_input) {
      const Placement usual =
          shape.size() == 4 && draw_.one_in(2) ? Placement{{0, 2, 1, 3}, 8} : Placement{};
      auto made = std::make_unique<Array>(
          ctx(), dtype, shape,
          call.is_scattered ? draw_.placement(shape.size(), usual, is_input) : usual, ++seed);
      if (call.is_exact) made->make_integers(100);
      return made;
    };
    const std::int64_t batch = call.is_packed ? 1 : call.sequences;
    const std::int64_t page_size = call.page_size > 0 ? call.page_size : call.tokens + 2;
    const std::int64_t pages = (call.tokens / page_size) + 1;
    const std::int64_t capacity = pages * page_size;
    const std::int64_t all_pages =
        call.page_size > 0 ? (call.sequences * pages) + 1 : call.sequences;
    const DType angles = call.has_f32_angles ? detail::accumulator_of(call.dtype) : call.dtype;
    const Dims shape{batch, call.heads, call.tokens, call.size};
    const auto q = array(call.dtype, shape, !call.in_place);
    const auto k = array(call.dtype, {batch, call.key_heads, call.tokens, call.size}, true);
    const auto v = array(call.dtype, {batch, call.key_heads, call.tokens, call.value_size}, true);
    const auto cos = array(angles, {capacity, call.pairs}, true);
    const auto sin = array(angles, {capacity, call.pairs}, true);
    const auto apart = array(call.dtype, shape, false);
    const auto keys = array(call.dtype, {all_pages, call.key_heads, page_size, call.size}, false);
    const auto cached =
        array(call.dtype, {all_pages, call.key_heads, page_size, call.value_size}, false);
    Array& out = call.in_place ? *q : *apart;

    std::unique_ptr<Array> positions;
    std::unique_ptr<Array> table;
    std::unique_ptr<Array> starts;
    if (call.has_positions) {
      const Dims given = draw_.one_in(3) ? Dims{call.tokens} : Dims{batch, call.tokens};
      positions = index_array(given, [&, all = shuffled(capacity), at = std::int64_t{0}]() mutable {
        const std::int64_t position =
            call.shares_slots ? draw_.between(0, capacity - 1) : all[at++ % capacity];
        return call.appends && draw_.one_in(6) ? -1 - position : position;
      });
    }
    if (call.page_size > 0) {
      table =
          index_array({call.sequences, pages}, [&, all = shuffled(all_pages), at = 0]() mutable {
            return call.shares_slots ? draw_.between(0, all_pages - 1) : all[at++];
          });
    }
    if (call.is_packed) {
      starts = index_array({call.sequences + 1}, [&, start = draw_.between(-9, 0)]() mutable {
        start = std::clamp<std::int64_t>(start + draw_.between(0, 2 * call.tokens / call.sequences),
                                         0, call.tokens);
        return start;
      });
    }
    const auto options = [&](View (Array::*side)()) {
      const auto view = [&](const std::unique_ptr<Array>& given) {
        return given ? std::optional<ConstView>{((*given).*side)()} : std::nullopt;
      };
      return RopeAndAppendOptions{view(positions), call.interleaved, view(table), view(starts)};
    };

    const reference::Rope right{shape, cos->initial(), sin->initial(), options(&Array::initial),
                                page_size};
    std::vector outputs{
        expecting(out, [&, x = q->initial()](const Dims& at) { return right.out(x, at); })};
    if (call.appends) {
      outputs.push_back(
          expecting(*keys, [&, x = k->initial(), old = keys->initial()](const Dims& at) {
            return right.k_cache(x, old, at);
          }));
      outputs.push_back(
          expecting(*cached, [&, x = v->initial(), old = cached->initial()](const Dims& at) {
            return right.v_cache(x, old, at);
          }));
    }
    if (call.is_exact) std::ranges::for_each(outputs, expect_no_tolerance);
    const RopeAndAppendOptions given = options(&Array::on_device);
    return verify_every_way(ctx(),
                            {q.get(), k.get(), v.get(), cos.get(), sin.get(), positions.get(),
                             table.get(), starts.get()},
                            outputs, [&] {
                              if (!call.appends) {
                                return rope(ctx(), q->on_device(), cos->on_device(),
                                            sin->on_device(), out.on_device(),
                                            {given.positions, given.interleaved});
                              }
                              rope_and_append(ctx(), q->on_device(), k->on_device(), v->on_device(),
                                              cos->on_device(), sin->on_device(), out.on_device(),
                                              keys->on_device(), cached->on_device(), given);
                            });
  }

  RopeCase drawn() {
    const bool is_aligned = !draw_.one_in(3);
    const std::int64_t unit = is_aligned ? 8 : 1;
    RopeCase call{.dtype = real_dtypes[draw_.between(0, 3)],
                  .has_f32_angles = draw_.one_in(2),
                  .sequences = draw_.between(1, 3),
                  .heads = draw_.between(1, draw_.one_in(4) ? 19 : 6),
                  .key_heads = draw_.among({0, 1, 1, 2, 2, 5}),
                  .tokens = draw_.between(draw_.one_in(20) ? 0 : 1, 6),
                  .pairs = unit * draw_.between(draw_.one_in(10) ? 0 : 1, is_aligned ? 3 : 11),
                  .interleaved = draw_.one_in(2),
                  .appends = !draw_.one_in(3),
                  .has_positions = !draw_.one_in(3),
                  .shares_slots = draw_.one_in(3),
                  .in_place = draw_.one_in(3),
                  .is_exact = draw_.one_in(3),
                  .is_scattered = !is_aligned || draw_.one_in(4)};
    call.size =
        (2 * call.pairs) + (unit * draw_.between(call.pairs == 0 ? 1 : 0, draw_.among({1, 3})));
    call.value_size = draw_.one_in(2) ? call.size : unit * draw_.between(0, 7);
    call.is_packed = call.appends && draw_.one_in(3);
    if (call.appends && draw_.one_in(2)) call.page_size = draw_.between(1, 4);
    return call;
  }

  Draw draw_{223};
};

TEST_P(Rope, RandomCases) {
  std::set<std::string> ran;
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) ran.merge(conform(drawn()));
  if (is_cpu()) return;
  EXPECT_THAT(ran, ElementsAre("head_groups", "heads", "strided"));
}

TEST_P(Rope, LongPromptsAndLongHeads) {
  conform({.sequences = 7, .heads = 9, .tokens = 330, .is_packed = true, .page_size = 16});
  conform({.sequences = 300,
           .heads = 1,
           .key_heads = 1,
           .tokens = 9,
           .size = 2,
           .value_size = 1,
           .pairs = 1,
           .has_positions = false,
           .is_packed = true});
  for (const bool interleaved : {false, true}) {
    conform({.dtype = DType::f32,
             .heads = 1,
             .key_heads = 1,
             .size = 1208,
             .pairs = 600,
             .interleaved = interleaved,
             .in_place = true});
  }
}

TEST_P(Rope, F32AnglesBesideBf16AreNotRounded) {
  Floats cosines;
  Floats sines;
  for (int position = 0; position < 258; ++position) {
    cosines.push_back(std::cos(static_cast<float>(position)));
    sines.push_back(std::sin(static_cast<float>(position)));
  }
  Tensor x = tensor({1, 0, 1, 0}, {1, 1, 2, 2}, DType::bf16);
  rope(ctx(), x, kept(tensor(cosines, {258, 1})), kept(tensor(sines, {258, 1})), x,
       {.positions = indices({256, 257})});
  EXPECT_THAT(values(x), ElementsAre(FloatNear(-0.0398F, 2e-4F), FloatNear(-0.9992F, 2e-3F),
                                     FloatNear(0.8193F, 2e-3F), FloatNear(-0.5734F, 2e-3F)));
  // Rounded to bf16, this cosine and sine would be equal, and their difference 0.
  for (const std::int64_t pairs : {1, 8}) {
    Tensor ones = full(1, {1, 1, 1, 2 * pairs}, DType::bf16);
    rope(ctx(), ones, kept(full(1 + 0x1p-12F, {1, pairs})), kept(full(1, {1, pairs})), ones);
    EXPECT_EQ(values(ones)[0], 0x1p-12F);
  }
}

TEST_P(Rope, ProductsMayPassTheLargestNumber) {
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
    const double huge = dtype == DType::f64 ? 0x1p1023 : 0x1p127;
    for (const std::int64_t pairs : {1, 16}) {
      for (const bool interleaved : {false, true}) {
        // With a = b, a (cos - sin) fits and a (cos + sin) does not. The odd heads are small.
        Array x{ctx(), dtype, {1, 9, 1, 2 * pairs}, {}, 1};
        Array cos{ctx(), dtype, {1, pairs}, {}, 2};
        Array sin{ctx(), dtype, {1, pairs}, {}, 3};
        const auto value_at = [&](const Dims& at) { return at[1] % 2 == 0 ? huge : 2; };
        for (const Dims& at : detail::every_index(x.initial().shape())) {
          write(x.initial(), at, value_at(at));
        }
        cos.edit([](auto) { return 3.5; });
        sin.edit([](auto) { return 2.5; });
        const Output right = expecting(x, [&](const Dims& at) {
          const bool is_second = interleaved ? at[3] % 2 == 1 : at[3] >= pairs;
          return reference::Expected{is_second ? (at[1] % 2 == 0 ? HUGE_VAL : 12) : value_at(at)};
        });
        verify_every_way(ctx(), {&cos, &sin}, {right}, [&] {
          rope(ctx(), x.on_device(), cos.on_device(), sin.on_device(), x.on_device(),
               {.interleaved = interleaved});
        });
      }
    }
  }
  Tensor x = full(3e38F, {1, 1, 1, 2});
  rope(ctx(), x, kept(full(1.25, {1, 1})), kept(full(1.25, {1, 1})), x);
  EXPECT_THAT(values(x), ElementsAre(0, INFINITY));
}

TEST_P(Rope, TakesViewsOfOneProductAndOfOneCache) {
  // Two tokens of q, k and v, each one head of 2. A page has a key and then its value.
  Tensor product = tensor({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, {2, 3, 1, 2});
  Tensor cache = full(-1, {3, 2, 1, 2});
  const View q = product.slice(1, 0, 1);
  rope_and_append(ctx(), q, product.slice(1, 1, 2), product.slice(1, 2, 3), kept(full(0, {1, 1})),
                  kept(full(1, {1, 1})), q, cache.slice(1, 0, 1), cache.slice(1, 1, 2),
                  {.page_table = kept(tensor({2, 0}, {2, 1}, DType::i32))});
  EXPECT_THAT(values(product), ElementsAre(-2, 1, 3, 4, 5, 6, -8, 7, 9, 10, 11, 12));
  EXPECT_THAT(values(cache), ElementsAre(-10, 9, 11, 12, -1, -1, -1, -1, -4, 3, 5, 6));
}

TEST_P(Rope, PaddingGivesZeroWhateverItHolds) {
  const float nan = std::nanf("");
  const Tensor x = tensor({nan, nan, 1, 2, nan, nan}, {1, 1, 3, 2});
  Tensor out = full(7, {1, 1, 3, 2});
  Tensor keys = full(7, {1, 1, 2, 2});
  Tensor cached = full(7, {1, 1, 2, 2});
  rope_and_append(ctx(), x, x, x, kept(full(1, {2, 1})), kept(full(0, {2, 1})), out, keys, cached,
                  {.positions = indices({-1, 1, 1000}), .query_starts = indices({0, 2})});
  EXPECT_THAT(values(out), ElementsAre(0, 0, 1, 2, 0, 0));
  EXPECT_THAT(values(keys), ElementsAre(7, 7, 1, 2));
  EXPECT_THAT(values(cached), ElementsAre(7, 7, 1, 2));
}

TEST_P(Rope, OfTwoTokensWithOneSlotTheLaterIsKept) {
  const Tensor x = tensor({1, 1, 2, 2, 3, 3}, {1, 1, 3, 2});
  Tensor out = full(7, {1, 1, 3, 2});
  Tensor keys = full(7, {1, 1, 3, 2});
  Tensor cached = full(7, {1, 1, 3, 2});
  rope_and_append(ctx(), x, x, x, kept(full(1, {3, 1})), kept(full(0, {3, 1})), out, keys, cached,
                  {.positions = indices({2, 0, 2})});
  EXPECT_EQ(values(out), values(x));
  EXPECT_THAT(values(keys), ElementsAre(2, 2, 7, 7, 3, 3));
  EXPECT_THAT(values(cached), ElementsAre(2, 2, 7, 7, 3, 3));
}

TEST_P(Rope, ManyTokensShareSlotsWithAnyWorkspace) {
  for (const bool has_workspace : {true, false}) {
    if (!has_workspace) ctx().set_workspace_limit(0);
    for (const int tokens : {40, 700, 2100}) {
      RopeCase call{.heads = 1,
                    .key_heads = 1,
                    .tokens = tokens / 2,
                    .size = 16,
                    .value_size = 8,
                    .pairs = 8,
                    .shares_slots = true};
      conform(call);
      call.page_size = 3;
      call.has_positions = false;
      conform(call);
      call.is_packed = true;
      call.tokens = tokens;
      conform(call);
      call.is_packed = false;
      call.has_positions = true;
      call.tokens = 1;
      call.sequences = tokens;
      conform(call);
    }
  }
}

TEST_P(Rope, AppendsToAPagePastTwoTo31Elements) {
  Tensor cache;
  try {
    cache = ctx().empty(DType::f16, {131073, 2, 512, 16});
  } catch (const OutOfMemory& shortage) {
    GTEST_SKIP() << shortage.what();
  }
  Tensor x = full(7, {1, 1, 1, 16}, DType::f16);
  const Tensor k = full(5, {1, 1, 1, 16}, DType::f16);
  rope_and_append(ctx(), x, k, k, kept(full(1, {1, 8})), kept(full(0, {1, 8})), x,
                  cache.slice(1, 0, 1), cache.slice(1, 1, 2),
                  {.page_table = kept(tensor({131072}, {1, 1}, DType::i32))});
  EXPECT_THAT(values(cache.slice(0, 131072, 131073).slice(2, 0, 1)), testing::Each(5));
}

TEST_P(Rope, WrongCallsAreRefusedByName) {
  const Tensor x = full(1, {2, 1, 3, 4});
  const Tensor angles = full(1, {5, 2});
  const Tensor few = full(1, {2, 2});
  const Tensor wide = full(1, {5, 3});
  Tensor out = full(7, {2, 1, 3, 4});
  Tensor keys = full(7, {2, 1, 2, 4});
  Tensor cached = full(7, {2, 1, 2, 4});
  EXPECT_THAT([&] { rope(ctx(), x, few, few, out); }, refuses("cos", "too few"));
  EXPECT_THAT([&] { rope(ctx(), x, wide, wide, out); }, refuses("cos", "head size"));
  EXPECT_THAT([&] { rope(ctx(), x, angles, few, out); }, refuses("sin"));
  EXPECT_THAT([&] { rope(ctx(), angles, angles, angles, out); }, refuses("x"));
  EXPECT_THAT([&] { rope(ctx(), x, angles, angles, out, {indices({0, 1})}); },
              refuses("positions"));
  const auto append = [&](const RopeAndAppendOptions& options) {
    return [&, options] {
      rope_and_append(ctx(), x, x, x, angles, angles, out, keys, cached, options);
    };
  };
  const Tensor& three = indices({0, 1, 3});
  const Tensor one_page = full(0, {2, 1}, DType::i32);
  const Tensor one_sequence = full(0, {1, 2}, DType::i32);
  EXPECT_THAT(append({}), refuses("k_cache", "too few"));
  EXPECT_THAT(append({.page_table = one_page}), refuses("page_table", "too few"));
  EXPECT_THAT(append({.page_table = one_sequence}), refuses("page_table", "sequences"));
  EXPECT_THAT(append({.query_starts = three}), refuses("q", "batch of 1"));
  const View no_heads = out.slice(1, 0, 0);
  EXPECT_THAT(
      [&] { rope_and_append(ctx(), no_heads, x, x, angles, angles, no_heads, keys, cached); },
      refuses("q", "empty"));
  for (const Tensor* output : {&out, &keys, &cached}) {
    EXPECT_THAT(values(*output), testing::Each(7));
  }
}

GEMMET_ON_CPU_AND_CUDA(Rope);

}  // namespace
}  // namespace gemmet::test
