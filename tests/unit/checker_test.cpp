#include "bench/checker.hpp"

#include "bench/operand_pool.hpp"
#include "families/gemm.hpp"
#include "support/device_test.hpp"

namespace gemmet::tools {
namespace {

TEST(Checker, SeesAWrongCornerAndAnOutputThatWasNotWritten) {
  Context ctx{Device::cpu()};
  OperandPool pool{ctx};
  const Gemm gemm{{300, 200, 16}};
  const Trial trial = pool.trial_for(gemm);
  const Operands& operands = trial.sets.front();
  const Checker checker{ctx, gemm, trial};
  const auto compute = [&] { gemm.run(ctx, operands); };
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
