#include <fmt/core.h>

#include "reference/layers.hpp"
#include "reference/row_gradients.hpp"
#include "support/candidates.hpp"
#include "support/draw.hpp"
#include "support/index_test.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

struct SoftmaxGradientCase {
  DType dtype;
  Dims shape;
  bool is_log = false;
  int axis = -1;
  /// Of out, dout and dx.
  std::array<Placement, 3> placements{};
  /// Which of those three is dx.
  std::size_t result = 2;
  Causal causal = Causal::none;
  std::optional<DType> lengths = std::nullopt;
  double scale = 1;
  bool has_device_scale = false;
  bool is_exact = false;
};

class SoftmaxBackward : public IndexTest {
 protected:
  std::set<std::string> conform(const SoftmaxGradientCase& call) {
    const int axis = (call.axis + call.shape.size()) % call.shape.size();
    SCOPED_TRACE(fmt::format("log {} axis {} causal {} dx {}", call.is_log, axis,
                             static_cast<int>(call.causal), call.result));
    Array out{ctx(), call.dtype, call.shape, call.placements[0], 1};
    Array dout{ctx(), call.dtype, call.shape, call.placements[1], 2};
    Array own_dx{ctx(), call.dtype, call.shape, call.placements[2], 3};
    Array& dx = *std::array{&out, &dout, &own_dx}[call.result];
    Array lengths{
        ctx(), call.lengths.value_or(DType::i32), detail::without(call.shape, axis), {}, 4};
    Array scale{ctx(), DType::f32, {}, {}, 5};
    out.edit([&](auto value) { return (call.is_log ? -9 : 1) * std::abs(value); });
    lengths.edit([&](auto value) {
      return std::round((value.real() + 80) * static_cast<double>(call.shape[axis]) / 160);
    });
    scale.edit([&](auto) { return call.scale; });
    if (call.is_exact) {
      out.make_integers(3);
      dout.make_integers(3);
      if (call.is_log) out.edit([](auto value) { return value.real() < 0 ? -INFINITY : 0.0; });
    }
    const auto options = [&](View (Array::*side)()) {
      SoftmaxOptions own{.axis = call.axis, .scale = call.scale, .causal = call.causal};
      if (call.lengths) own.lengths = (lengths.*side)();
      if (call.has_device_scale) own.scale = Scalar{(scale.*side)()};
      return own;
    };
    const SoftmaxOptions on_host = options(&Array::initial);
    for (const Dims& at : detail::every_index(call.shape)) {
      if (at[axis] < reference::unmasked(out.initial(), on_host, axis, at)) continue;
      for (Array* masked : {&out, &dout}) write(masked->initial(), at, NAN);
    }
    Output output{&dx,
                  reference::softmax_backward(out.initial(), dout.initial(), on_host, call.is_log)};
    if (call.is_exact && call.is_log) {
      // The exponentials are 0 or 1, for which the reference still allows an error.
      for (auto& one : output.expected) one = reference::converted(one.value, call.dtype);
    }
    if (call.is_exact) expect_no_tolerance(output);
    const SoftmaxOptions given = options(&Array::on_device);
    return verify_every_way(ctx(), {&out, &dout, &lengths, &scale}, {output}, [&] {
      (call.is_log ? log_softmax_backward : softmax_backward)(
          ctx(), out.on_device(), dout.on_device(), dx.on_device(), given);
    });
  }
};

TEST_P(SoftmaxBackward, RandomOptionsAndLayouts) {
  Draw draw{223};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    const int rank = static_cast<int>(draw.between(1, 4));
    SoftmaxGradientCase call{real_dtypes[draw.between(0, 3)], draw.shape(rank), draw.one_in(2)};
    call.axis = draw.one_in(2) ? rank - 1 : static_cast<int>(draw.between(0, rank - 1));
    for (Placement& placement : call.placements) placement = draw.placement(rank, {}, false);
    call.result = draw.among({0U, 1U, 2U, 2U});
    if (call.axis > 0) call.causal = static_cast<Causal>(draw.among({0, 0, 0, 1, 2}));
    if (draw.one_in(3)) call.lengths = draw.among({DType::i32, DType::i64});
    call.scale = draw.among({1.0, 0.125, -3.0});
    call.has_device_scale = draw.one_in(3);
    conform(call);
  }
}

