// Sums that are very long, and numbers at the ends of f32's range.

#include <cfloat>
#include <cmath>

#include "support/candidates.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

class Range : public DeviceTest {
 protected:
  /// Has the rules' plan for a call, and then every other candidate's, write out.
  void for_every_plan(const View& out, const std::function<void()>& call,
                      const std::function<void()>& check) {
    for (const Way& way : ways_to_run(ctx(), watched(ctx(), call), false)) {
      SCOPED_TRACE(way.plan->name());
      fill(ctx(), 7, out);
      way.run(nullptr);
      check();
    }
  }

  Tensor images(DType dtype, const Dims& shape, bool is_last, double value) {
    Tensor x = ctx().empty(is_last ? Layout::channels_last(dtype, shape) : Layout{dtype, shape});
    fill(ctx(), value, x);
    return x;
  }
};

auto is_near(float right, float relative_error = 4e-6F) {
  return FloatNear(right, std::abs(right) * relative_error);
}

TEST_P(Range, AnAverageOfMillionsDoesNotDrift) {
  struct Pooled {
    Dims shape;
    Dims window;
  };
  for (const auto& [shape, window] : {Pooled{{1, 1, 1 << 25}, {1 << 24}},
                                      {{1, 4, 1 << 10, 1 << 11}, {1 << 10, 1 << 10}},
                                      {{1, 4, 1 << 20, 2}, {1 << 20, 2}},
                                      {{2, 2, 2, 10000}, {1, 9999}}}) {
    for (const bool is_last : {false, true}) {
      if (is_last && shape[1] == 1) continue;
      const Tensor x = images(DType::f32, shape, is_last, 0.1);
      Tensor out = images(DType::f32, avg_pool_shape(shape, window), is_last, 0);
      for_every_plan(
          out, [&] { avg_pool(ctx(), x, window, out); },
          [&] { EXPECT_THAT(values(out), Each(is_near(0.1F))) << to_string(shape); });
    }
  }
}

TEST_P(Range, AnAverageOfMillionsOfHalvesDoesNotDrift) {
  // With no workspace, one block takes a whole image.
  ctx().set_workspace_limit(0);
  constexpr float value = 1639.0F / 16384;
  for (const bool is_last : {false, true}) {
    const Tensor x = images(DType::f16, {1, 8, 1 << 11, 1 << 12}, is_last, value);
    Tensor out = images(DType::f16, {1, 8, 1, 1}, is_last, 0);
    avg_pool(ctx(), x, {1 << 11, 1 << 12}, out);
    EXPECT_THAT(values(out), Each(value));
  }
}

TEST_P(Range, AnAverageOfEqualIntegersIsExact) {
  for (const bool is_last : {false, true}) {
    for (const int side : {3, 7, 41}) {
      const Tensor x = images(DType::f32, {2, 8, side + 1, side}, is_last, 1);
      Tensor out = images(DType::f32, {2, 8, 2, 1}, is_last, 0);
      for_every_plan(
          out, [&] { avg_pool(ctx(), x, side, out, {.stride = 1}); },
          [&] { EXPECT_THAT(values(out), Each(1)); });
    }
  }
}

TEST_P(Range, AnAverageOutlivesTheOverflowOfItsSum) {
  for (const auto& [dtype, large] :
       {std::pair{DType::f32, 0x1p127}, {DType::bf16, -0x1p127}, {DType::f64, 0x1p1023}}) {
    for (const bool is_last : {false, true}) {
      for (const int side : {2, 3, 4, 12}) {
        const Tensor x = images(dtype, {2, 8, 12, 12}, is_last, large);
        Tensor out = images(dtype, {2, 8, 13 - side, 13 - side}, is_last, 0);
        Tensor scaled = ctx().empty(out.layout());
        for_every_plan(
            out, [&] { avg_pool(ctx(), x, side, out, {.stride = 1}); },
            [&] {
              activate(ctx(), out, {}, scaled, {.alpha = 1 / large});
              EXPECT_THAT(values(scaled), Each(1)) << to_string(dtype) << " window " << side;
            });
      }
    }
  }
}

TEST_P(Range, AnAverageOfTheLargestNumberIsFinite) {
  for (const auto& [dtype, largest] : {std::pair{DType::f64, DBL_MAX}, {DType::f32, FLT_MAX}}) {
    for (const bool is_last : {false, true}) {
      for (const int side : {3, 7, 11, 50}) {
        const Tensor x = images(dtype, {1, 8, side, 2 * side}, is_last, largest);
        Tensor out = images(dtype, {1, 8, 1, 1}, is_last, 0);
        for_every_plan(
            out, [&] { global_avg_pool(ctx(), x, out); },
            [&] {
              divide(ctx(), out, largest, out);
              EXPECT_THAT(values(out), Each(testing::FloatNear(1, 1e-6F))) << side;
            });
      }
    }
  }
}

