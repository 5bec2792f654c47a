// Attention under the tuner, in stores and records, and in the command's lists.

#include <sstream>

#include "bench/measure.hpp"
#include "families/recorded_call.hpp"
#include "lists/list_reader.hpp"
#include "plan/problem_text.hpp"
#include "support/attention_draw.hpp"
#include "support/attention_fixture.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

class AttentionTuning : public AttentionTest {
 protected:
  /// Small, and with keys.
  static AttentionCase drawn(AttentionDraw& draw) {
    while (true) {
      AttentionCase call = draw.any();
      if (call.keys > 0 && call.keys * call.queries < 10'000) return call;
    }
  }
};

TEST_P(AttentionTuning, FindsNoPlanAtFaultAndStoresItsChoice) {
  const ScratchFolder folder;
  const auto with_store = [&](bool enabled) {
    return Context{GetParam(),
                   {.tuning = {.enabled = enabled,
                               .store = folder / "store",
                               .budget = std::chrono::milliseconds{100}}}};
  };
  Context tuning = with_store(true);
  AttentionDraw draw{111, Device::cpu()};
  for (unsigned done = 0; done <= draw_count() / 30; ++done) {
    const AttentionCase call = drawn(draw);
    AttentionArrays arrays{tuning, call};
    SCOPED_TRACE(arrays.text());
    Explanation measured;
    verify(arrays.outputs(reference_work()), "the tuned plan",
           [&] { measured = explain(tuning, [&] { arrays.run(); }).at(0); });
    EXPECT_EQ(measured.source, PlanSource::measured);
    EXPECT_TRUE(measured.is_stored);
    for (const Explanation::Candidate& candidate : measured.candidates) {
      EXPECT_FALSE(candidate.is_faulty) << candidate.name << ": " << candidate.refusal;
    }

    Context reading = with_store(false);
    reading.clear_plan_cache();
    AttentionArrays again{reading, call};
    const Explanation stored = explain(reading, [&] { again.run(); }).at(0);
    EXPECT_EQ(stored.source, PlanSource::store);
    EXPECT_EQ(stored.plan, measured.plan);
  }
}

TEST_P(AttentionTuning, ARecordedCallIsTheSameProblemAgain) {
  tools::Bench bench{GetParam()};
  AttentionDraw draw{112, Device::cpu()};
  for (unsigned done = 0; done <= draw_count() / 10; ++done) {
    AttentionArrays arrays{ctx(), drawn(draw)};
    const std::string text = exact_text(*arrays.checked().problem);
    SCOPED_TRACE(text);
    const auto workload = tools::recorded_workload(text);
    EXPECT_EQ(exact_text(*reduce_without_data(ctx(), *workload).problem), text);
    if (done % 8 != 0) continue;
    const tools::Trial trial = bench.pool().trial_for(*workload);
    Context& own = bench.rig().context();
    const tools::Checker checker{own, *workload, trial};
    EXPECT_TRUE(checker.check([&] { workload->run(own, trial.sets.front()); }).ok);
  }
}

TEST_P(AttentionTuning, ListsAreMeasuredAndBadRowsRefused) {
  const auto read = [](const std::string& rows) {
    std::istringstream text{
        "n,heads,key_heads,queries,keys,head_size,causal,window,page,mask,layout,dtype\n" + rows};
    std::ostringstream warnings;
    return tools::read_list(text, "list", {}, warnings);
  };
  const tools::WorkloadList list =
      read("2,4,2,1,96,64,,,16,,,bf16\n1,2,,40,50,24,bottom_right,9,,boolean,blhd,\n");
  ASSERT_EQ(list.entries().size(), 2);
  EXPECT_EQ(to_text(*list.entries()[0].workload), "attention bf16 2 of 4/2x1x96x64 page 16");
  tools::Bench bench{GetParam()};
  for (const auto& entry : list.entries()) {
    const tools::Measurement measurement = bench.measure(*entry.workload);
    EXPECT_TRUE(measurement.verdict.ok) << to_text(*entry.workload) << measurement.failure;
  }
  // A window of 0 keeps one key.
  const tools::WorkloadList windows = read("1,1,,64,64,8,,,,,,\n1,1,,64,64,8,,0,,,,\n");
  EXPECT_LT(windows.entries().at(1).workload->flop_count(), 2 * 64 * 2 * 16);
  EXPECT_THAT([&] { read("1,5,2,1,96,64,,,,,,\n"); }, refuses("list:2", "do not divide"));
  EXPECT_THAT([&] { read("1,4,2,1,90,64,,,16,,,\n"); }, refuses("list:2", "page"));
  EXPECT_THAT([&] { read("1,4,2,1,96,64,yes,,,,,\n"); }, refuses("list:2", "bottom_right"));
}

GEMMET_ON_CPU_AND_CUDA(AttentionTuning);

}  // namespace
}  // namespace gemmet::test
