#include <algorithm>
#include <numeric>

#include "support/candidates.hpp"
#include "support/draw.hpp"
#include "support/index_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Route : public IndexTest {
 protected:
  /// With random choices, dtypes and layouts, against a stable sort.
  void conform(Draw& draw, std::int64_t tokens, std::int64_t top, std::int64_t groups) {
    const auto array = [&](DType dtype, const Dims& shape, bool is_input) {
      return Array{ctx(), dtype, shape, draw.placement(shape.size(), {}, is_input), 1};
    };
    const auto index_dtype = [&] { return draw.among({DType::i32, DType::i64}); };
    const std::int64_t rows = tokens * top;
    const DType dtype = real_dtypes[draw.between(0, 3)];
    Array choices = array(index_dtype(), {tokens, top}, true);
    Array weights = array(dtype, {tokens, top}, true);
    Array ends = array(index_dtype(), {groups}, false);
    Array sorted = array(index_dtype(), {rows}, false);
    Array row_weights = array(dtype, {rows}, false);
    const std::int64_t least = draw.among({0, 0, -3});
    const std::int64_t favourite = draw.between(0, groups - 1);
    const int crowding = draw.among({1, 2, 1000, 1000});
    choices.edit([&](auto) {
      return static_cast<double>(draw.one_in(crowding) ? favourite
                                                       : draw.between(least, groups - 1));
    });

    std::vector<std::int64_t> group_of(rows);
    std::vector<std::int64_t> counts(groups + 1);
    for (std::int64_t at = 0; at < rows; ++at) {
      const auto choice =
          std::llround(reference::read(choices.initial(), {at / top, at % top}).real());
      ++counts[group_of[at] = choice < 0 ? groups : choice];
    }
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    std::vector<std::int64_t> order(rows);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::int64_t at) { return std::pair{group_of[at], at}; });
    std::vector<Output> outputs{{&ends, {}}, {&sorted, {}}, {&row_weights, {}}};
    for (std::int64_t group = 0; group < groups; ++group) {
      outputs[0].expected.push_back({static_cast<double>(counts[group])});
    }
    for (const std::int64_t at : order) {
      const bool is_kept = group_of[at] < groups;
      const std::int64_t token = at / top;
      outputs[1].expected.push_back({static_cast<double>(is_kept ? token : -1)});
      outputs[2].expected.push_back(
          {is_kept ? reference::read(weights.initial(), {token, at % top}) : 0});
    }
    RouteOptions options{weights.on_device(), row_weights.on_device()};
    if (draw.one_in(4)) {
      options = {};
      outputs.pop_back();
    }
    verify_every_way(ctx(), {&choices, &weights}, outputs, [&] {
      route(ctx(), choices.on_device(), ends.on_device(), sorted.on_device(), options);
    });
  }
};

TEST_P(Route, RandomCalls) {
  Draw draw{303};
  for (unsigned done = 0; done <= draw_count() / 4 && !HasFailure(); ++done) {
    conform(draw, draw.among({draw.between(0, 3), draw.between(1, 70), draw.between(70, 700)}),
            draw.between(0, 8), draw.among({draw.between(1, 9), draw.between(1, 300)}));
  }
}

