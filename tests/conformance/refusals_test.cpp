#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Refusals : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    square = full(1, {4, 4});
    image = full(1, {1, 4, 2, 2});
    filter = full(1, {4, 4, 1, 1});
    out = full(7, {4, 4});
  }
  void TearDown() override {
    if (IsSkipped()) return;
    EXPECT_THAT(values(out), Each(7)) << "a refused call wrote to out";
  }

  auto multiplying(const ConstView& a, const ConstView& b, const View& to,
                   const MatmulOptions& options = {}) {
    return [=, this] { matmul(ctx(), a, b, to, options); };
  }
  auto multiplying(const MatmulOptions& options) {
    return multiplying(square, square, out, options);
  }
  auto convolving(const ConstView& x, const ConstView& w, const ConvOptions& options = {}) {
    return [=, this] { conv(ctx(), x, w, out.reshape({1, 4, 2, 2}), options); };
  }
  auto convolving(const ConvOptions& options) { return convolving(image, filter, options); }

  Tensor square;
  Tensor image;
  Tensor filter;
  Tensor out;
};

TEST_P(Refusals, ShapesOfAProduct) {
  EXPECT_THAT(multiplying(square.select(0, 0).select(0, 0), square, out),
              refuses("a", "one dimension"));
  EXPECT_THAT(multiplying(square, square.reshape({2, 8}), out), refuses("b", "(2, 8)"));
  EXPECT_THAT(multiplying(square, square, out.reshape({2, 8})), refuses("out", "(4, 4)"));
  EXPECT_THAT(multiplying(square.broadcast_to({2, 4, 4}), square.broadcast_to({3, 4, 4}), out),
              refuses("b", "batch"));
  EXPECT_THAT(multiplying({.bias = square.reshape({16})}), refuses("bias"));
  EXPECT_THAT(multiplying({.residual = square.broadcast_to({2, 4, 4})}), refuses("residual"));
}

TEST_P(Refusals, Dtypes) {
  const Tensor wide = full(1, {4, 4}, DType::f64);
  const Tensor bytes = ctx().empty(DType::u8, {4, 4});
  Tensor complex = ctx().empty(DType::c64, {3, 4, 4});
  EXPECT_THAT(multiplying(square, wide, out), refuses("b", "f64"));
  EXPECT_THAT(multiplying(wide, wide, out), refuses("out", "f64"));
  EXPECT_THAT(multiplying({.bias = wide}), refuses("bias", "f64"));
  EXPECT_THAT(multiplying({.alpha = std::complex{1.0, 1.0}}), refuses("alpha", "complex"));
  EXPECT_THAT(multiplying({.precision = static_cast<Precision>(9)}), refuses("precision"));
  EXPECT_THAT(multiplying(complex.slice(0, 0, 1), complex.slice(0, 1, 2), complex.slice(0, 2, 3),
                          {.activation = Activation::relu()}),
              refuses("activation", "c64"));
  EXPECT_THROW(multiplying(bytes, bytes, out)(), Unsupported);
  EXPECT_THAT([&] { return Scalar{square}; }, testing::Throws<InvalidArgument>());
}

TEST_P(Refusals, ViewsOfAnotherDevice) {
  const ConstView foreign{Device::rocm(99), square.data(), 64, square.layout()};
  EXPECT_THAT(multiplying(foreign, square, out), refuses("a", "rocm"));
  EXPECT_THAT(multiplying({.bias = foreign}), refuses("bias", "rocm"));
  EXPECT_THAT(multiplying({.beta = foreign.reshape({16}).slice(0, 0, 1)}), refuses("beta", "rocm"));
  EXPECT_THAT([&] { ctx().copy(foreign, out); }, refuses("source", "rocm"));
}

TEST_P(Refusals, AnOutputThatRepeatsOrOverlaps) {
  EXPECT_THAT(multiplying(square, square, out.slice(0, 0, 1).broadcast_to({4, 4})),
              refuses("out", "repeats"));
  EXPECT_THAT(multiplying(out, square, out), refuses("out", "overlaps a"));
  EXPECT_THAT(multiplying(square, out.t(), out), refuses("out", "overlaps b"));
  EXPECT_THAT(multiplying({.bias = out.slice(0, 3, 4)}), refuses("out", "overlaps bias"));
  EXPECT_THAT(multiplying({.residual = out.t()}), refuses("out", "overlaps residual"));
  EXPECT_THAT(multiplying({.alpha = out.reshape({16}).slice(0, 5, 6)}),
              refuses("out", "overlaps alpha"));
  EXPECT_THAT(convolving(out.reshape({1, 4, 2, 2}), filter), refuses("out", "overlaps x"));
  EXPECT_THAT([&] { ctx().copy(out.t(), out); }, refuses("destination", "overlaps source"));
}

