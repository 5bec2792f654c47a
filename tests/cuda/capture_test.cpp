#include <gemmet/vendor/context_handles.hpp>

#include "support/device_test.hpp"
#include "support/test_allocator.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;
using vendor::cuda::Graph;

class Capture : public CudaTest {
 protected:
  vendor::cuda::Stream stream() { return vendor::cuda_stream(ctx()); }
  static auto is_refused() { return ThrowsMessage<Unsupported>(HasSubstr("captur")); }

  /// Every other column, which must be staged through the workspace.
  static ConstView strided(const Tensor& matrix) {
    return matrix.slice(1, 0, matrix.shape()[1], 2);
  }
};

TEST_F(Capture, APlanMadeBeforehandRunsForTheFirstTimeUnderCapture) {
  const Tensor a = full(1, {64, 128}, DType::f16);
  const Tensor b = full(2, {64, 64}, DType::f16);
  const Tensor w = full(1, {16, 16, 3, 3}, DType::f16);
  Tensor product = full(0, {64, 64}, DType::f16);
  Tensor image = full(0, {1, 16, 14, 14}, DType::f16);
  const ConstView x = b.reshape({1, 16, 16, 16});
  const MatmulPlan multiply{ctx(), strided(a).layout(), b.layout(), product.layout()};
  const ConvPlan convolve{ctx(), x.layout(), w.layout(), image.layout()};
  const Graph graph{stream(), [&] {
                      multiply.run(ctx(), strided(a), b, product);
                      convolve.run(ctx(), x, w, image);
                    }};
  EXPECT_THAT(values(product), Each(0));
  graph.launch(stream());
  EXPECT_THAT(values(product), Each(128));
  EXPECT_THAT(values(image), Each(288));
}

TEST_F(Capture, ReplaysSeeTheLengthsOfTheirOwnTime) {
  const Tensor x = full(1, {2, 4});
  Tensor out = full(0, {2, 4});
  Tensor lengths = ctx().empty(DType::i32, {2});
  fill(ctx(), 4, lengths);
  softmax(ctx(), x, out, {.lengths = lengths});
  const Graph graph{stream(), [&] { softmax(ctx(), x, out, {.lengths = lengths}); }};
  fill(ctx(), 2, lengths);
  graph.launch(stream());
  EXPECT_EQ(values(out), (Floats{0.5, 0.5, 0, 0, 0.5, 0.5, 0, 0}));
}

TEST_F(Capture, NothingIsTunedUnderIt) {
  const Tensor ones = full(1, {40, 40});
  Tensor out = full(0, {40, 40});
  const auto multiply = [&] { matmul(ctx(), ones, ones, out, {.beta = 1}); };
  const auto capture = [&] { return Graph{stream(), multiply}; };
  multiply();
  ctx().set_tuning(true);
  EXPECT_THAT([&] { Graph(stream(), [&] { matmul(ctx(), ones.t(), ones, out); }); }, is_refused());
  const Graph untuned = capture();
  EXPECT_EQ(explain(ctx(), multiply).at(0).source, PlanSource::measured);
  const Graph tuned = capture();
  untuned.launch(stream());
  tuned.launch(stream());
  EXPECT_THAT(values(out), Each(160));
}

TEST_F(Capture, WhatWouldSpoilItIsRefusedAndItGoesOn) {
  const Tensor ones = full(1, {32, 32});
  Tensor out = full(0, {32, 32});
  Floats host(1024);
  ctx().clear_plan_cache();
  matmul(ctx(), ones, ones, out, {.beta = 1});
  const Graph graph{stream(), [&] {
                      EXPECT_THAT([&] { matmul(ctx(), ones, ones.t(), out); }, is_refused());
                      EXPECT_THAT([&] { ctx().empty(DType::f32, {1}); }, is_refused());
                      EXPECT_THAT([&] { ctx().synchronize(); }, is_refused());
                      EXPECT_THAT([&] { ctx().download(out, View{host, {32, 32}}); }, is_refused());
                      matmul(ctx(), ones, ones, out, {.beta = 1});
                    }};
  graph.launch(stream());
  EXPECT_THAT(values(out), Each(64));
}

