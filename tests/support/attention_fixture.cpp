#include "support/attention_fixture.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <iostream>

namespace gemmet::test {
namespace {

constexpr int most_failures = 4;

int failure_count() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
}

}  // namespace

void AttentionTest::TearDown() {
  for (const auto& [candidate, count] : cases_) {
    std::cout << fmt::format("  {} ran {} cases, with {} failures\n", candidate, count,
                             failures_[candidate]);
  }
  std::cout.flush();
}

bool AttentionTest::can_go_on() try {
  if (HasFailure()) ctx().synchronize();
  return true;
} catch (const Error&) {
  return false;
}

std::vector<Way> AttentionTest::ways_for(const detail::Call& call, bool may_compile) {
  std::vector<Way> ways = ways_to_run(ctx(), call, may_compile);
  std::erase_if(ways, [&](const Way& way) { return failures_[way.candidate] >= most_failures; });
  std::set<std::string> candidates;
  for (const Way& way : ways) candidates.insert(way.candidate);
  for (const std::string& candidate : candidates) ++cases_[candidate];
  return ways;
}

void AttentionTest::verify_way(const Way& way, const std::vector<Output>& outputs,
                               const std::function<void()>& compute) {
  const int before = failure_count();
  verify(outputs, fmt::format("{} ({})", way.candidate, way.plan->name()), compute);
  if (failure_count() > before) ++failures_[way.candidate];
}

void AttentionTest::conform(const AttentionCase& call) {
  if (!can_go_on()) return;
  AttentionArrays arrays{ctx(), call};
  SCOPED_TRACE(arrays.text());
  const std::vector<Way> ways = ways_for(arrays.checked(), call.may_compile);
  const bool is_of_all = secure_getenv("GEMMET_TEST_CANDIDATES") == nullptr;
  if (ways.empty() && !is_of_all) return;
  const std::vector<Output> outputs = arrays.outputs(reference_work());
  std::map<std::string, int> before = failures_;
  for (const Way& way : ways) {
    // Its other variants would repeat the message.
    if (failures_[way.candidate] > before[way.candidate]) continue;
    if (way.plan->workspace_bytes() == 0) {
      verify_way(way, outputs, [&] { way.run(nullptr); });
      if (!can_go_on()) return;
      continue;
    }
    GuardedWorkspace workspace{ctx(), way.plan->workspace_bytes(), 0};
    verify_way(way, outputs, [&] { way.run(static_cast<std::byte*>(workspace.view().data())); });
    if (!can_go_on()) return;
    EXPECT_TRUE(workspace.guards_are_intact()) << way.plan->name() << " overran its workspace";
  }
  if (is_of_all && !HasFailure()) verify(outputs, "one-shot", [&] { arrays.run(); });
  expect_unchanged(arrays.inputs());
}

}  // namespace gemmet::test
