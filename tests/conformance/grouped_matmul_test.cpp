#include "core/dtypes.hpp"
#include "support/grouped_case.hpp"
#include "support/index_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class GroupedMatmul : public IndexTest {
 protected:
  /// A GPU's tiles are larger, and its tests have more time.
  std::int64_t most_weights() const { return is_cpu() ? 1 << 15 : 1 << 20; }
  std::set<std::string> conform(const GroupedCase& call) {
    return GroupedArrays{ctx(), call}.conform(is_cpu() ? 1 << 18 : 1 << 22);
  }
};

TEST_P(GroupedMatmul, RandomCalls) {
  Draw draw{301};
  for (unsigned done = 0; done <= draw_count() / 3 && !HasFailure(); ++done) {
    conform(draw_grouped(draw, most_weights() / (done % 4 == 0 ? 1 : 4)));
  }
}

TEST_P(GroupedMatmul, RandomAlignedCalls) {
  Draw draw{302};
  for (unsigned done = 0; done <= draw_count() / (is_cpu() ? 8 : 4) && !HasFailure(); ++done) {
    conform(draw_aligned_grouped(draw, most_weights()));
  }
}

TEST_P(GroupedMatmul, RandomPackedCalls) {
  Draw draw{305};
  for (unsigned done = 0; done <= draw_count() / 3 && !HasFailure(); ++done) {
    conform(draw_packed_grouped(draw, most_weights(), GetParam()));
  }
}

TEST_P(GroupedMatmul, PackedGroupsOfSeveralTilesWithTheirOwnOrders) {
  for (const bool is_shuffled : {false, true}) {
    GroupedCase call{.sizes = {140, 0, 1, 17, 64}, .spare_rows = 70, .n = 136, .k = 384};
    call.packed = {.shape = {5, call.n, call.k}, .zeros = Zeros::codes, .is_shuffled = is_shuffled};
    call.packed->is_exact = call.is_exact = true;
    conform(call);
    call.packed->is_exact = call.is_exact = false;
    call.gate = GroupedGate::apart;
    call.packed_gate = call.packed;
    call.packed_gate->seed = 2;
    call.takes_from = call.puts_into = 50;
    conform(call);
  }
}

TEST_P(GroupedMatmul, PackedWeightsWithNoKLeaveTheBias) {
  conform({.sizes = {2, 0, 1},
           .spare_rows = 1,
           .n = 8,
           .k = 0,
           .bias = Term{},
           .packed = WeightsCase{.shape = {3, 8, 0}}});
}

TEST_P(GroupedMatmul, BadPackedWeightsAreRefusedByName) {
  const auto packed = [&](const Dims& shape) {
    return RandomWeights{{.shape = shape, .group = 32}}.pack(ctx());
  };
  const Tensor x = full(1, {4, 64}, DType::bf16);
  const Tensor& ends = indices({1, 4});
  Tensor out = full(7, {4, 16}, DType::bf16);
  const auto by = [&](const PackedWeights& w, const GroupedMatmulOptions& options = {}) {
    return [&, w, options] { grouped_matmul(ctx(), x, w, ends, out, options); };
  };
  const PackedWeights w = packed({2, 16, 64});
  const PackedWeights other = packed({3, 16, 64});
  EXPECT_THAT(by({}), refuses("w", "no packed weights"));
  EXPECT_THAT(by(packed({16, 64})), refuses("w", "stack"));
  EXPECT_THAT(by(packed({2, 16, 32})), refuses("w", "k"));
  EXPECT_THAT(by(packed({2, 15, 64})), refuses("out"));
  EXPECT_THAT(by(other), refuses("ends"));
  EXPECT_THAT(by(w, {.packed_gate = &other}), refuses("packed_gate"));
  EXPECT_THAT(by(w, {.gate = x}), refuses("gate", "packed_gate"));
  EXPECT_THAT([&] { grouped_matmul(ctx(), kept(full(1, {4, 64}, DType::f64)), w, ends, out); },
              testing::Throws<Unsupported>());
  EXPECT_THAT(values(out), Each(7));
}

TEST_P(GroupedMatmul, GroupsOfSeveralTiles) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const Placement& w : {k_major_stack(), Placement{}}) {
      GroupedCase call{.dtype = dtype,
                       .sizes = {257, 0, 1, 128, 3},
                       .spare_rows = 131,
                       .n = 264,
                       .k = 200,
                       .w = w,
                       .is_exact = true};
      conform(call);
      call.gate = GroupedGate::halves;
      call.bias = Term{};
      call.takes_from = call.puts_into = 100;
      conform(call);
    }
  }
}

TEST_P(GroupedMatmul, LongSumsOfFewRowsAreExact) {
  for (const Placement& w : {k_major_stack(), Placement{}}) {
    conform(
        {.sizes = {1, 0, 5, 2}, .n = 24, .k = 4104, .w = w, .wide_out = true, .is_exact = true});
  }
}

