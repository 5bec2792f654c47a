// Indices that are out of range when the work runs.

#include "support/candidates.hpp"
#include "support/index_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using IndexList = std::vector<std::int64_t>;

class BadIndices : public IndexTest {
 protected:
  /// Every candidate must refuse `call`, by the next wait, once `given` holds `entries`. The CPU
  /// writes nothing then, and a GPU nothing outside the outputs. `check` sees a GPU's results.
  void expect_refusal(
      const std::string& argument, const View& given, const IndexList& entries,
      const std::vector<Array*>& outputs, const std::function<void()>& call,
      const std::function<void()>& check = [] {}) {
    SCOPED_TRACE(testing::PrintToString(entries));
    Tensor good = ctx().empty(given.layout());
    copy(ctx(), given, good);
    const detail::Call valid = watched(ctx(), call);
    ctx().copy(ConstView{entries}.reshape(given.shape()), given);
    for (const Way& way : ways_to_run(ctx(), valid, false)) {
      SCOPED_TRACE(way.candidate);
      for (Array* output : outputs) output->reset();
      const auto run = [&] {
        way.run(nullptr);
        ctx().synchronize();
      };
      EXPECT_THAT(run, refuses(argument));
      for (Array* output : outputs) {
        output->fetch();
        EXPECT_TRUE(is_cpu() ? output->is_unchanged() : output->guards_are_intact());
      }
      if (!is_cpu()) check();
    }
    copy(ctx(), good, given);
  }
};

const IndexList too_large{5, std::int64_t{1} << 32U, INT64_MAX};

TEST_P(BadIndices, OfAGatherGiveZeros) {
  const Tensor x = full(1, {2, 5});
  Array out{ctx(), DType::f32, {2, 3}, {}, 1};
  Tensor& chosen = indices({0, 1, 2});
  for (const std::int64_t bad :
       {too_large[0], too_large[1], too_large[2], std::int64_t{-1}, INT64_MIN}) {
    expect_refusal(
        "indices", chosen, {4, bad, 0}, {&out},
        [&] { gather(ctx(), x, chosen, out.on_device(), {1}); },
        [&] { EXPECT_THAT(values(out.on_device()), ElementsAre(1, 0, 1, 1, 0, 1)); });
  }
  // Rows that are out of alignment.
  const Tensor rows = full(1, {5, 21}, DType::f16);
  Array picked{ctx(), DType::f16, {3, 21}, {}, 2};
  expect_refusal(
      "indices", chosen, {4, 5, 0}, {&picked},
      [&] { gather(ctx(), rows, chosen, picked.on_device()); },
      [&] { EXPECT_THAT(values(picked.on_device().select(0, 1)), Each(0)); });
  const auto from_nothing = [&] {
    gather(ctx(), x.slice(1, 0, 0), chosen, out.on_device(), {1});
    ctx().synchronize();
  };
  EXPECT_THAT(from_nothing, refuses("indices"));
}

TEST_P(BadIndices, OfAScatterSkipTheirSlices) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor x = full(1, {2, 8}, dtype);
    Array out{ctx(), dtype, {2, 5}, {}, 1};
    out.edit([](auto) { return 0; });
    Tensor& chosen = indices(IndexList(8));
    for (const bool add : {false, true}) {
      for (const std::int64_t bad : too_large) {
        expect_refusal(
            "indices", chosen, {4, bad, -1, -1, bad, -1, INT64_MIN, 1}, {&out},
            [&] { scatter(ctx(), x, chosen, out.on_device(), {1, add}); },
            [&] {
              EXPECT_THAT(values(out.on_device()), ElementsAre(0, 1, 0, 0, 1, 0, 1, 0, 0, 1));
            });
      }
    }
  }
}

TEST_P(BadIndices, OfARopeGiveZeros) {
  const Tensor x = full(1, {1, 1, 2, 8});
  const Tensor angles = full(1, {5, 4});
  Array out{ctx(), DType::f32, {1, 1, 2, 8}, {}, 1};
  Tensor& positions = indices({0, 4});
  for (const std::int64_t bad : {too_large[0], too_large[1], too_large[2], std::int64_t{-1}}) {
    expect_refusal(
        "positions", positions, {0, bad}, {&out},
        [&] { rope(ctx(), x, angles, angles, out.on_device(), {positions}); },
        [&] { EXPECT_THAT(values(out.on_device().slice(2, 1, 2)), Each(0)); });
  }
}

