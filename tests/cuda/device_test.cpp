// What only a CUDA device has: streams, its own memory, and cards that gemmet has no kernels for.

#include "support/device_test.hpp"

#include <gemmet/vendor/cuda.hpp>

#include "backends/cuda/backend.hpp"
#include "families/blas_vectors.hpp"
#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "support/conformance.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::ThrowsMessage;
using Cuda = CudaTest;

TEST_F(Cuda, WorkOnANewStreamFollowsWorkOnTheOld) {
  const std::array<vendor::cuda::Stream, 2> streams;
  const Tensor ones = full(1, {1024, 1024});
  Tensor out = full(0, {1024, 1024});
  ctx().synchronize();
  Context own{Device::cuda(), {.stream = streams[0].native()}};
  for (int time = 0; time < 20; ++time) {
    own.set_stream(streams[time % 2].native());
    matmul(own, ones, ones, out, {.beta = 1});
  }
  EXPECT_EQ(own.stream(), streams[1].native());
  own.synchronize();
  EXPECT_THAT(values(out), Each(20 * 1024));
}

TEST_F(Cuda, ATensorOutlivesABorrowedStream) {
  Tensor kept;
  const Floats host{4, 4};
  {
    const vendor::cuda::Stream stream;
    Context own{Device::cuda(), {.stream = stream.native()}};
    kept = own.upload(ConstView{host});
  }
  EXPECT_EQ(values(kept), host);
}

TEST_F(Cuda, TwoContextsRunAtOnceWithoutSharingScratch) {
  const Tensor ones = full(1, {1, 1 << 20});
  const Tensor twos = full(2, {1 << 20, 1});
  Tensor first = full(0, {1, 1});
  Tensor second = full(0, {1, 1});
  ctx().synchronize();
  Context other{Device::cuda()};
  for (int time = 0; time < 50; ++time) {
    matmul(ctx(), ones, ones.t(), first);
    matmul(other, ones, twos, second);
    blas::dot(ctx(), ones.reshape({-1}), ones.reshape({-1}), first);
    blas::dot(other, ones.reshape({-1}), twos.reshape({-1}), second);
  }
  other.synchronize();
  EXPECT_THAT(values(first), Each(1048576));
  EXPECT_THAT(values(second), Each(2097152));
}

TEST_F(Cuda, HostViewsAreRefusedByName) {
  const Floats host(4);
  Tensor out = full(0, {2, 2});
  const Tensor b = full(0, {2, 2});
  EXPECT_THAT([&] { matmul(ctx(), ConstView{host, {2, 2}}, b, out); }, refuses("a", "is on cpu"));
  EXPECT_THROW(Context{Device::cuda(99)}, Unavailable);
}

TEST_F(Cuda, APlanRefusesLessAlignmentThanItWasMadeFor) {
  const Tensor storage = full(1, {65}, DType::f16);
  Tensor out = full(0, {8, 8}, DType::f16);
  const auto at = [&](int offset) { return storage.slice(0, offset, offset + 64).reshape({8, 8}); };
  const MatmulPlan plan{ctx(), out.layout(), out.layout(), out.layout()};
  EXPECT_THAT([&] { plan.run(ctx(), at(0), at(1), out); }, refuses("b", "aligned to 2 bytes"));
}

TEST_F(Cuda, APreparedInputHasNoUnwrittenGaps) {
  struct OneBlock final : Allocator {
    void* allocate(std::size_t bytes) override {
      used = bytes;
      return bytes <= block.layout().span_bytes() ? block.data() : nullptr;
    }
    void deallocate(void* /*block*/, std::size_t /*bytes*/) noexcept override {}
    Tensor block;
    std::size_t used = 0;
  };
  constexpr std::byte unwritten{0xff};
  std::vector bytes(1 << 16, unwritten);
  const auto allocator = std::make_shared<OneBlock>();
  allocator->block = ctx().upload(ConstView{bytes});
  const Tensor wide = full(1, {64, 72});
  const ConstView b = wide.slice(1, 0, 64);
  const MatmulPlan plan{ctx(), b.layout(), b.layout(), Layout{DType::f32, {64, 64}}};
  ctx().synchronize();

  Context own{Device::cuda(), {.allocator = allocator}};
  const Prepared prepared = plan.prepare(own, b);
  own.synchronize();
  ctx().download(allocator->block, View{bytes});
  ASSERT_GE(allocator->used, b.layout().span_bytes());
  EXPECT_EQ(std::ranges::count(std::span{bytes}.first(b.layout().span_bytes()), unwritten), 0);
}

