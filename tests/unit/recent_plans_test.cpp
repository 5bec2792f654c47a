// A Context's fast path. A call that takes it is not reduced to a problem again.

#include "families/elementwise.hpp"
#include "ops/call.hpp"
#include "support/device_test.hpp"

namespace gemmet::detail {
namespace {

class RecentPlansTest : public test::WithContext {
 protected:
  void SetUp() override {
    open(Device::cpu());
    ctx().clear_plan_cache();
  }
  void TearDown() override { ctx().set_plan_cache_capacity(4096); }

  /// Fills `size` elements, and returns whether that took the fast path.
  bool is_recent(std::int64_t size) {
    const ConstView out = ConstView{memory_}.slice(0, 0, size);
    const int before = reductions;
    invocation(reduce, {.out = &out}, {}, [] { return FillValues{}; }).run(ctx());
    return reductions == before;
  }

  std::weak_ptr<const Plan> plan_for(std::int64_t size) {
    std::weak_ptr<const Plan> seen;
    const CallWatch watch{ContextState::of(ctx()), [&](const Problem&, const PlanPtr& plan,
                                                       const AnyArguments&) { seen = plan; }};
    is_recent(size);
    return seen;
  }

 private:
  static inline int reductions = 0;
  static void reduce(Request<FillProblem>& /*request*/, const NoOptions& /*options*/) {
    ++reductions;
  }

  test::Floats memory_ = test::Floats(4096);
};

TEST_F(RecentPlansTest, ANewShapeDropsNoOther) {
  for (int size = 1; size <= 100; ++size) EXPECT_FALSE(is_recent(size));
  for (int size = 1; size <= 100; ++size) EXPECT_TRUE(is_recent(size)) << size;
}

TEST_F(RecentPlansTest, MoreShapesThanItHoldsDropOnlyThoseNotInUse) {
  is_recent(1);
  for (int size = 2; size <= 2000; ++size) {
    is_recent(size);
    is_recent(size);
    ASSERT_TRUE(is_recent(1)) << "after " << size << " shapes";
  }
  EXPECT_FALSE(is_recent(2));
}

TEST_F(RecentPlansTest, AmongManyShapesOneThatRepeatsIsAdmitted) {
  for (int size = 1; size <= 1000; ++size) is_recent(size);
  EXPECT_FALSE(is_recent(1000));
  EXPECT_TRUE(is_recent(1000));
}

TEST_F(RecentPlansTest, AnEvictedPlanIsDroppedAndFreed) {
  ctx().set_plan_cache_capacity(2);
  const std::weak_ptr<const Plan> first = plan_for(1);
  EXPECT_TRUE(is_recent(1));
  for (int size = 2; size <= 6; ++size) is_recent(size);
  EXPECT_TRUE(first.expired());
  EXPECT_TRUE(is_recent(6));
  EXPECT_FALSE(is_recent(1));
}

TEST_F(RecentPlansTest, AnotherContextMayEmptyTheSharedCache) {
  is_recent(1);
  Context{Device::cpu()}.clear_plan_cache();
  EXPECT_FALSE(is_recent(1));
  EXPECT_TRUE(is_recent(1));
}

TEST_F(RecentPlansTest, APlanInSteadyUseSurvivesAStreamOfNewShapes) {
  ctx().set_plan_cache_capacity(8);
  const std::weak_ptr<const Plan> steady = plan_for(1);
  for (int size = 2; size <= 2000; ++size) {
    ASSERT_FALSE(is_recent(size));
    ASSERT_TRUE(is_recent(1)) << "after " << size << " shapes";
  }
  EXPECT_EQ(plan_for(1).lock(), steady.lock());
}

}  // namespace
}  // namespace gemmet::detail