TEST_P(Range, SoftmaxAndNormsOfMillionsDoNotDrift) {
  constexpr std::int64_t length = 1 << 22;
  // Along the columns of a wide array, a GPU has few threads for each.
  const std::int64_t wide = GetParam() == Device::cpu() ? 2 : 64;
  for (const auto& [columns, is_contiguous] : {std::pair{wide, false}, {std::int64_t{1}, true}}) {
    const std::int64_t rows = is_contiguous ? 4 * length : length;
    Tensor x = full(-0.1F, {rows, columns});
    fill(ctx(), 0, x.slice(0, 0, 1));
    Tensor out = ctx().empty(x.layout());
    const View last = out.slice(0, rows - 1, rows);
    const auto others = static_cast<double>(rows - 1);
    const double power = std::exp(double{-0.1F});
    for_every_plan(
        out, [&] { softmax(ctx(), x, out, {.axis = 0}); },
        [&] {
          EXPECT_THAT(values(last),
                      Each(is_near(static_cast<float>(power / (1 + (others * power))))));
        });
    for_every_plan(
        out, [&] { rms_norm(ctx(), x.t(), out.t(), {.epsilon = 0}); },
        [&] { EXPECT_THAT(values(last), Each(is_near(-1))); });
  }
}

TEST_P(Range, ReductionsOfHundredsOfMillionsDoNotDrift) {
  constexpr std::int64_t length = 1 << 28;
  const Tensor tenth = full(0.1F, {1});
  const ConstView x = tenth.broadcast_to({length});
  EXPECT_NEAR(blas::asum(ctx(), x) / length, 0.1, 1e-6);
  EXPECT_NEAR(blas::dot(ctx(), x, x) / length, 0.01, 1e-7);
}

TEST_P(Range, AGemvOfMillionsDoesNotDrift) {
  GEMMET_SKIP_ON_AMD("a compensated gemv");
  constexpr std::int64_t length = 1 << 24;
  const Tensor tenths = full(0.1F, {2 * length});
  const Tensor ones = full(1, {length});
  for (const ConstView& a : {tenths.reshape({2, length}), tenths.reshape({length, 2}).t()}) {
    Tensor y = full(0, {2});
    blas::gemv(ctx(), a, ones, y, {.alpha = 1.0 / length});
    EXPECT_THAT(values(y), Each(testing::FloatNear(0.1F, 1e-4F))) << to_string(a.strides());
  }
}

TEST_P(Range, ALongGemvOfManyOutputsKeepsThemApart) {
  // More outputs than a strip of the CPU's holds, whichever thread takes them.
  constexpr std::int64_t length = 16400;
  constexpr std::int64_t outputs = 4200;
  GEMMET_SKIP_ON_AMD("a compensated gemv");
  Floats column(outputs);
  for (std::size_t at = 0; at < column.size(); ++at) column[at] = static_cast<float>(at % 101);
  const Tensor one = tensor(column, {outputs, 1});
  const Tensor ones = full(1, {length});
  for (const Layout& layout : {Layout{DType::f32, {outputs, length}},
                               Layout::column_major(DType::f32, {outputs, length})}) {
    Tensor a = ctx().empty(layout);
    ctx().copy(one.broadcast_to({outputs, length}), a);
    Tensor y = tensor(column, {outputs});
    blas::gemv(ctx(), a, ones, y, {.beta = 1 - length});
    EXPECT_EQ(values(y), column);
  }
}

TEST_P(Range, DifferencesMayOverflowWhereResultsDoNot) {
  const Tensor x = tensor({3e38F, -3e38F}, {1, 2});
  Tensor out = full(0, {1, 2});
  for_every_plan(
      out, [&] { softmax(ctx(), x, out, {.scale = 1e-38}); },
      [&] { EXPECT_THAT(values(out), ElementsAre(is_near(0.997527377F), is_near(0.002472623F))); });
  softmax(ctx(), x, out, {.scale = 0});
  EXPECT_THAT(values(out), Each(0.5));
  log_softmax(ctx(), x, out, {.scale = -0.25});
  EXPECT_THAT(values(out), ElementsAre(is_near(-1.5e38F), 0));

  const Tensor mean = tensor({-3e38F, 3e38F}, {2});
  const Tensor variance = full(1e4, {2});
  batch_norm(ctx(), x, mean, variance, out);
  EXPECT_THAT(values(out), ElementsAre(is_near(6e36F), is_near(-6e36F)));
}