TEST_P(Route, ManyTokensAndManyGroups) {
  Draw draw{304};
  conform(draw, 8200, 8, 128);
  conform(draw, 9000, 3, 2);
  conform(draw, 3000, 2, 20'000);
  conform(draw, 1, 5000, 7);
}

TEST_P(Route, SortsStablyAndDropsNegativeChoices) {
  Tensor ends = full(7, {4}, DType::i32);
  Tensor tokens = full(7, {6}, DType::i32);
  Tensor row_weights = full(7, {6});
  route(ctx(), indices({2, 0, INT64_MIN, 2, 0, 3}).reshape({3, 2}), ends, tokens,
        {kept(tensor({1, 2, 3, 4, 5, 6}, {3, 2})), row_weights});
  EXPECT_THAT(values(ends), ElementsAre(2, 2, 4, 5));
  EXPECT_THAT(values(tokens), ElementsAre(0, 2, 0, 1, 2, -1));
  EXPECT_THAT(values(row_weights), ElementsAre(2, 5, 1, 4, 6, 0));
}

TEST_P(Route, AWholeLayerReplaysWithNewRouting) {
  // Token t is one-hot, and goes to the two experts that its row of the router favours. Expert e
  // gives relu(1) * (e + 1) in each of 8 hidden units, and then sums them.
  constexpr DType dtype = DType::bf16;
  Tensor x = full(0, {2, 8}, dtype);
  for (const int token : {0, 1}) fill(ctx(), 1, x.select(0, token).select(0, token));
  Tensor router = full(0, {8, 4}, dtype);
  Tensor up = full(1, {4, 8, 8}, dtype);
  for (const int expert : {1, 2, 3}) fill(ctx(), expert + 1, up.select(0, expert));
  const Tensor ones = full(1, {4, 8, 8}, dtype);
  Tensor logits = ctx().empty(DType::f32, {2, 4});
  Tensor shares = ctx().empty(DType::f32, {2, 2});
  Tensor choices = ctx().empty(DType::i32, {2, 2});
  Tensor ends = ctx().empty(DType::i32, {4});
  Tensor tokens = ctx().empty(DType::i32, {4});
  Tensor row_weights = ctx().empty(DType::f32, {4});
  Tensor hidden = ctx().empty(dtype, {4, 8});
  Tensor out = ctx().empty(dtype, {2, 8});
  const Graph layer{ctx(), [&] {
                      matmul(ctx(), x, router, logits);
                      top_k(ctx(), logits, shares, choices);
                      softmax(ctx(), shares, shares);
                      route(ctx(), choices, ends, tokens, {shares, row_weights});
                      grouped_matmul(
                          ctx(), x, up, ends, hidden,
                          {.activation = Activation::relu(), .gate = ones, .take = tokens});
                      grouped_matmul(ctx(), hidden, ones, ends, out,
                                     {.put = tokens, .row_weights = row_weights, .residual = x});
                    }};
  EXPECT_THAT(values(out.select(1, 0)), ElementsAre(13, 12));
  ctx().copy(kept(tensor({0, 0, 1, 1, 1, 0, 0, 1}, {2, 4}, dtype)), router.slice(0, 0, 2));
  layer.launch(ctx());
  EXPECT_THAT(values(out.select(1, 0)), ElementsAre(29, 20));
}

TEST_P(Route, BadArgumentsAreRefusedByName) {
  const Tensor choices = full(0, {3, 2}, DType::i32);
  Tensor ends = full(7, {4}, DType::i32);
  Tensor tokens = full(7, {6}, DType::i32);
  const Tensor weights = full(1, {3, 2});
  Tensor row_weights = full(7, {6});
  const auto with = [&](const RouteOptions& options) {
    return [&, options] { route(ctx(), choices, ends, tokens, options); };
  };
  EXPECT_THAT([&] { route(ctx(), choices.reshape({6}), ends, tokens); }, refuses("choices"));
  EXPECT_THAT([&] { route(ctx(), weights, ends, tokens); }, refuses("choices", "i32 or i64"));
  EXPECT_THAT([&] { route(ctx(), choices, ends.reshape({2, 2}), tokens); }, refuses("ends"));
  EXPECT_THAT([&] { route(ctx(), choices, ends.slice(0, 0, 0), tokens); }, refuses("ends"));
  EXPECT_THAT([&] { route(ctx(), choices, ends, tokens.slice(0, 0, 3)); }, refuses("tokens"));
  EXPECT_THAT([&] { route(ctx(), choices, tokens.slice(0, 0, 4), tokens); }, refuses("tokens"));
  EXPECT_THAT(with({.weights = weights}), refuses("row_weights"));
  EXPECT_THAT(with({.row_weights = row_weights}), refuses("weights"));
  EXPECT_THAT(with({weights.t(), row_weights}), refuses("weights", "shape"));
  EXPECT_THAT(with({weights, row_weights.slice(0, 0, 5)}), refuses("row_weights", "shape"));
  EXPECT_THAT(with({weights, kept(full(0, {6}, DType::f16))}), refuses("row_weights", "f16"));
  for (const Tensor* output : {&ends, &tokens, &row_weights}) EXPECT_THAT(values(*output), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(Route);

}  // namespace
}  // namespace gemmet::test
