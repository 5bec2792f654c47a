#include "bench/checker.hpp"

#include "support/device_test.hpp"

namespace gemmet::tools {
namespace {

TEST(Checker, SeesAWrongCornerAndAnOutputThatWasNotWritten) {
  Context ctx{Device::cpu()};
  OperandPool pool{ctx};
  const Trial trial = pool.trial_for({Product{300, 200, 16}});
  const Operands& operands = trial.sets.front();
  const Checker checker{ctx, trial};
  const auto compute = [&] { run(ctx, trial.workload, operands); };
  EXPECT_TRUE(checker.check(compute).ok);
  EXPECT_FALSE(checker.check([] {}).ok);
  const Verdict spoiled = checker.check([&] {
    compute();
    static_cast<float*>(operands.out.data())[(300 * 200) - 1] += 0.01F;
  });
  EXPECT_FALSE(spoiled.ok);
  EXPECT_GT(spoiled.error, 1e-5);
}

}  // namespace
}  // namespace gemmet::tools