TEST_P(SoftmaxBackward, RowsOfEveryLengthAndAlignment) {
  for (const int size : {2, 8, 77, 128, 1000, 4099, 50257, 300'000}) {
    if (is_cpu() && size > 5000) break;
    const Dims shape{std::clamp((is_cpu() ? 2000 : 600'000) / size, 2, 3000), size};
    const auto ways = conform({DType::bf16, shape, size % 2 == 0});
    EXPECT_TRUE(ways.contains(is_cpu() ? "rows" : "cached_rows"));
    conform({.dtype = size % 2 == 0 ? DType::f32 : DType::f16,
             .shape = shape,
             .placements = {Placement{.gap = 3}, Placement{.offset = 1}},
             .result = 1,
             .lengths = DType::i32});
  }
}

TEST_P(SoftmaxBackward, ABroadcastOrTransposedDout) {
  for (const std::int64_t size : {3, 32, 301}) {
    for (const Placement& dout :
         {Placement{.repeated = 0b01}, {.repeated = 0b11}, column_major()}) {
      conform({.dtype = DType::bf16,
               .shape = {45, size},
               .is_log = true,
               .placements = {Placement{}, dout}});
    }
  }
}

TEST_P(SoftmaxBackward, ExactOnSmallIntegers) {
  for (const DType dtype : real_dtypes) {
    for (const int axis : {0, 1}) {
      conform({.dtype = dtype, .shape = {33, 70}, .axis = axis, .scale = 0.25, .is_exact = true});
    }
    for (const bool is_log : {false, true}) {
      const std::int64_t size = is_cpu() ? 2100 : 40'001;
      conform(
          {.dtype = dtype, .shape = {3, size}, .is_log = is_log, .scale = 0.25, .is_exact = true});
      conform({.dtype = dtype, .shape = {3, size}, .is_log = is_log, .axis = 0, .is_exact = true});
    }
  }
}

TEST_P(SoftmaxBackward, NanReachesItsOwnRowAndMinusInfinityIsAProbabilityOfZero) {
  const Tensor dout = tensor({NAN, 1, 2, 3}, {2, 2});
  Tensor dx = full(7, {2, 2});
  softmax_backward(ctx(), kept(full(0.5, {2, 2})), dout, dx);
  EXPECT_THAT(values(dx), ElementsAre(IsNan(), IsNan(), -0.25, 0.25));
  log_softmax_backward(ctx(), kept(tensor({0, -INFINITY, 0, -INFINITY}, {2, 2})), dout, dx);
  EXPECT_THAT(values(dx), ElementsAre(IsNan(), IsNan(), -3, 3));
}

TEST_P(SoftmaxBackward, RefusesBadCalls) {
  const Tensor out = full(1, {2, 4});
  Tensor dx = full(7, {2, 4});
  const auto call = [&](const ConstView& dout, const SoftmaxOptions& options) {
    return [=, this, &out, &dx] { softmax_backward(ctx(), out, dout, dx, options); };
  };
  EXPECT_THAT(call(out.select(0, 0), {}), refuses("dout", "shape"));
  EXPECT_THAT(call(out, {.axis = 2}), refuses("axis"));
  EXPECT_THAT(call(out, {.axis = 0, .causal = Causal::top_left}), refuses("causal"));
  EXPECT_THAT(call(out, {.lengths = out}), refuses("lengths", "i32 or i64"));
  EXPECT_THAT(values(dx), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(SoftmaxBackward);

}  // namespace
}  // namespace gemmet::test
