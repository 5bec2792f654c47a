// Attention's backward pass under the tuner.

#include "support/attention_backward_case.hpp"

namespace gemmet::test {
namespace {

class AttentionBackwardTuning : public AttentionBackwardTest {
 protected:
  /// Also verifies the plan.
  Explanation tuned(const AttentionCase& forward) {
    Context tuning{GetParam(), {.tuning = {.enabled = true, .budget = std::chrono::seconds{5}}}};
    AttentionBackwardArrays arrays{tuning, {forward}};
    SCOPED_TRACE(arrays.text());
    Explanation explanation;
    verify(arrays.outputs(), "the tuned plan",
           [&] { explanation = explain(tuning, [&] { arrays.run(); }).at(0); });
    return explanation;
  }
};

TEST_P(AttentionBackwardTuning, FindsNoPlanAtFault) {
  const std::int64_t keys = GetParam() == Device::cpu() ? 21 : 300;
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Explanation measured =
        tuned({.dtype = dtype,
               .key_heads = 2,
               .group = 2,
               .queries = keys - 8,
               .keys = keys,
               .options = {.causal = dtype == DType::f16 ? Causal::bottom_right : Causal::none,
                           .deterministic = dtype == DType::f16}});
    EXPECT_EQ(measured.source, PlanSource::measured);
    for (const Explanation::Candidate& candidate : measured.candidates) {
      EXPECT_FALSE(candidate.is_faulty) << candidate.name << ": " << candidate.refusal;
    }
  }
}

TEST_P(AttentionBackwardTuning, LeavesOtherCallsToTheRules) {
  EXPECT_NE(tuned({.queries = 5, .keys = 9, .lengths = {7}}).source, PlanSource::measured);
  EXPECT_NE(tuned({.queries = 5, .keys = 9, .options = {.tune = false}}).source,
            PlanSource::measured);
}

GEMMET_ON_CPU_AND_CUDA(AttentionBackwardTuning);

}  // namespace
}  // namespace gemmet::test