TEST_P(GroupedMatmul, NanStaysInItsRowAndItsGroupsColumn) {
  for (const DType dtype : real_dtypes) {
    for (const Placement& w : {k_major_stack(), Placement{}}) {
      // A tile that runs past k's or n's end, or past its group's, lands on these.
      const auto edit = [](const View& x, const View& stack) {
        write(x, {3, 0}, std::nan(""));
        write(x, {8, 23}, INFINITY);
        write(stack, {1, 0, 0}, std::nan(""));
        write(stack, {2, 23, 7}, std::nan(""));
      };
      GroupedCase call{
          .dtype = dtype, .sizes = {3, 6, 2, 4}, .n = 8, .k = 24, .w = w, .edit = edit};
      conform(call);
      call.puts_into = 12;
      conform(call);
    }
  }
}

TEST_P(GroupedMatmul, RowsPastTheLastEndGiveZero) {
  const float nan = std::nanf("");
  Tensor out = full(7, {4, 1});
  grouped_matmul(ctx(), kept(tensor({1, 2, nan, nan}, {4, 1})), kept(tensor({10, 100}, {2, 1, 1})),
                 indices({1, 2}), out);
  EXPECT_THAT(values(out), ElementsAre(10, 200, 0, 0));
  // Neither a bias nor an activation reaches them.
  grouped_matmul(ctx(), kept(full(0, {4, 1})), kept(full(1, {2, 1, 1})), indices({0, 1}), out,
                 {.bias = kept(full(0, {1})), .activation = Activation::sigmoid()});
  EXPECT_THAT(values(out), ElementsAre(0.5, 0, 0, 0));
}

TEST_P(GroupedMatmul, EmptyDimensions) {
  conform({.sizes = {0, 0, 0}, .n = 8, .k = 8});
  conform({.sizes = {2, 1}, .n = 0, .k = 8});
  for (const DType dtype : {DType::bf16, DType::f64}) {
    const auto with_each_ending = [&](GroupedCase call) {
      call.dtype = dtype;
      conform(call);
      call.puts_into = 3;
      conform(call);
      call.residual = Term{};
      conform(call);
      call.residual_is_out = true;
      conform(call);
    };
    with_each_ending({.sizes = {}, .spare_rows = 5, .n = 8, .k = 8});
    with_each_ending({.sizes = {0, 0}, .n = 8, .k = 8, .takes_from = 4});
    with_each_ending({.sizes = {0, 0}, .spare_rows = 5, .n = 8, .k = 8, .takes_from = 0});
    with_each_ending({.sizes = {2, 0, 1},
                      .spare_rows = 2,
                      .n = 8,
                      .k = 0,
                      .gate = GroupedGate::apart,
                      .bias = Term{},
                      .gate_bias = Term{},
                      .activation = Activation::sigmoid()});
  }
}

TEST_P(GroupedMatmul, AShortWorkspaceCutsTheColumns) {
  ctx().set_workspace_limit(48 << 10);
  for (const DType dtype : {DType::bf16, DType::f32}) {
    conform({.dtype = dtype,
             .sizes = {70, 0, 30},
             .spare_rows = 3,
             .n = 200,
             .k = 16,
             .gate = GroupedGate::apart,
             .bias = Term{},
             .gate_bias = Term{{1}},
             .residual_is_out = true,
             .takes_from = 40,
             .puts_into = 40,
             .row_weights = dtype});
  }
}

TEST_P(GroupedMatmul, AShortWorkspaceCutsPackedColumns) {
  ctx().set_workspace_limit(96 << 10);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    GroupedCase call{.dtype = dtype,
                     .sizes = {70, 0, 30},
                     .n = 300,
                     .k = 96,
                     .gate = dtype == DType::f16 ? GroupedGate::apart : GroupedGate::none,
                     .bias = Term{},
                     .residual_is_out = true,
                     .puts_into = 40};
    call.packed = {.shape = {3, call.n, call.k}, .group = 32, .zeros = Zeros::codes};
    conform(call);
  }
}

TEST_P(GroupedMatmul, AShortWorkspaceKeepsInvariantBitsOrIsRefused) {
  Context invariant{GetParam(), {.batch_invariant = true}};
  GroupedCase call{.sizes = {70, 0, 30}, .n = 208, .k = 64, .wide_out = true, .puts_into = 40};
  const auto bits_under = [&](std::size_t limit) {
    invariant.set_workspace_limit(limit);
    GroupedArrays arrays{invariant, call};
    arrays.run();
    return values(kept(ctx().upload(arrays.fetch_out())));
  };
  const auto is_refused = testing::ThrowsMessage<Unsupported>(testing::HasSubstr("fewer rows"));
  EXPECT_EQ(bits_under(48 << 10), bits_under(1 << 20));
  call.n = 200;
  EXPECT_THAT([&] { bits_under(48 << 10); }, is_refused);
  call.n = 208;
  call.packed = {.shape = {3, call.n, call.k}, .group = 32};
  EXPECT_EQ(bits_under(48 << 10), bits_under(1 << 20));
}

