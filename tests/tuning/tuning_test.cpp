// Tuning through the public API, on real devices.

#include "bench/operand_pool.hpp"
#include "families/recorded_call.hpp"
#include "ops/call.hpp"
#include "plan/problem_text.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;

class Tuning : public DeviceTest {
 protected:
  Context with_store(bool enabled, double seconds = 0.2) {
    return Context{
        GetParam(),
        {.tuning = {.enabled = enabled,
                    .store = store,
                    .budget = std::chrono::duration<double>{seconds},
                    .on_warning = [this](std::string_view text) { warnings.emplace_back(text); }}}};
  }

  /// Adds a product of ones to a fresh 7, with `stride` between the rows of a.
  Explanation multiply(Context& own, std::int64_t stride = 128, bool tune = true) {
    const Tensor a = full(1, {64, stride}, DType::f16);
    const Tensor b = full(1, {128, 33}, DType::f16);
    Tensor out = full(7, {64, 33}, DType::f16);
    ctx().synchronize();
    const auto explanations =
        explain(own, [&] { matmul(own, a.slice(1, 0, 128), b, out, {.beta = 1, .tune = tune}); });
    own.synchronize();
    EXPECT_THAT(values(out), Each(135)) << "the caller's out is added to once";
    return explanations.at(0);
  }

  ScratchFolder folder;
  std::string store = folder / "store";
  std::vector<std::string> warnings;
};

TEST_P(Tuning, IsOffByDefaultAndForACallThatSaysSo) {
  EXPECT_FALSE(ctx().is_tuning());
  const Explanation by_rule = multiply(ctx());
  EXPECT_EQ(by_rule.source, PlanSource::rule);
  EXPECT_THAT(to_string(by_rule),
              HasSubstr(GetParam().kind() == DeviceKind::rocm ? "ger: " : "outer_product: "));
  Context tuning = with_store(true);
  EXPECT_EQ(multiply(tuning, 128, false).source, PlanSource::rule);
  EXPECT_FALSE(std::filesystem::exists(store));

  const Explanation measured = multiply(tuning);
  EXPECT_EQ(measured.source, PlanSource::measured);
  EXPECT_TRUE(measured.is_stored);
  EXPECT_TRUE(measured.candidates.at(0).seconds);
  tuning.set_tuning(false);
  EXPECT_EQ(multiply(tuning).plan, measured.plan);
  EXPECT_EQ(multiply(tuning, 136).source, PlanSource::rule);
  EXPECT_EQ(multiply(ctx()).source, PlanSource::rule) << "other Contexts keep their own plans";
  EXPECT_THAT([&] { with_store(true, 0); }, refuses("budget"));
}

TEST_P(Tuning, NeedsNoStoreAndOutlastsTheCache) {
  ctx().set_tuning(true);
  const Explanation measured = multiply(ctx());
  EXPECT_EQ(measured.source, PlanSource::measured);
  EXPECT_FALSE(measured.is_stored);
  ctx().clear_plan_cache();
  EXPECT_EQ(multiply(ctx()).seconds, measured.seconds);
}

TEST_P(Tuning, ChecksAndStoresProductsOfFp8AndIntegers) {
  GEMMET_SKIP_ON_AMD("FP8 and i8");
  for (const auto& [input, output] : {std::pair{DType::f8_e4m3, DType::bf16},
                                      {DType::f8_e5m2, DType::f32},
                                      {DType::i8, DType::f16},
                                      {DType::i8, DType::i32}}) {
    const Tensor a = full(2, {80, 256}, input);
    const Tensor scale = full(0.25, {80, 1});
    Tensor out = ctx().empty(output, {80, 80});
    MatmulOptions options;
    if (output != DType::i32) options = {.a_scale = scale, .b_scale = scale.t()};
    ctx().synchronize();
    for (const PlanSource source : {PlanSource::measured, PlanSource::store}) {
      Context own = with_store(true);
      const Explanation tuned = explain(own, [&] { matmul(own, a, a.t(), out, options); }).at(0);
      own.synchronize();
      EXPECT_EQ(tuned.source, source);
      for (const auto& candidate : tuned.candidates) {
        EXPECT_FALSE(candidate.is_faulty) << candidate.name << ": " << candidate.refusal;
      }
      EXPECT_THAT(values(out), Each(output == DType::i32 ? 1024 : 64));
    }
  }
}