TEST_P(Range, BatchNormsFactorMayBeOutOfRange) {
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
    const double huge = dtype == DType::f64 ? 0x1p1020 : 0x1p124;
    // Each is x, the mean, the variance, the scale, the bias and the result.
    for (const std::array<double, 6>& row :
         {std::array{0x1p-20, 0., 0x1p-20, huge, 0., huge / 1024},
          {3, 3, 0x1p-20, huge, 5, 5},
          {huge, huge, 0x1p-20, huge, 5, 5},
          {huge, -huge, 0x1p-20, -huge, 5, -HUGE_VAL},
          {huge, 0, 0x1p100, 1 / huge, 0, 0x1p-50},
          {20, 0, 1, huge, -12 * huge, 8 * huge}}) {
      for (const bool is_last : {false, true}) {
        const auto channels = [&](double value) { return images(dtype, {8}, false, value); };
        const Tensor x = images(dtype, {2, 8, 4, 4}, is_last, row[0]);
        const std::array terms{channels(row[1]), channels(row[2]), channels(row[3]),
                               channels(row[4])};
        Tensor out = images(dtype, x.shape(), is_last, 7);
        for_every_plan(
            out, [&] { batch_norm(ctx(), x, terms[0], terms[1], out, {terms[2], terms[3], 0}); },
            [&] {
              if (std::isinf(row[5])) {
                EXPECT_THAT(values(out), Each(-INFINITY));
                return;
              }
              divide(ctx(), out, row[5], out);
              EXPECT_THAT(values(out), Each(is_near(1))) << to_string(dtype) << " " << row[5];
            });
      }
    }
  }
}

GEMMET_ON_CPU_AND_CUDA(Range);

using RangeRefusals = DeviceTest;

TEST_P(RangeRefusals, AScalarThatF32CannotHoldIsRefused) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    const Tensor x = full(1, {1, 1, 1}, dtype);
    Tensor out = full(7, {1, 1, 1}, dtype);
    const MatmulPlan plan{ctx(), x.layout(), x.layout(), out.layout()};
    for (const double value : {1e39, -1e39, 1e-46}) {
      const auto refused = [](const char* name) { return refuses(name, "range of f32"); };
      EXPECT_THAT([&] { matmul(ctx(), x, x, out, {.alpha = value}); }, refused("alpha"));
      EXPECT_THAT([&] { matmul(ctx(), x, x, out, {.beta = value}); }, refused("beta"));
      EXPECT_THAT([&] { plan.run(ctx(), x, x, out, {.alpha = value}); }, refused("alpha"));
      EXPECT_THAT([&] { conv(ctx(), x, x, out, {.alpha = value}); }, refused("alpha"));
      EXPECT_THAT([&] { blas::scal(ctx(), value, out.reshape({1})); }, refused("alpha"));
      EXPECT_THAT([&] { softmax(ctx(), x, out, {.scale = value}); }, refused("scale"));
      EXPECT_THAT([&] { activate(ctx(), x, {}, out, {.beta = value}); }, refused("beta"));
      EXPECT_THAT([&] { activate(ctx(), x, Activation::elu(value), out); }, refused("activation"));
      EXPECT_THAT([&] { matmul(ctx(), x, x, out, {.activation = Activation::swish(value)}); },
                  refused("activation"));
      EXPECT_THAT([&] { layer_norm(ctx(), x, out, {.epsilon = value}); }, refuses("epsilon"));
    }
    EXPECT_THAT(values(out), Each(7));
  }
}

TEST_P(RangeRefusals, F64AndFillTakeAnyScalar) {
  const Tensor x = full(1e-30F, {1, 1}, DType::f64);
  Tensor out = full(7, {1, 1}, DType::f64);
  matmul(ctx(), x, x, out, {.alpha = 1e60});
  EXPECT_THAT(values(out), Each(is_near(1)));
  Tensor narrow = full(7, {1});
  fill(ctx(), 1e39, narrow);
  EXPECT_THAT(values(narrow), Each(INFINITY));
}

TEST_P(RangeRefusals, AnImaginaryPartIsNeverDropped) {
  const std::vector<std::complex<float>> on_host{{1, 2}, {3, 4}};
  const Tensor z = ctx().upload(ConstView{on_host});
  Tensor out = full(7, {2});
  EXPECT_THAT([&] { copy(ctx(), z, out); }, refuses("out", "imaginary"));
  EXPECT_THAT([&] { copy(ctx(), ConstView{on_host}, out); }, refuses("out", "imaginary"));
  EXPECT_THAT([&] { ctx().upload(ConstView{on_host}, out.layout()); },
              refuses("layout", "imaginary"));
  EXPECT_THAT([&] { pack_channels(ctx(), z.reshape({1, 2}), out.reshape({1, 1, 2})); },
              refuses("out", "imaginary"));
  EXPECT_THAT(values(out), Each(7));
  copy(ctx(), z.conj().real(), out);
  EXPECT_THAT(values(out), ElementsAre(1, 3));
  copy(ctx(), z.slice(0, 1, -1, -1).imag(), out);
  EXPECT_THAT(values(out), ElementsAre(4, 2));
  EXPECT_THAT([&] { z.conj().imag(); }, refuses("view", "conjugated"));
  EXPECT_THAT([&] { out.imag(); }, refuses("view", "no imaginary"));
}

GEMMET_ON_EVERY_DEVICE(RangeRefusals);

TEST(RangeOnTheHost, AnElementThatF32CannotHoldIsRefused) {
  Context ctx{Device::cpu()};
  const std::array large{1e39};
  std::array x{1.0F};
  EXPECT_THAT([&] { blas::scal(ctx, ConstView{large}, View{x}); },
              refuses("alpha", "range of f32"));
}

}  // namespace
}  // namespace gemmet::test