TEST_P(Refusals, EvenOfACallLikeOneThatRan) {
  Tensor other = full(0, {4, 4});
  const ConstView foreign{Device::rocm(99), square.data(), 64, square.layout()};
  for (int time = 0; time < 2; ++time) multiplying(square, square, other)();
  EXPECT_THAT(multiplying(square, out, out), refuses("out", "overlaps b"));
  EXPECT_THAT(multiplying(foreign, square, out), refuses("a", "rocm"));
  EXPECT_THAT(multiplying({.alpha = std::complex{1.0, 1.0}}), refuses("alpha"));
}

TEST_P(Refusals, ButNotInterleavedBlocksOfOneMatrix) {
  Tensor matrix = tensor({1, 2, 0, 0, 3, 4, 0, 0}, {2, 4});
  const View left = matrix.slice(1, 0, 2);
  matmul(ctx(), left, left, matrix.slice(1, 2, 4));
  EXPECT_THAT(values(matrix), ElementsAre(1, 2, 7, 10, 3, 4, 15, 22));
}

TEST_P(Refusals, WindowsOfAConvolution) {
  EXPECT_THAT(convolving(square, square), refuses("x", "spatial"));
  EXPECT_THAT(convolving(image, filter.reshape({4, 4, 1})), refuses("w", "rank"));
  EXPECT_THAT(convolving(image, filter.slice(1, 0, 2)), refuses("w", "channels"));
  EXPECT_THAT(convolving(image, filter.broadcast_to({4, 4, 3, 3})), refuses("w", "does not fit"));
  EXPECT_THAT(convolving(image, filter.slice(2, 0, 0)), refuses("w", "empty window"));
  EXPECT_THAT(convolving({.stride = 0}), refuses("stride"));
  EXPECT_THAT(convolving({.stride = {1, 1, 1}}), refuses("stride"));
  EXPECT_THAT(convolving({.padding = -1}), refuses("padding"));
  EXPECT_THAT(convolving({.padding = INT64_MAX}), refuses("padding", "too large"));
  EXPECT_THAT(convolving({.padding = 1}), refuses("out", "(1, 4, 4, 4)"));
  EXPECT_THAT(convolving({.dilation = 0}), refuses("dilation"));
  EXPECT_THAT(convolving({.groups = 0}), refuses("groups"));
  EXPECT_THAT(convolving({.groups = 3}), refuses("groups"));
  EXPECT_THAT(convolving({.bias = square}), refuses("bias", "one value a channel"));
}

TEST_P(Refusals, ARunThatIsNotThePlannedOne) {
  const MatmulPlan plan{ctx(), square.layout(), square.layout(), out.layout()};
  const auto running = [&](const ConstView& a, const RunOptions& options = {}) {
    return [=, this] { plan.run(ctx(), a, square, out, options); };
  };
  EXPECT_THAT(running(square.t()), refuses("a", "strides"));
  EXPECT_THAT(running(out), refuses("out", "overlaps a"));
  EXPECT_THAT(running(square, {.beta = 1}), refuses("beta", "ScalarUse::host"));
  EXPECT_THAT(running(square, {.alpha = 0}), refuses("alpha", "ScalarUse::any"));
  EXPECT_THAT(running(square, {.bias = square}), refuses("bias", "without"));

  const MatmulPlan other{
      ctx(), square.layout(), square.layout(), out.layout(), {.bias = square.layout()}};
  EXPECT_THAT([&] { other.run(ctx(), square, square, out); }, refuses("bias", "missing"));
  EXPECT_THAT([&] { plan.run(ctx(), square, other.prepare(ctx(), square), out); },
              refuses("b", "not prepared"));
  EXPECT_THAT([&] { plan.run(ctx(), plan.prepare(ctx(), square), square, out); },
              refuses("a", "not prepared"));
}

GEMMET_ON_EVERY_DEVICE(Refusals);

}  // namespace
}  // namespace gemmet::test