TEST_P(Tuning, AnotherStrideIsAnotherKey) {
  std::vector<std::string> plans;
  for (const PlanSource source : {PlanSource::measured, PlanSource::store}) {
    Context own = with_store(true);
    for (const int stride : {128, 130}) {
      const Explanation explanation = multiply(own, stride);
      EXPECT_EQ(explanation.source, source);
      plans.push_back(explanation.plan);
    }
  }
  EXPECT_EQ(std::pair(plans[0], plans[1]), std::pair(plans[2], plans[3]));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_P(Tuning, ChoicesThatDoNotApplyAreIgnoredAndKept) {
  {
    Context own = with_store(true);
    multiply(own);
  }
  const std::string text = contents_of(store);
  const std::size_t start = text.rfind('\n', text.size() - 2) + 1;
  const std::string entry = text.substr(start);
  const std::string key = entry.substr(0, entry.find('\t', entry.find("workspace=")));
  for (const std::string& other : {"Other " + entry, replaced(entry, "\tmatmul", ".1\tmatmul"),
                                   key + "\tcublaslt:999.1\t1\t2\n", key + "\tloops:7\t1\t2\n",
                                   key + "\tgone\t1\t2\n", key + "\tloops>(\t1\t2\n"}) {
    write_file(store, text.substr(0, start) + other);
    Context own = with_store(false);
    EXPECT_EQ(multiply(own).source, PlanSource::rule) << other;
    own.set_tuning(true);
    EXPECT_EQ(multiply(own).source, PlanSource::measured) << other;
    EXPECT_THAT(contents_of(store), HasSubstr(other));
  }
  Context own = with_store(false);
  EXPECT_EQ(multiply(own).source, PlanSource::store);
  EXPECT_THAT(warnings, IsEmpty());
}

/// The tuner's check has no false alarms, its winners conform, and a recorded call is read back as
/// the same problem.
TEST_P(Tuning, RandomCallsConformAndCanBeRecorded) {
  Context own = with_store(true, 0.04);
  Draw draw{51};
  for (unsigned done = 0; done < draw_count() / 4 && !HasFailure(); ++done) {
    for (const Explanation& tuned : explain(own, [&] {
           done % 2 == 0 || GetParam().kind() == DeviceKind::rocm ? conform(own, draw.matmul())
                                                                  : conform(own, draw.conv());
         })) {
      if (tuned.source != PlanSource::measured) continue;
      for (const auto& candidate : tuned.candidates) {
        EXPECT_FALSE(candidate.is_faulty) << to_string(tuned);
      }
      const auto recorded = tools::recorded_workload(tuned.problem);
      const detail::Call again = reduce_without_data(own, *recorded);
      again.problem->workspace_limit = recorded->workspace_limit();
      EXPECT_EQ(exact_text(*again.problem), tuned.problem);
    }
  }
  EXPECT_GT(std::ranges::count(contents_of(store), '\n'), draw_count() / 8);
}

TEST_P(Tuning, AnActivationMayOverflowOutInTheCheck) {
  GEMMET_SKIP_ON_AMD("ELU");
  Context own = with_store(true, 0.04);
  const Tensor a = full(1, {2, 64}, DType::f16);
  const Tensor bias = full(1, {2}, DType::f16);
  Tensor out = full(0, {2, 2}, DType::f16);
  ctx().synchronize();
  matmul(own, a, a.t(), out, {.bias = bias, .activation = Activation::elu(1e5)});
  own.synchronize();
  EXPECT_THAT(values(out), testing::Each(65));
}

TEST_P(Tuning, ExplainRefusesNoCalls) {
  EXPECT_THAT([&] { explain(ctx(), nullptr); }, refuses("calls", "empty"));
}

GEMMET_ON_EVERY_DEVICE(Tuning);

}  // namespace
}  // namespace gemmet::test
