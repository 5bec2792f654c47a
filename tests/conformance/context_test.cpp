#include "support/device_test.hpp"
#include "support/heap_count.hpp"
#include "support/test_allocator.hpp"

namespace gemmet::test {
namespace {

using testing::Each;

class Contexts : public DeviceTest {
 protected:
  /// A product that needs scratch on every device, as a has no contiguous dimension.
  struct Staged {
    Tensor storage;
    Tensor b;
    Tensor out;
    ConstView a() const { return storage.slice(1, 0, 512, 2); }
  };
  Staged staged() { return {full(1, {256, 512}), full(2, {256, 256}), full(0, {256, 256})}; }
};

TEST_P(Contexts, ATensorOutlivesItsContext) {
  const Tensor ones = full(1, {64, 64});
  ctx().synchronize();
  Tensor out;
  {
    Context brief{GetParam()};
    out = brief.empty(DType::f32, {64, 64});
    matmul(brief, ones, ones, out);
    brief.synchronize();
  }
  EXPECT_THAT(values(out), Each(64));
}

TEST_P(Contexts, ATensorMayBeDroppedWhileItsWorkIsQueued) {
  Tensor out = full(0, {512, 512});
  for (int time = 0; time < 4; ++time) {
    const Tensor ones = full(1, {512, 512});
    matmul(ctx(), ones, ones, out, {.beta = 1});
  }
  EXPECT_THAT(values(out), Each(2048));
}

TEST_P(Contexts, AMovedFromContextSaysSo) {
  Context first{GetParam()};
  const Context second = std::move(first);
  EXPECT_EQ(second.device(), GetParam());
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_THAT([&] { first.synchronize(); }, refuses("ctx", "moved"));
}

TEST_P(Contexts, AllMemoryComesFromTheAllocatorAndGoesBack) {
  const auto allocator = std::make_shared<TestAllocator>(GetParam());
  Staged call = staged();
  ctx().synchronize();
  Tensor kept;
  {
    Context own{GetParam(), {.allocator = allocator}};
    EXPECT_EQ(allocator->live_blocks(), 0);
    kept = own.empty(DType::f32, {3});
    matmul(own, call.a(), call.b, call.out);
    EXPECT_EQ(allocator->live_blocks(), 2);
    EXPECT_GT(own.workspace_size(), 0);
    own.release_workspace();
    EXPECT_EQ(own.workspace_size(), 0);
    EXPECT_EQ(allocator->live_blocks(), 1);
    matmul(own, call.a(), call.b, call.out);
  }
  EXPECT_EQ(allocator->live_blocks(), 1);
  kept = {};
  EXPECT_EQ(allocator->live_blocks(), 0);
  EXPECT_THAT(values(call.out), Each(512));
}

TEST_P(Contexts, WithNoMemoryForScratchAnotherPlanRuns) {
  GEMMET_SKIP_ON_AMD("strided operands with no scratch");
  const auto allocator = std::make_shared<TestAllocator>(GetParam());
  allocator->most_bytes = 0;
  Staged call = staged();
  ctx().synchronize();
  Context own{GetParam(), {.allocator = allocator}};
  EXPECT_THROW(own.empty(DType::f32, {1}), OutOfMemory);
  matmul(own, call.a(), call.b, call.out);
  own.synchronize();
  EXPECT_THAT(values(call.out), Each(512));
}

TEST_P(Contexts, AnImpossibleAllocationLeavesItUsable) {
  EXPECT_THROW(ctx().empty(DType::u8, {std::int64_t{1} << 55U}), OutOfMemory);
  const Tensor ones = full(1, {2, 2});
  Tensor out = full(0, {2, 2});
  matmul(ctx(), ones, ones, out);
  EXPECT_THAT(values(out), Each(2));
}

TEST_P(Contexts, ARepeatedCallPlansOnceAndAllocatesNothing) {
  const auto allocator = std::make_shared<TestAllocator>(GetParam());
  const Tensor ones = full(1, {16, 16});
  Tensor out = full(0, {16, 16});
  Staged call = staged();
  ctx().synchronize();
  Context own{GetParam(), {.allocator = allocator}};
  own.clear_plan_cache();
  const MatmulPlan plan{own, call.a().layout(), call.b.layout(), call.out.layout()};
  const auto calls = [&] {
    matmul(own, ones, ones.t(), out, {.bias = ones.slice(0, 0, 1)});
    plan.run(own, call.a(), call.b, call.out);
  };
  calls();
  const int blocks = allocator->allocations;
  const std::size_t before = heap_allocations();
  for (int time = 1; time < 1000; ++time) calls();
  EXPECT_EQ(heap_allocations(), before);
  EXPECT_EQ(allocator->allocations, blocks);
  EXPECT_EQ(own.cached_plan_count(), 2);
  own.synchronize();
  EXPECT_THAT(values(out), Each(17));
}

TEST_P(Contexts, CallsThatDifferInOneThingDoNotShareAPlan) {
  const Tensor a = tensor({1, 2, 3, -4}, {2, 2});
  const Tensor eye = tensor({1, 0, 0, 1}, {2, 2});
  const auto result = [&](const ConstView& first, const MatmulOptions& options) {
    Tensor out = full(10, {2, 2});
    matmul(ctx(), first, eye, out, options);
    return values(out);
  };
  for (int time = 0; time < 3; ++time) {
    EXPECT_EQ(result(a, {}), (Floats{1, 2, 3, -4}));
    EXPECT_EQ(result(a.t(), {}), (Floats{1, 3, 2, -4}));
    EXPECT_EQ(result(a, {.beta = 1}), (Floats{11, 12, 13, 6}));
    EXPECT_EQ(result(a, {.bias = eye}), (Floats{2, 2, 3, -3}));
    EXPECT_EQ(result(a, {.residual = a}), (Floats{2, 4, 6, -8}));
    if (GetParam().kind() == DeviceKind::rocm) continue;
    EXPECT_EQ(result(a, {.activation = Activation::relu()}), (Floats{1, 2, 3, 0}));
    EXPECT_EQ(result(a, {.activation = Activation::clipped_relu(1)}), (Floats{1, 1, 1, 0}));
    EXPECT_EQ(result(a, {.activation = Activation::clipped_relu(2)}), (Floats{1, 2, 2, 0}));
  }
}

TEST_P(Contexts, APlanOutlivesTheCacheAndItsContext) {
  Staged call = staged();
  const auto plan = [&] {
    Context brief{GetParam()};
    return MatmulPlan{brief, call.a().layout(), call.b.layout(), call.out.layout()};
  }();
  ctx().clear_plan_cache();
  plan.run(ctx(), call.a(), call.b, call.out, {.alpha = 0.5});
  EXPECT_THAT(values(call.out), Each(256));
}

TEST_P(Contexts, APreparedInputNeedsItsSourceNoMore) {
  Staged call = staged();
  const MatmulPlan plan{ctx(), call.a().layout(), call.b.layout(), call.out.layout()};
  const Prepared a = plan.prepare(ctx(), call.a(), Input::first);
  const Prepared b = plan.prepare(ctx(), call.b);
  const Tensor zeros = full(0, {1});
  ctx().copy(zeros.broadcast_to(call.storage.shape()), call.storage);
  plan.run(ctx(), a, call.b, call.out);
  EXPECT_THAT(values(call.out), Each(512));
  call.b = {};
  call.storage = full(3, {256, 512});
  plan.run(ctx(), call.a(), b, call.out);
  EXPECT_THAT(values(call.out), Each(1536));
}

TEST_P(Contexts, ACallersWorkspaceIsChecked) {
  Staged call = staged();
  const MatmulPlan plan{ctx(), call.a().layout(), call.b.layout(), call.out.layout()};
  Tensor memory = ctx().empty(DType::u8, {2 * plan.workspace_size()});
  const auto running = [&](const View& workspace) {
    return
        [&, workspace] { plan.run(ctx(), call.a(), call.b, call.out, {.workspace = workspace}); };
  };
  EXPECT_THAT(running(memory.slice(0, 0, 100)), refuses("workspace", "needs"));
  EXPECT_THAT(running(memory.slice(0, 0, memory.shape()[0], 2)), refuses("workspace", "dense"));
  EXPECT_THAT(values(call.out), Each(0));
}

TEST_P(Contexts, AnEventOrdersTwoContexts) {
  const Tensor ones = full(1, {512, 512});
  Tensor sum = full(0, {512, 512});
  Tensor result = full(0, {512, 512});
  Context other{GetParam()};
  for (int time = 0; time < 20; ++time) matmul(ctx(), ones, ones, sum, {.beta = 1});
  other.wait(ctx().record());
  other.copy(sum, result);
  ctx().wait(other.record());
  EXPECT_THAT(values(result), Each(20 * 512));
}

GEMMET_ON_EVERY_DEVICE(Contexts);

}  // namespace
}  // namespace gemmet::test
