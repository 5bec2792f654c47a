// What the option refuses, and how it meets plans and the tuner.

#include <filesystem>

#include "support/invariance.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

using InvariantCalls = InvarianceTest;
GEMMET_ON_CPU_AND_CUDA(InvariantCalls);
using InvariantContext = InvarianceTest;
GEMMET_ON_EVERY_DEVICE(InvariantContext);

auto has_no_plan() { return ThrowsMessage<Unsupported>(HasSubstr("no batch-invariant plan")); }

TEST_P(InvariantContext, CopiesAndFills) {
  Tensor x = tensor({1, 2, 3, 4, 5, 6}, {2, 3});
  Tensor out = full(0, {3, 2});
  copy(ctx(), x.t(), out);
  fill(ctx(), 7, out.select(0, 1));
  EXPECT_EQ(values(out), (Floats{1, 4, 7, 7, 3, 6}));
}

TEST_P(InvariantContext, RefusesWhatItCannotPromiseAndWritesNothing) {
  const Tensor x = full(1, {1, 2, 3, 3});
  const Tensor w = full(1, {1, 2, 3, 3});
  Tensor out = full(5, {1, 1, 1, 1});
  EXPECT_THAT([&] { conv(ctx(), x, w, out); }, has_no_plan());
  EXPECT_THAT([&] { blas::dot(ctx(), x.reshape({18}), w.reshape({18}), out.reshape({})); },
              has_no_plan());
  if (GetParam().kind() == DeviceKind::rocm) {
    EXPECT_THAT([&] { matmul(ctx(), x.reshape({1, 18}), w.reshape({18, 1}), out.reshape({1, 1})); },
                has_no_plan());
  }
  EXPECT_EQ(values(out), Floats{5});
}

TEST_P(InvariantCalls, TheOptionAppliesToARepeatedCall) {
  const Tensor a = full(1, {3, 5});
  Tensor out = full(0, {3, 3});
  const auto multiply = [&] { matmul(ctx(), a, a.t(), out); };
  for (const bool is_on : {false, true, false, true}) {
    ctx().set_batch_invariant(is_on);
    EXPECT_EQ(explain(ctx(), multiply).at(0).problem.starts_with("batch-invariant "), is_on);
  }
  const Tensor x = full(1, {1, 1, 2, 2});
  const View pixel = out.slice(0, 0, 1).slice(1, 0, 1).reshape({1, 1, 1, 1});
  ctx().set_batch_invariant(false);
  conv(ctx(), x, x, pixel);
  ctx().set_batch_invariant(true);
  EXPECT_THAT([&] { conv(ctx(), x, x, pixel); }, has_no_plan());
}

TEST_P(InvariantCalls, APlanKeepsTheOptionOfTheContextThatMadeIt) {
  const View a = random(DType::f32, {9, 700});
  const View b = random(DType::f32, {700, 40});
  const View whole = random(DType::f32, {9, 40});
  const View row = a.slice(0, 3, 4);
  const View alone = random(DType::f32, {1, 40});
  matmul(ctx(), a, b, whole);
  const MatmulPlan invariant{ctx(), row.layout(), b.layout(), alone.layout()};
  ctx().set_batch_invariant(false);
  const MatmulPlan usual{ctx(), row.layout(), b.layout(), alone.layout()};
  invariant.run(ctx(), row, invariant.prepare(ctx(), b), alone);
  ctx().set_batch_invariant(true);
  EXPECT_THAT([&] { usual.run(ctx(), row, b, alone); },
              ThrowsMessage<Unsupported>(HasSubstr("ctx: is batch-invariant")));
  expect_same_bits(alone, whole.slice(0, 3, 4));
}

TEST_P(InvariantCalls, NothingIsTuned) {
  const ScratchFolder folder;
  const std::string store = folder / "plans";
  Context tuning{GetParam(),
                 {.tuning = {.enabled = true, .store = store}, .batch_invariant = true}};
  const Tensor a = full(1, {30, 50});
  Tensor out = full(0, {30, 30});
  ctx().synchronize();
  EXPECT_EQ(explain(tuning, [&] { matmul(tuning, a, a.t(), out); }).at(0).source, PlanSource::rule);
  tuning.synchronize();
  EXPECT_FALSE(std::filesystem::exists(store));
}

}  // namespace
}  // namespace gemmet::test