TEST_F(Cuda, AFullDeviceGivesItsFreeBytesAndRecovers) {
  const Tensor x = full(1, {1, 8, 8, 8});
  const Tensor w = full(1, {8, 8, 3, 3});
  Tensor out = full(0, {1, 8, 6, 6});
  conv(ctx(), x, w, out);
  ctx().synchronize();
  Context fresh{Device::cuda()};
  std::vector<Tensor> ballast;
  for (std::size_t bytes = vendor::cuda::free_bytes(); bytes >= 1024;) {
    try {
      ballast.push_back(ctx().empty(DType::u8, {bytes}));
    } catch (const OutOfMemory&) {
      bytes /= 2;
    }
  }
  EXPECT_THAT([&] { fresh.empty(DType::u8, {1 << 30}); },
              ThrowsMessage<OutOfMemory>(HasSubstr("free")));
  try {
    conv(fresh, x, w, out);  // Whether a new handle needs device memory is up to the vendor.
  } catch (const OutOfMemory& shortage) {
    EXPECT_THAT(shortage.what(), HasSubstr("free"));
  }
  ballast.clear();
  conv(fresh, x, w, out, {.alpha = 2});
  fresh.synchronize();
  EXPECT_THAT(values(out), Each(144));
}

TEST_F(Cuda, ACardWithNoKernelsStillGetsTheVendors) {
  const Tensor a = full(1, {1, 1001, 1001}, DType::f16);
  const Tensor x = full(1, {1, 3, 9, 9}, DType::f16);
  const Tensor w = full(1, {5, 3, 3, 3}, DType::f16);
  Tensor product = full(0, a.shape(), DType::f16);
  Tensor image = full(0, {1, 5, 7, 7}, DType::f16);
  ctx().synchronize();
  const detail::cuda::CudaBackend backend{0, {}};
  detail::ContextState state{backend, {}};
  submit(state, check_matmul(state, a, a, product, {}));
  submit(state, check_conv(state, x, w, image, {}));
  EXPECT_THAT(
      [&] { submit(state, check_matmul(state, a, a, product, {.activation = Activation::elu()})); },
      ThrowsMessage<Unsupported>(HasSubstr("not built for this card")));
  state.queue().synchronize();
  EXPECT_THAT(values(product), Each(1001));
  EXPECT_THAT(values(image), Each(27));
}

TEST_F(Cuda, ACardWithNoKernelsStillGetsLevelOne) {
  Tensor x = tensor({3, -4}, {2});
  Tensor y = tensor({1, 1}, {2});
  Tensor result = full(0, {1});
  ctx().synchronize();
  const detail::cuda::CudaBackend backend{0, {}};
  detail::ContextState state{backend, {}};
  const auto run = [&]<class P>(P problem, const detail::Views<P>& views, const ConstView& output) {
    problem.named() = detail::problem_of<P>(views, backend.traits()).named();
    problem.normalise();
    detail::ArgumentsFor<P> typed;
    typed.data = map_operands(views, [](const ConstView* view) {
      return view != nullptr ? detail::bytes_at(*view) : nullptr;
    });
    if constexpr (requires { typed.alpha; }) typed.alpha.value = 2;
    detail::AnyArguments arguments = typed.erased();
    detail::Submission{state}.run(problem, arguments);
    state.queue().synchronize();
    return values(output);
  };
  const auto reduction = [](detail::Routine routine) {
    detail::VectorReductionProblem problem;
    problem.routine = routine;
    return problem;
  };
  const auto update = [](detail::Routine routine) {
    detail::VectorUpdateProblem problem;
    problem.routine = routine;
    return problem;
  };
  using enum detail::Routine;
  const auto [xs, ys, cell] = std::array<ConstView, 3>{x, y, result};
  EXPECT_EQ(run(reduction(asum), {.x = &xs, .result = &cell}, cell), Floats{7});
  EXPECT_EQ(run(reduction(nrm2), {.x = &xs, .result = &cell}, cell), Floats{5});
  EXPECT_EQ(run(reduction(dot), {.x = &xs, .y = &ys, .result = &cell}, cell), Floats{-1});
  EXPECT_EQ(run(update(axpy), {.x = &xs, .y = &ys}, ys), (Floats{7, -7}));
  EXPECT_EQ(run(update(scal), {.y = &ys}, ys), (Floats{14, -14}));
  EXPECT_EQ(run(detail::SwapProblem{}, {.x = &xs, .y = &ys}, ys), (Floats{3, -4}));
  EXPECT_EQ(run(update(copy), {.x = &xs, .y = &ys}, ys), (Floats{14, -14}));
}