TEST_P(BadIndices, OfAnAppendReachOutsideNoCache) {
  const Tensor x = full(1, {1, 1, 6, 8});
  const Tensor angles = full(1, {9, 4});
  Array out{ctx(), DType::f32, {1, 1, 6, 8}, {}, 1};
  Array keys{ctx(), DType::f32, {5, 1, 2, 8}, {}, 2};
  Array cached{ctx(), DType::f32, {5, 1, 2, 8}, {}, 3};
  const std::vector all{&out, &keys, &cached};
  Tensor& positions = indices({0, 1, 2, 0, 1, 2});
  Tensor& pages = indices({0, 1, 2, 3});
  Tensor& starts = indices({0, 3, 6});
  RopeAndAppendOptions options{positions, false, pages.reshape({2, 2}), starts};
  const auto append = [&] {
    rope_and_append(ctx(), x, x, x, angles, angles, out.on_device(), keys.on_device(),
                    cached.on_device(), options);
  };
  // The tables have position 4, and the pages do not.
  expect_refusal("positions", positions, {0, 1, 4, 0, 1, 2}, all, append);
  for (const std::int64_t bad : {too_large[0], too_large[1], too_large[2], std::int64_t{-1}}) {
    expect_refusal("page_table", pages, {0, 1, 2, bad}, all, append);
  }
  for (const IndexList& bad :
       {IndexList{-1, 3, 6}, {0, 3, 7}, {0, 4, 3}, {INT64_MIN, 3, INT64_MAX}}) {
    expect_refusal("query_starts", starts, bad, all, append);
  }
  options.positions.reset();
  expect_refusal("query_starts", starts, {0, 5, 6}, all, append);
}

TEST_P(BadIndices, OfAGroupedMatmulReachOutsideNoArray) {
  for (const auto& [dtype, is_packed] :
       {std::pair{DType::bf16, false}, {DType::f32, false}, {DType::bf16, true}}) {
    const Tensor x = full(1, {5, 64}, dtype);
    const Tensor w = full(1, {3, 16, 64}, dtype);
    const PackedWeights packed = quantise_weights(ctx(), w, {.group_size = 32});
    Array out{ctx(), dtype, {5, 16}, {}, 1};
    Tensor& ends = indices({1, 3, 5});
    Tensor& take = indices({4, 3, 2, 1, 0});
    Tensor& put = indices({0, 0, 1, 4, 4});
    GroupedMatmulOptions options;
    const auto product = [&] {
      if (is_packed) return grouped_matmul(ctx(), x, packed, ends, out.on_device(), options);
      grouped_matmul(ctx(), x, w.t(), ends, out.on_device(), options);
    };
    const auto with_bad_ends = [&] {
      for (const IndexList& bad : {IndexList{-1, 3, 5},
                                   {3, 2, 5},
                                   {1, 3, 2},
                                   {1, 3, 6},
                                   {1, too_large[1] + 3, 5},
                                   {INT64_MIN, 3, INT64_MAX}}) {
        expect_refusal("ends", ends, bad, {&out}, product);
      }
    };
    with_bad_ends();
    options.take = take;
    for (const std::int64_t bad : {too_large[0], too_large[1], too_large[2], std::int64_t{-1}}) {
      expect_refusal("take", take, {4, 3, 2, 1, bad}, {&out}, product);
    }
    options.put = put;
    for (const std::int64_t bad : too_large) {
      expect_refusal("put", put, {0, 0, 1, 4, bad}, {&out}, product);
    }
    with_bad_ends();
    const auto from_nothing = [&] {
      grouped_matmul(ctx(), x.slice(0, 0, 0), w.t(), ends, out.on_device(), options);
      ctx().synchronize();
    };
    EXPECT_THAT(from_nothing, refuses("take"));
  }
}

TEST_P(BadIndices, OfARouteReachOutsideNoArray) {
  Tensor& choices = indices({0, 1, 2, 4});
  Array ends{ctx(), DType::i32, {5}, {}, 1};
  Array tokens{ctx(), DType::i32, {4}, {}, 2};
  for (const std::int64_t bad : too_large) {
    expect_refusal("choices", choices, {0, 1, bad, 4}, {&ends, &tokens}, [&] {
      route(ctx(), choices.reshape({2, 2}), ends.on_device(), tokens.on_device());
    });
  }
}

TEST_P(BadIndices, ThrowOnceAtAGraphsReplayAndThenItWorks) {
  const Tensor x = tensor({1, 2, 3}, {3});
  Tensor& chosen = indices({0});
  Tensor out = full(0, {1});
  const Graph graph{ctx(), [&] { gather(ctx(), x, chosen, out); }};
  for (const float index : {3.0F, 2.0F, -1.0F, 1.0F}) {
    fill(ctx(), index, chosen);
    const auto replay = [&] {
      graph.launch(ctx());
      ctx().synchronize();
    };
    if (index < 0 || index > 2) {
      EXPECT_THAT(replay, refuses("indices"));
      continue;
    }
    replay();
    EXPECT_THAT(values(out), ElementsAre(index + 1));
  }
}

GEMMET_ON_CPU_AND_CUDA(BadIndices);

using CpuBadIndices = WithContext;

TEST_F(CpuBadIndices, AreNamedWithTheirPlaceAndRange) {
  open(Device::cpu());
  const Tensor chosen = tensor({0, 1, 7, 9}, Layout::column_major(DType::i32, {2, 2}));
  const Tensor x = full(1, {3});
  Tensor out = full(0, {2, 2});
  EXPECT_THAT([&] { gather(ctx(), x, chosen, out); },
              refuses("indices", "entry 2 is 7, which is out of range: 0 to 2"));
}

}  // namespace
}  // namespace gemmet::test
