// The planner and the cache, on a back end whose plans do nothing but say that they ran.

#include "plan/planner.hpp"

#include "runtime/backends.hpp"
#include "runtime/context_state.hpp"
#include "support/device_test.hpp"
#include "support/test_allocator.hpp"

namespace gemmet::detail {
namespace {

using testing::HasSubstr;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

class IdlePlan final : public Plan {
 public:
  IdlePlan(std::string name, std::size_t bytes) : Plan(std::move(name), bytes) {}
  void run(Queue& /*queue*/, const Arguments& /*arguments*/) const override {}
};

template <std::size_t Mebibytes>
Offer needing(const Problem& /*problem*/, const Planner& /*planner*/) {
  return offer<IdlePlan>(std::to_string(Mebibytes) + " MiB", Mebibytes * mebibyte);
}

Offer missing(const Problem& /*problem*/, const Planner& /*planner*/) {
  throw Unavailable("no such library");
}

Offer endless(const Problem& problem, const Planner& planner) {
  return planner.can_plan_parts() ? planner.plan(problem) : refusal("too deep");
}

constexpr std::array table{
    Candidate{Kind::matmul, "nothing", way_back, needing<0>},
    Candidate{Kind::matmul, "missing", always, missing},
    Candidate{Kind::matmul, "vast", always, needing<std::size_t{48} * 1024>},
    Candidate{Kind::matmul, "small", always, needing<1>},
    Candidate{Kind::conv, "missing", always, missing},
    Candidate{Kind::conv, "endless", always, endless},
};

class IdleBackend final : public Backend {
 public:
  IdleBackend() : Backend(Device::cpu(), {}, table) {}
  std::unique_ptr<Queue> make_queue(std::optional<NativeStream> borrowed) const override {
    return backend_for(Device::cpu()).make_queue(borrowed);
  }
  std::shared_ptr<Allocator> default_allocator() const override {
    return backend_for(Device::cpu()).default_allocator();
  }
};

Problem problem_with(Kind kind, std::int64_t size = 1) {
  Problem problem;
  problem.kind = kind;
  problem.out = {.present = true, .shape = {size}, .strides = {1}};
  return problem;
}

TEST(Planner, TakesTheFirstPlanThatFitsAndCanBeHad) {
  const IdleBackend backend;
  const auto allocator = std::make_shared<test::TestAllocator>(Device::cpu());
  ContextState state{backend, {.allocator = allocator, .workspace_limit = 8 * mebibyte}};
  Problem problem = problem_with(Kind::matmul);
  allocator->most_bytes = mebibyte - 1;
  EXPECT_EQ(Submission{state}.plan_and_reserve(problem)->name(), "0 MiB");
  allocator->most_bytes = SIZE_MAX;
  EXPECT_EQ(Submission{state}.plan_and_reserve(problem)->name(), "1 MiB");
}

TEST(Planner, GivesEveryReasonWhenThereIsNoPlan) {
  const IdleBackend backend;
  ContextState state{backend, {}};
  Problem problem = problem_with(Kind::conv);
  EXPECT_THAT([&] { Submission{state}.plan(problem); },
              testing::ThrowsMessage<Unsupported>(
                  testing::AllOf(HasSubstr("missing: no such library"), HasSubstr("too deep"))));
  EXPECT_EQ(backend.cache().size(), 0);
}

TEST(PlanCache, DropsAndFreesThePlanUnusedForLongest) {
  PlanCache cache;
  cache.set_capacity(2);
  const auto add = [&](std::int64_t size) -> std::weak_ptr<const Plan> {
    return cache.insert(problem_with(Kind::fill, size), offer<IdlePlan>("", 0).plan);
  };
  const auto first = add(1);
  const auto second = add(2);
  EXPECT_EQ(add(2).lock(), second.lock()) << "a plan that came first stays";
  EXPECT_EQ(cache.find(problem_with(Kind::fill, 1)), first.lock());
  add(3);
  EXPECT_FALSE(first.expired());
  EXPECT_TRUE(second.expired());
  EXPECT_EQ(cache.find(problem_with(Kind::fill, 2)), nullptr);
  cache.clear();
  EXPECT_TRUE(first.expired());
}

TEST(PlanCache, IsBoundedInBytesToo) {
  struct Heavy final : Plan {
    Heavy() : Plan("") {}
    std::size_t held_bytes() const override { return 10 * mebibyte; }
    void run(Queue& /*queue*/, const Arguments& /*arguments*/) const override {}
  };
  PlanCache cache;
  for (std::int64_t size = 1; size <= 100; ++size) {
    cache.insert(problem_with(Kind::fill, size), offer<Heavy>().plan);
  }
  EXPECT_EQ(cache.size(), 12);
  cache.set_most_bytes(25 * mebibyte);
  EXPECT_EQ(cache.size(), 2);
  EXPECT_NE(cache.find(problem_with(Kind::fill, 100)), nullptr);
}

}  // namespace
}  // namespace gemmet::detail