TEST_P(GroupedMatmul, AGraphReplaysWithNewGroups) {
  const Tensor x = full(1, {4, 8}, DType::bf16);
  Tensor w = full(1, {3, 8, 8}, DType::bf16);
  for (const int group : {1, 2}) fill(ctx(), group + 1, w.select(0, group));
  Tensor& ends = indices({1, 2, 4});
  Tensor out = full(7, {4, 8}, DType::bf16);
  const Graph graph{ctx(), [&] { grouped_matmul(ctx(), x, w, ends, out); }};
  EXPECT_THAT(values(out.select(1, 7)), ElementsAre(8, 16, 24, 24));
  ctx().copy(indices({0, 3, 3}), ends);
  graph.launch(ctx());
  EXPECT_THAT(values(out.select(1, 7)), ElementsAre(16, 16, 16, 0));
}

TEST_P(GroupedMatmul, BadArgumentsAreRefusedByName) {
  const Tensor x = full(1, {4, 3});
  const Tensor w = full(1, {2, 3, 5});
  const Tensor& ends = indices({1, 4});
  Tensor out = full(7, {4, 5});
  const auto with = [&](const GroupedMatmulOptions& options) {
    return [&, options] { grouped_matmul(ctx(), x, w, ends, out, options); };
  };
  const auto on = [&](const ConstView& rows, const ConstView& stack, const ConstView& totals) {
    return [&, rows, stack, totals] { grouped_matmul(ctx(), rows, stack, totals, out); };
  };
  const auto array = [&](const Dims& shape, DType dtype = DType::f32) -> ConstView {
    return kept(full(0, shape, dtype));
  };
  EXPECT_THAT(on(array({1, 4, 3}), w, ends), refuses("x", "(rows, k)"));
  EXPECT_THAT(on(x, array({3, 5}), ends), refuses("w", "(groups, k, n)"));
  EXPECT_THAT(on(x, array({2, 4, 5}), ends), refuses("w", "k is not"));
  EXPECT_THAT(on(x, array({2, 3, 5}, DType::f16), ends), refuses("w", "f16"));
  EXPECT_THAT(on(x, w, indices({1, 2, 4})), refuses("ends", "shape (2)"));
  EXPECT_THAT(on(x, w, array({2})), refuses("ends", "i32 or i64"));
  EXPECT_THAT(on(array({5, 3}), w, ends), refuses("out", "shape"));
  EXPECT_THAT(on(array({4, 3}, DType::f64), array({2, 3, 5}, DType::f64), ends), refuses("out"));
  EXPECT_THAT(on(array({4, 3}, DType::c64), w, ends), testing::Throws<Unsupported>());
  EXPECT_THAT(with({.bias = array({4, 5})}), refuses("bias", "each group"));
  EXPECT_THAT(with({.bias = array({5}, DType::f16)}), refuses("bias", "f16"));
  EXPECT_THAT(with({.activation = Activation::elu(1e300)}), refuses("activation"));
  EXPECT_THAT(with({.gate = array({1, 3, 5})}), refuses("gate", "shape"));
  EXPECT_THAT(with({.gate = array({2, 3, 5}, DType::f16)}), refuses("gate", "f16"));
  EXPECT_THAT(with({.gate_bias = array({5})}), refuses("gate_bias", "needs a gate"));
  EXPECT_THAT(with({.gate = w, .gate_bias = array({4})}), refuses("gate_bias", "each group"));
  const PackedWeights nothing;
  EXPECT_THAT(with({.packed_gate = &nothing}), refuses("packed_gate"));
  EXPECT_THAT(with({.take = array({2, 2}, DType::i32)}), refuses("take", "shape"));
  EXPECT_THAT(with({.take = indices({0, 1})}), refuses("out", "shape"));
  EXPECT_THAT(with({.put = indices({0, 1})}), refuses("put", "shape (4)"));
  EXPECT_THAT(with({.row_weights = array({4, 1})}), refuses("row_weights", "shape (4)"));
  EXPECT_THAT(with({.row_weights = array({4}, DType::f64)}), refuses("row_weights", "f64"));
  EXPECT_THAT(with({.residual = array({4})}), refuses("residual", "broadcast"));
  EXPECT_THAT(with({.residual = out.slice(0, 0, 1)}), refuses("out", "overlaps residual"));
  EXPECT_THAT(values(out), Each(7));

  EXPECT_EQ(grouped_matmul_shape({4, 3}, {2, 3, 5}), (Dims{4, 5}));
  EXPECT_THAT([] { grouped_matmul_shape({4, 3}, {2, 4, 5}); }, refuses("w"));
  EXPECT_THAT([] { grouped_matmul_shape({-4, 3}, {2, 3, 5}); }, refuses("x", "negative"));
}

GEMMET_ON_CPU_AND_CUDA(GroupedMatmul);

}  // namespace
}  // namespace gemmet::test
