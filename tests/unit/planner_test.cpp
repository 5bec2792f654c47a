// The planner and the cache, on a back end whose plans do nothing.

#include "plan/planner.hpp"

#include "families/conv.hpp"
#include "families/elementwise.hpp"
#include "families/matmul.hpp"
#include "runtime/context_state.hpp"
#include "support/device_test.hpp"
#include "support/fake_backend.hpp"
#include "support/test_allocator.hpp"

namespace gemmet::detail {
namespace {

using testing::HasSubstr;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

template <std::size_t Mebibytes>
Offer needing(const MatmulProblem& /*problem*/, const Planner& /*planner*/) {
  return offer<test::FakePlan<MatmulProblem>>(std::to_string(Mebibytes) + " MiB", nullptr,
                                              Mebibytes * mebibyte);
}

template <class P>
Offer missing(const P& /*problem*/, const Planner& /*planner*/) {
  throw Unavailable("no such library");
}

Offer endless(const ConvProblem& problem, const Planner& planner) {
  return planner.can_plan_parts() ? planner.plan(problem) : refusal("too deep");
}

CandidateTable table() {
  CandidateTable table;
  table.add<MatmulProblem>({{"nothing", fallback, needing<0>},
                            {"missing", always, missing},
                            {"vast", always, needing<std::size_t{48} * 1024>},
                            {"small", always, needing<1>}});
  table.add<ConvProblem>({{"missing", always, missing}, {"endless", always, endless}});
  return table;
}

template <class P>
P problem_with(const Dims& shape) {
  P problem;
  problem.out = test::dense_operand(DType::f32, shape);
  return problem;
}

FillProblem fill_of(std::int64_t size) { return problem_with<FillProblem>({size}); }

TEST(Planner, TakesTheFirstPlanThatFitsAndCanBeHad) {
  const test::FakeBackend backend{table()};
  const auto allocator = std::make_shared<test::TestAllocator>(Device::cpu());
  ContextState state{backend, {.allocator = allocator, .workspace_limit = 8 * mebibyte}};
  auto problem = problem_with<MatmulProblem>({1, 1});
  allocator->most_bytes = mebibyte - 1;
  EXPECT_EQ(Submission{state}.plan_and_reserve(problem)->name(), "0 MiB");
  allocator->most_bytes = SIZE_MAX;
  EXPECT_EQ(Submission{state}.plan_and_reserve(problem)->name(), "1 MiB");
}

TEST(Planner, GivesEveryReasonWhenThereIsNoPlan) {
  const test::FakeBackend backend{table()};
  ContextState state{backend, {}};
  auto problem = problem_with<ConvProblem>({1, 1, 1, 1});
  EXPECT_THAT([&] { Submission{state}.plan(problem); },
              testing::ThrowsMessage<Unsupported>(
                  testing::AllOf(HasSubstr("missing: no such library"), HasSubstr("too deep"))));
  EXPECT_EQ(backend.cache().size(), 0);
}

TEST(Planner, RejectsAPlanOfAnotherFamily) {
  const auto mistaken = [](const FillProblem&, const Planner&) {
    return offer<test::FakePlan<CopyProblem>>("copy");
  };
  const test::FakeBackend backend{test::table_of<FillProblem>({{"mistaken", always, mistaken}})};
  EXPECT_THROW(Planner{backend}.plan(fill_of(1)), std::logic_error);
  EXPECT_THAT(Planner{backend}.plan(problem_with<CopyProblem>({1})).refusal,
              HasSubstr("has no copy"));
}

TEST(PlanCache, DropsAndFreesThePlanUnusedForLongest) {
  PlanCache cache;
  cache.set_capacity(2);
  const auto add = [&](std::int64_t size) -> std::weak_ptr<const Plan> {
    return cache.insert(fill_of(size), offer<test::FakePlan<FillProblem>>("").plan);
  };
  const auto first = add(1);
  const auto second = add(2);
  EXPECT_EQ(add(2).lock(), second.lock()) << "a plan that came first stays";
  EXPECT_EQ(cache.find(fill_of(1)), first.lock());
  add(3);
  EXPECT_FALSE(first.expired());
  EXPECT_TRUE(second.expired());
  EXPECT_EQ(cache.find(fill_of(2)), nullptr);
  cache.clear();
  EXPECT_TRUE(first.expired());
}

TEST(PlanCache, IsBoundedInBytesToo) {
  struct Heavy final : PlanFor<FillProblem> {
    Heavy() : PlanFor("") {}
    std::size_t held_bytes() const override { return 10 * mebibyte; }
    void run(Queue& /*queue*/, const Arguments& /*arguments*/) const override {}
  };
  PlanCache cache;
  for (std::int64_t size = 1; size <= 100; ++size) {
    cache.insert(fill_of(size), offer<Heavy>().plan);
  }
  EXPECT_EQ(cache.size(), 12);
  cache.set_most_bytes(25 * mebibyte);
  EXPECT_EQ(cache.size(), 2);
  EXPECT_NE(cache.find(fill_of(100)), nullptr);
}

}  // namespace
}  // namespace gemmet::detail
