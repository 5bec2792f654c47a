// grouped_matmul_backward, and every kernel of its weights' gradient.

#include "reference/grouped_backward.hpp"

#include <gemmet/backward/grouped_matmul.hpp>

#include "core/dtypes.hpp"
#include "families/grouped_backward.hpp"
#include "support/grouped_case.hpp"
#include "support/index_test.hpp"

namespace gemmet::test {
namespace {

using Sums = reference::Table<reference::BoundedSum>;

Output expecting_sums(Array& gradient, Sums sums, DType dtype, bool accumulate) {
  if (!accumulate) gradient.edit([](auto) { return std::nan(""); });
  const View before = gradient.initial();
  return expecting(gradient, [&](const Dims& index) {
    if (accumulate) sums[index].add({reference::read(before, index).real()});
    return reference::expected_in(before.dtype(), sums[index].total(dtype));
  });
}

class GroupedBackward : public IndexTest {
 protected:
  unsigned count(unsigned divisor) const {
    return 1 + (draw_count() / divisor / (is_cpu() ? 2 : 1));
  }
  std::int64_t most_weights() const { return is_cpu() ? 2500 : 30'000; }

  /// Each gradient is asked for most of the time.
  void conform(Draw& draw, GroupedCase call) {
    call.residual_is_out = false;
    GroupedArrays forward{ctx(), call};
    const auto [w, options] = forward.operands(&Array::initial);
    const Layout out = forward.out().initial().layout();
    Array dout{ctx(), out.dtype(), out.shape(), call.out, 40};
    if (call.is_exact) dout.make_integers(2);
    for (std::int64_t row = call.used_rows(); !options.put && row < out.shape()[0]; ++row) {
      write(dout.initial(), {row, 0}, std::nan(""));
    }
    reference::GroupedGradientSums sums = reference::grouped_matmul_backward(
        forward.x().initial(), w.value(), forward.ends().initial(), dout.initial(), options);

    GroupedMatmulGradients gradients{.accumulate = draw.one_in(3)};
    std::deque<Array> arrays;
    std::vector<Output> outputs;
    std::string asked = gradients.accumulate ? "accumulate" : "";
    const auto ask = [&](const char* name, const std::optional<ConstView>& operand, Sums& own,
                         Placement placement, bool is_parameter) -> std::optional<View> {
      if (!operand || draw.one_in(6)) return std::nullopt;
      if (draw.one_in(6)) placement = draw.placement(operand->rank(), {}, false);
      placement.repeated = 0;
      const bool is_wide = is_parameter && draw.one_in(3);
      const DType dtype = is_wide ? detail::accumulator_of(call.dtype) : operand->dtype();
      Array& array = arrays.emplace_back(ctx(), dtype, operand->shape(), placement, 41);
      if (call.is_exact) array.make_integers(4);
      outputs.push_back(
          expecting_sums(array, std::move(own), call.dtype, is_parameter && gradients.accumulate));
      asked += std::string{"\n  "} + name + ' ' + array.text();
      return array.on_device();
    };
    gradients.dx = ask("dx", forward.x().initial(), sums.dx, call.x, false);
    gradients.dw = ask("dw", w, sums.dw, call.w, true);
    gradients.dbias = ask("dbias", options.bias, sums.dbias, {}, true);
    gradients.dgate = ask("dgate", options.gate, sums.dgate, call.w, true);
    gradients.dgate_bias = ask("dgate_bias", options.gate_bias, sums.dgate_bias, {}, true);
    gradients.drow_weights =
        ask("drow_weights", options.row_weights, sums.drow_weights, call.lists, false);
    gradients.dresidual = ask("dresidual", options.residual, sums.dresidual, {}, false);

    SCOPED_TRACE(forward.text() + '\n' + asked);
    const auto on_device = forward.operands(&Array::on_device);
    const auto run = [&] {
      grouped_matmul_backward(ctx(), forward.x().on_device(), on_device.first.value(),
                              forward.ends().on_device(), dout.on_device(), gradients,
                              on_device.second);
    };
    // An empty dout runs no plan of this family.
    if (out.element_count() == 0) return verify(outputs, "one-shot", run);
    verify_every_way(ctx(), {&forward.x(), &dout}, outputs, run);
  }

  /// The product for dw alone, of integers, by every candidate. The spare rows hold NaN.
  void conform_outer(const GroupedCase& call, bool accumulate) {
    GroupedArrays forward{ctx(), call};
    SCOPED_TRACE(forward.text());
    Array b{ctx(), call.dtype, {call.rows(), call.n}, call.out, 42};
    const DType dtype = call.wide_out ? detail::accumulator_of(call.dtype) : call.dtype;
    Array out{ctx(), dtype, {call.sizes.size(), call.k, call.n}, call.w, 43};
    for (Array* const array : {&b, &out}) array->make_integers(3);
    for (std::int64_t row = call.used_rows(); row < call.rows(); ++row) {
      write(b.initial(), {row, call.n - 1}, std::nan(""));
    }
    const std::array host{forward.x().initial(), b.initial(), forward.ends().initial(),
                          out.initial()};
    const auto at = [&](std::size_t which, const Dims& index) {
      return reference::read(host.at(which), index).real();
    };
    const auto expected = [&](const Dims& index) {
      double sum = accumulate ? at(3, index) : 0;
      const std::int64_t end = std::llround(at(2, {index[0]}));
      for (std::int64_t row = end - call.sizes[index[0]]; row < end; ++row) {
        sum += at(0, {row, index[1]}) * at(1, {row, index[2]});
      }
      return reference::exactly(sum, dtype);
    };
    const auto reduce = [](detail::Request<detail::GroupedOuterProblem>& request,
                           const bool& adds) { request.problem.accumulate = adds; };
    const std::array views{forward.x().on_device(), b.on_device(), forward.ends().on_device(),
                           out.on_device()};
    verify_every_way(ctx(), {&b}, {expecting(out, expected, is_cpu() ? 1500 : 12'000)}, [&] {
      detail::invocation(+reduce, {views.data(), &views[1], &views[2], &views[3]}, accumulate)
          .run(ctx());
    });
  }
};

TEST_P(GroupedBackward, AnyOptionsSizesAndStrides) {
  Draw draw{131};
  for (unsigned done = 0; done < count(3) && !HasFailure(); ++done) {
    conform(draw, draw_grouped(draw, most_weights()));
  }
}

TEST_P(GroupedBackward, AlignedLayers) {
  Draw draw{132};
  for (unsigned done = 0; done < count(is_cpu() ? 16 : 6) && !HasFailure(); ++done) {
    conform(draw, draw_aligned_grouped(draw, most_weights()));
  }
}

TEST_P(GroupedBackward, ASmallWorkspaceCutsTheColumns) {
  Draw draw{133};
  for (unsigned done = 0; done < count(16) && !HasFailure(); ++done) {
    const GroupedCase call = draw_grouped(draw, 2500);
    const std::int64_t rows = call.rows() + call.takes_from.value_or(0);
    ctx().set_workspace_limit(4096 + (16 * std::ssize(call.sizes) * call.n) +
                              (rows * (192 + call.k + call.n)));
    conform(draw, call);
  }
  ctx().set_workspace_limit(0);
  conform(draw, {.sizes = {5, 0, 70}, .n = 13, .k = 21});
}

TEST_P(GroupedBackward, TheWeightsGradientIsExactOnEveryKernel) {
  Draw draw{134};
  for (unsigned done = 0; done < count(is_cpu() ? 16 : 6) && !HasFailure(); ++done) {
    const std::int64_t most = is_cpu() ? 20'000 : 400'000;
    const GroupedCase drawn =
        done % 3 == 0 ? draw_grouped(draw, most) : draw_aligned_grouped(draw, most);
    if (drawn.rows() == 0 || drawn.k == 0) continue;
    Placement stack = done % 3 == 0 ? drawn.w : Placement{.gap = drawn.w.gap};
    stack.repeated = 0;
    conform_outer({.dtype = drawn.dtype,
                   .sizes = drawn.sizes,
                   .spare_rows = drawn.spare_rows,
                   .n = drawn.n,
                   .k = drawn.k,
                   .x = drawn.x,
                   .w = stack,
                   .out = drawn.out,
                   .wide_out = draw.one_in(3),
                   .is_exact = true},
                  draw.one_in(3));
  }
  conform_outer({.sizes = {129, 0, 3}, .spare_rows = 2, .n = 520, .k = 256, .is_exact = true},
                false);
  if (is_cpu()) return;
  // More tiles than SMs, and an odd count of them along k.
  conform_outer({.sizes = {300, 1, 64, 0, 65, 17}, .n = 520, .k = 2176, .is_exact = true}, false);
}

TEST_P(GroupedBackward, ARowThatPutSkipsMayHoldNan) {
  const Tensor x = tensor({2, NAN, 3}, {3, 1});
  const Tensor w = tensor({5}, {1, 1, 1});
  const Tensor shares = tensor({1, NAN, 2}, {3});
  const Tensor dout = tensor({7}, {1, 1});
  Tensor dx = full(NAN, {3, 1});
  Tensor dw = full(NAN, {1, 1, 1});
  Tensor dshares = full(NAN, {3});
  grouped_matmul_backward(ctx(), x, w, indices({3}), dout,
                          {.dx = dx, .dw = dw, .drow_weights = dshares},
                          {.put = indices({0, -1, 0}), .row_weights = shares});
  EXPECT_EQ(values(dx), (Floats{35, 0, 70}));
  EXPECT_EQ(values(dw), (Floats{56}));
  EXPECT_EQ(values(dshares), (Floats{70, 0, 105}));
}

TEST_P(GroupedBackward, AGraphReplaysWithNewEnds) {
  const Tensor x = full(1, {70, 8}, DType::bf16);
  const Tensor w = full(1, {2, 8, 8}, DType::bf16);
  Tensor dw = full(NAN, {2, 8, 8}, DType::bf16);
  Tensor& ends = indices({1, 2});
  const auto run = [&] { grouped_matmul_backward(ctx(), x, w, ends, x, {.dw = dw}); };
  run();
  Graph graph{ctx(), run};
  copy(ctx(), indices({66, 69}), ends);
  graph.launch(ctx());
  EXPECT_THAT(values(dw.select(0, 0)), testing::Each(66));
  EXPECT_THAT(values(dw.select(0, 1)), testing::Each(3));
}

TEST_P(GroupedBackward, IndicesOutOfRangeAreReported) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    const Tensor x = full(1, {2, 8}, dtype);
    const Tensor w = full(1, {2, 8, 8}, dtype);
    Tensor dw = full(7, {2, 8, 8}, dtype);
    const auto run = [&](const Tensor& ends, const GroupedMatmulOptions& options) {
      grouped_matmul_backward(ctx(), x, w, ends, x, {.dw = dw}, options);
      ctx().synchronize();
    };
    EXPECT_THAT([&] { run(indices({2, 1}), {}); }, refuses("ends"));
    EXPECT_THAT([&] { run(indices({1, 3}), {}); }, refuses("ends"));
    EXPECT_THAT([&] { run(indices({1, 2}), {.take = indices({0, -1})}); }, refuses("take"));
    EXPECT_THAT([&] { run(indices({1, 2}), {.put = indices({0, 2})}); }, refuses("put"));
    if (is_cpu()) {
      EXPECT_THAT(values(dw), testing::Each(7));
    }
  }
}

GEMMET_ON_CPU_AND_CUDA(GroupedBackward);

}  // namespace
}  // namespace gemmet::test
