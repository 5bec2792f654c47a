// Packed products in lists and in records.

#include <sstream>

#include "bench/measure.hpp"
#include "families/recorded_call.hpp"
#include "lists/list_reader.hpp"
#include "plan/problem_text.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/packed.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

class PackedTuning : public DeviceTest {
 protected:
  /// With a norm, and a gate that has an order of its own.
  detail::Call fused_call() {
    const PackedWeights b = RandomWeights{{{24, 96}, 4, 32, Zeros::floats}}.pack(ctx());
    const PackedWeights gate = RandomWeights{{{24, 96}, 8, 48, Zeros::codes}}.pack(ctx());
    const Tensor a = full(1, {2, 3, 96}, DType::bf16);
    const Tensor scale = full(1, {96});
    Tensor out = full(0, {3, 2, 24});
    return watched(ctx(), [&] {
      matmul(ctx(), a, b, out.permute({1, 0, 2}),
             {.alpha = 0, .norm = InputNorm{scale}, .packed_gate = &gate});
    });
  }
};

TEST_P(PackedTuning, ARecordGivesTheSameProblem) {
  const detail::Call call = fused_call();
  const auto workload = tools::recorded_workload(exact_text(*call.problem));
  const detail::Call again = reduce_without_data(ctx(), *workload);
  again.problem->workspace_limit = workload->workspace_limit();
  EXPECT_EQ(exact_text(*again.problem), exact_text(*call.problem));
  const tools::Measurement measurement = tools::Bench{GetParam()}.measure(*workload);
  EXPECT_TRUE(measurement.verdict.ok) << measurement.failure;
}

TEST_P(PackedTuning, ARecordOfNoPossibleFormatIsRefused) {
  const std::string text = exact_text(*fused_call().problem);
  const std::string huge = "9223372036854775807";
  for (const auto& [field, bad] : std::vector<std::pair<std::string, std::string>>{
           {" bits=4", " bits=3"},
           {" n=24", " n=25"},
           {" depth=96", " depth=128"},
           {" group=32", " group=0"},
           {" group=32", " group=-32"},
           {" group=32", " group=48"},
           {" group=32", " group=4611686018427387904"},
           {" gate_depth=128", " gate_depth=64"},
           {" gate_depth=128", " gate_depth=160"},
           {" gate_depth=128", " gate_depth=" + huge}}) {
    ASSERT_THAT(text, testing::HasSubstr(field));
    EXPECT_THROW(tools::recorded_workload(replaced(text, field, bad)), InvalidArgument) << bad;
  }
}

TEST_P(PackedTuning, ListsAreMeasuredAgainstDenseWeightsAndBadRowsRefused) {
  const auto read = [](const std::string& rows) {
    std::istringstream text{"rows,n,k,bits,group,zeros,g_idx,norm,gate,epilogue,dtype\n" + rows};
    std::ostringstream warnings;
    return tools::read_list(text, "list", {}, warnings);
  };
  const tools::WorkloadList list =
      read("3,40,200,8,0,,,,,bias+relu,bf16\n2,32,256,4,64,codes,yes,rms,apart,silu,f16\n");
  ASSERT_EQ(list.entries().size(), 2);
  EXPECT_EQ(to_text(*list.entries()[1].workload),
            "packed_matmul f16 2x32x256 4 bits /64 codes g_idx norm gate swish");
  tools::Bench bench{GetParam()};
  for (const auto& entry : list.entries()) {
    const tools::Measurement measurement = bench.measure(*entry.workload);
    EXPECT_TRUE(measurement.verdict.ok) << to_text(*entry.workload) << measurement.failure;
    EXPECT_TRUE(measurement.baseline_seconds) << measurement.baseline;
  }
  EXPECT_THAT([&] { read("1,16,256,5,,,,,,,bf16\n"); }, refuses("list:2", "bits"));
  EXPECT_THAT([&] { read("1,16,256,,64,,,,,,bf16\n"); }, refuses("list:2", "bits"));
  EXPECT_THAT([&] { read("1,16,256,4,48,,,,,,bf16\n"); }, refuses("list:2", "group"));
  EXPECT_THAT([&] { read("1,16,0,4,,,,,,,bf16\n"); }, refuses("list:2", "(16, 0)"));
  EXPECT_THAT([&] { read("1,16,256,4,,,,,first_half,,bf16\n"); }, refuses("list:2", "gate"));
}

GEMMET_ON_CPU_AND_CUDA(PackedTuning);

}  // namespace
}  // namespace gemmet::test