TEST_F(Capture, APlanRunsUnderItOnAContextThatHasNeverRunIt) {
  const Tensor a = full(1, {64, 128});
  Tensor out = full(0, {64, 64});
  const MatmulPlan plan{ctx(), strided(a).layout(), strided(a).layout(), out.layout()};
  ctx().synchronize();
  Context other{Device::cuda()};
  const Graph graph{vendor::cuda_stream(other),
                    [&] { plan.run(other, strided(a), strided(a), out); }};
  graph.launch(stream());
  EXPECT_THAT(values(out), Each(64));
}

TEST_F(Capture, AGraphNeedsNoneOfItsContextsWorkspace) {
  const Tensor a = full(1, {64, 128});
  const Tensor large = full(3, {1024, 2048});
  Tensor out = full(0, {64, 64});
  Tensor large_out = full(0, {1024, 1024});
  ctx().synchronize();
  const auto allocator = std::make_shared<TestAllocator>(Device::cuda());
  Context own{Device::cuda(), {.allocator = allocator}};
  const auto run = [&] { matmul(own, strided(a), strided(a), out, {.beta = 1}); };
  run();
  const Graph kept{vendor::cuda_stream(own), run};
  {
    const Graph dropped{vendor::cuda_stream(own), run};
  }
  matmul(own, strided(large), strided(large), large_out);
  own.release_workspace();
  own.clear_plan_cache();
  EXPECT_EQ(allocator->live_blocks(), 0);
  kept.launch(vendor::cuda_stream(own));
  own.synchronize();
  EXPECT_THAT(values(out), Each(128));
}

TEST_F(Capture, AScalarOnTheDeviceIsReadAtEachReplay) {
  const Tensor ones = full(1, {8, 8});
  Tensor alpha = full(1, {1});
  Tensor out = full(0, {8, 8});
  const auto run = [&] { matmul(ctx(), ones, ones, out, {.alpha = alpha}); };
  run();
  const Graph graph{stream(), run};
  const Tensor three = full(3, {1});
  ctx().copy(three, alpha);
  graph.launch(stream());
  EXPECT_THAT(values(out), Each(24));
}

TEST_F(Capture, TakesBlasWithResultsOnTheDevice) {
  Tensor x = full(2, {1 << 18});
  Tensor sum = full(0, {1});
  Tensor norm = full(0, {1});
  Tensor square = full(1, {8, 8});
  Tensor gram = full(0, {8, 8});
  const auto run = [&] {
    blas::nrm2(ctx(), x, norm);
    blas::scal(ctx(), norm, x);
    blas::asum(ctx(), x, sum);
    blas::syrk(ctx(), square, gram, {.alpha = norm});
    blas::trsm(ctx(), square, gram);
  };
  run();
  const Graph graph{stream(), [&] {
                      EXPECT_THAT([&] { blas::asum(ctx(), x); }, is_refused());
                      run();
                    }};
  graph.launch(stream());
  EXPECT_THAT(values(norm), Each(0x1p20F));
  EXPECT_THAT(values(sum), Each(0x1p49F));
  EXPECT_EQ(values(gram).front(), 0x1p23F);
}

TEST_F(Capture, ATensorDroppedUnderItLastsForTheGraph) {
  Tensor ones = full(1, {8, 8});
  Tensor out = full(0, {8, 8});
  matmul(ctx(), ones, ones, out, {.beta = 1});
  const Graph graph{stream(), [&] {
                      matmul(ctx(), ones, ones, out, {.beta = 1});
                      ones = {};
                    }};
  const Tensor in_its_place = full(5, {8, 8});
  graph.launch(stream());
  EXPECT_THAT(values(out), Each(16));
}

}  // namespace
}  // namespace gemmet::test