TEST_F(Cuda, TheSuiteReachesTheRewritesAndTheKernels) {
  EXPECT_THAT(conform(ctx(), MatmulCase{DType::f16, {19, 37}, {37, 21}}),
              IsSupersetOf({"pad", "cublaslt", "loops"}));
  EXPECT_THAT(conform(ctx(), ConvCase{DType::f16, {2, 3, 20, 20}, {32, 3, 3, 3}}),
              IsSupersetOf({"folded", "pad_channels", "cudnn", "loops"}));
  EXPECT_THAT(conform(ctx(), ConvCase{.dtype = DType::f16,
                                      .a_shape = {1, 8, 9, 9},
                                      .b_shape = {8, 1, 3, 3},
                                      .a = channels_last(),
                                      .out = channels_last(),
                                      .options = {.groups = 8}}),
              IsSupersetOf({"depthwise", "loops"}));
}

TEST_F(Cuda, RulesRewriteALargeUnalignedGemmAndLeaveOthersAlone) {
  const auto plan_for = [&](int m, int n, int k) {
    return MatmulPlan{ctx(), {DType::f16, {m, k}}, {DType::f16, {k, n}}, {DType::f16, {m, n}}}
        .name();
  };
  const bool is_hopper = vendor::cuda::properties(0).compute_capability.major == 9;
  EXPECT_THAT(plan_for(3000, 9001, 2000), HasSubstr(is_hopper ? "hopper" : "pad"));
  EXPECT_THAT(plan_for(3000, 9000, 2001),
              testing::AnyOf(testing::StartsWith("pad"), testing::StartsWith("align")));
  EXPECT_THAT(plan_for(1, 4096, 4096), testing::StartsWith("few_rows"));
  EXPECT_EQ(plan_for(3000, 9000, 2000), "cublaslt");
  EXPECT_EQ(plan_for(9, 9, 9), "cublaslt");
}

TEST_F(Cuda, AThinUnalignedLayerRunsFusedOnOwnKernels) {
  const auto plan_for = [&](int channels, int filters) {
    const auto image = [](int depth) {
      return Layout{DType::f16, {8, depth, 14, 14}, {196 * depth, 1, 14 * depth, depth}};
    };
    return ConvPlan{ctx(),
                    image(channels),
                    {DType::f16, {filters, channels, 1, 1}},
                    image(filters),
                    {.bias = Layout{DType::f16, {filters}}, .activation = Activation::relu()}}
        .name();
  };
  EXPECT_THAT(plan_for(4, 16), testing::StartsWith("short_k:"));
  EXPECT_THAT(plan_for(35, 5), testing::StartsWith("short_k:"));
  EXPECT_THAT(plan_for(35, 67), testing::StartsWith("short_k:"));
  EXPECT_THAT(plan_for(1, 130), "as_matmul(outer_product)");
}

}  // namespace
}  // namespace gemmet::test
