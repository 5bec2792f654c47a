// Grouped products under the tuner, in stores and records, and in the command's lists.

#include <sstream>

#include "bench/measure.hpp"
#include "families/recorded_call.hpp"
#include "lists/list_reader.hpp"
#include "plan/problem_text.hpp"
#include "support/device_test.hpp"
#include "support/grouped_case.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

class GroupedTuning : public DeviceTest {
 protected:
  /// Of each kind in turn, and never empty.
  static GroupedCase drawn(Draw& draw, unsigned number) {
    constexpr std::int64_t most_weights = 1 << 14;
    while (true) {
      GroupedCase call = number % 3 == 0   ? draw_aligned_grouped(draw, most_weights)
                         : number % 3 == 1 ? draw_packed_grouped(draw, most_weights, GetParam())
                                           : draw_grouped(draw, most_weights);
      if (call.rows() > 0 && call.k > 0) return call;
    }
  }

  std::string record_of(const GroupedCase& call) {
    GroupedArrays arrays{ctx(), call};
    return exact_text(*watched(ctx(), [&] { arrays.run(); }).problem);
  }

  static tools::WorkloadList read(const std::string& lines) {
    std::istringstream text{lines};
    std::ostringstream warnings;
    return tools::read_list(text, "list", {}, warnings);
  }
};

TEST_P(GroupedTuning, FindsNoPlanAtFaultAndStoresItsChoice) {
  const ScratchFolder folder;
  ContextOptions options{.tuning = {.enabled = true,
                                    .store = folder / "store",
                                    .budget = std::chrono::milliseconds{50}}};
  Context tuning{GetParam(), options};
  options.tuning.enabled = false;
  Draw draw{306};
  for (unsigned done = 0; done <= draw_count() / 50; ++done) {
    const GroupedCase call = drawn(draw, done);
    GroupedArrays arrays{tuning, call};
    SCOPED_TRACE(arrays.text());
    Explanation measured;
    verify({arrays.output(1 << 18)}, "the tuned plan",
           [&] { measured = explain(tuning, [&] { arrays.run(); }).at(0); });
    EXPECT_EQ(measured.source, PlanSource::measured);
    for (const Explanation::Candidate& candidate : measured.candidates) {
      EXPECT_FALSE(candidate.is_faulty) << candidate.name << ": " << candidate.refusal;
    }

    Context reading{GetParam(), options};
    reading.clear_plan_cache();
    GroupedArrays again{reading, call};
    const Explanation stored = explain(reading, [&] { again.run(); }).at(0);
    EXPECT_EQ(std::pair(stored.source, stored.plan), std::pair(PlanSource::store, measured.plan));
  }
}

TEST_P(GroupedTuning, ARecordedCallIsTheSameProblemAgain) {
  tools::Bench bench{GetParam()};
  Draw draw{307};
  for (unsigned done = 0; done <= draw_count() / 10; ++done) {
    const std::string text = record_of(drawn(draw, done));
    SCOPED_TRACE(text);
    const auto workload = tools::recorded_workload(text);
    const detail::Call again = reduce_without_data(ctx(), *workload);
    again.problem->workspace_limit = workload->workspace_limit();
    EXPECT_EQ(exact_text(*again.problem), text);
    if (done % 8 != 0) continue;
    const tools::Trial trial = bench.pool().trial_for(*workload);
    Context& own = bench.rig().context();
    const auto run = [&] { workload->run(own, trial.sets.front()); };
    EXPECT_TRUE(tools::Checker(own, *workload, trial).check(run).ok);
  }
}

TEST_P(GroupedTuning, ARecordThatNoCallMakesIsRefused) {
  GroupedCase call{.sizes = {2, 3}, .n = 16, .k = 64, .takes_from = 4, .puts_into = 3};
  const std::string dense = record_of(call);
  call.packed = {.shape = {2, 16, 64}, .group = 32};
  const std::string packed = record_of(call);
  for (const auto& [text, field, bad] : std::vector<std::array<std::string, 3>>{
           {dense, " x=bf16:4x64:64,1", " x=bf16:256:1"},
           {dense, " w=bf16:2x64x16:1024,16,1", " w=bf16:2048:1"},
           {dense, " w=bf16:2x64x16", " w=bf16:2x63x16"},
           {dense, " out=bf16:3x16:16,1", " out=bf16:48:1"},
           {dense, " ends=i32:2:1", " ends=f32:2:1"},
           {dense, " ends=i32:2:1", " ends=i32:9223372036854775807:1"},
           {dense, " take=i32:5:1", " take=i32:5x2:2,1"},
           {dense, " put=i32:5:1", " put=i32:6:1"},
           {packed, " group=32", " group=0"},
           {packed, " n=16", " n=17"},
           {packed, " ends=i32:2:1", " ends=i32:9223372036854775807:0"},
           {packed, " put=", " gate=u8:2x128:128,1:16 put="}}) {
    ASSERT_THAT(text, testing::HasSubstr(field));
    EXPECT_THROW(tools::recorded_workload(replaced(text, field, bad))->check_call(),
                 InvalidArgument)
        << bad;
  }
}

TEST_P(GroupedTuning, ListsAreMeasuredAgainstTheVendorAndBadRowsRefused) {
  const std::string header = "groups,rows,n,k,weights,bits,gate,take,put,epilogue,dtype\n";
  const tools::WorkloadList list =
      read(header + "5,40,24,32,kn,,,,,,f32\n9,6,32,128,,4,apart,3,2,bias+residual+silu,bf16\n");
  ASSERT_EQ(list.entries().size(), 2);
  EXPECT_EQ(to_text(*list.entries()[0].workload), "grouped_matmul f32 5 of 40x24x32 kn");
  tools::Bench bench{GetParam()};
  const tools::Measurement dense = bench.measure(*list.entries()[0].workload);
  EXPECT_TRUE(dense.verdict.ok) << dense.failure;
  EXPECT_THAT(dense.baseline, testing::EndsWith("for each group"));
  const tools::Measurement packed = bench.measure(*list.entries()[1].workload);
  EXPECT_TRUE(packed.verdict.ok) << packed.failure;
  EXPECT_THAT([&] { read(header + "0,4,8,8,,,,,,,\n"); }, refuses("list:2", "groups"));
  EXPECT_THAT([&] { read(header + "2,4,8,8,,5,,,,,\n"); }, refuses("list:2", "bits"));
  EXPECT_THAT([&] { read(header + "2,4,8,8,,,,0,,,\n"); }, refuses("list:2", "take"));
}

GEMMET_ON_CPU_AND_CUDA(GroupedTuning);

}  // namespace
}  // namespace gemmet::test
