#include "backends/cpu/common/stall_watch.hpp"

#include <gtest/gtest.h>

namespace gemmet::test {
namespace {

using detail::cpu::StallAccount;
using namespace std::chrono_literals;

TEST(StallAccount, StallsInARowPauseTheTeamUntilItGainsAgain) {
  StallAccount account;
  EXPECT_EQ(account.add(9ms, 100us), 0ms);
  EXPECT_EQ(account.add(9ms, 100us), 0ms);
  EXPECT_GT(account.add(9ms, 100us), 100ms);
  EXPECT_GT(account.add(9ms, 100us), 100ms) << "the first try after a pause settles it";
  for (int region = 0; region < 500; ++region) EXPECT_EQ(account.add(50us, 100us), 0ms);
  EXPECT_EQ(account.add(9ms, 100us), 0ms);
}

TEST(StallAccount, HiccupsAndSlowWakingDoNot) {
  StallAccount account;
  EXPECT_EQ(account.add(5s, 100us), 0ms);
  for (int region = 0; region < 1000; ++region) EXPECT_EQ(account.add(400us, 20us), 0ms);
  for (int turn = 0; turn < 10; ++turn) {
    EXPECT_EQ(account.add(9ms, 1ms), 0ms);
    for (int region = 0; region < 20; ++region) account.add(500us, 1ms);
  }
}

}  // namespace
}  // namespace gemmet::test
