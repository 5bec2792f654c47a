// The paths of the chunked attention kernel and of cuDNN's that drawn cases seldom reach.

#include <cmath>

#include "support/attention_case.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class CudaGeneralAttention : public CudaTest {
 protected:
  using Spoilt = AttentionCase::Spoilt;

  /// Returns whether the candidate offered a plan.
  bool verify_candidate(const AttentionCase& call, std::string_view candidate) {
    AttentionArrays arrays{ctx(), call};
    SCOPED_TRACE(arrays.text());
    for (const Way& way : ways_to_run(ctx(), arrays.checked(), candidate == "cudnn")) {
      if (way.candidate != candidate) continue;
      verify(arrays.outputs(3e7), way.plan->name(), [&] { way.run(nullptr); });
      return true;
    }
    return false;
  }
};

TEST_F(CudaGeneralAttention, WideHeadsTakeSeveralBlocksAndSplits) {
  using Data = AttentionCase::Data;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    for (const Data data : {Data::fractions, Data::equal_scores}) {
      EXPECT_TRUE(verify_candidate({.dtype = dtype,
                                    .sequences = 2,
                                    .group = 20,
                                    .keys = 1024,
                                    .head_size = dtype == DType::f32 ? 200 : 576,
                                    .value_size = 512,
                                    .lengths = {1024, 128},
                                    .page_size = 16,
                                    .has_logsumexp = true,
                                    .data = data,
                                    .unused = NAN},
                                   "chunked"));
    }
  }
}

TEST_F(CudaGeneralAttention, TilesThatAreNotFiniteAreDoneAgain) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const Spoilt spoilt : {Spoilt::k, Spoilt::v}) {
      for (const std::int64_t keys : {100, 300}) {
        EXPECT_TRUE(verify_candidate({.dtype = dtype,
                                      .queries = keys,
                                      .keys = keys,
                                      .head_size = 40,
                                      .value_size = 264,
                                      .options = {.causal = Causal::top_left},
                                      .spoilt = spoilt,
                                      .spoilt_value = keys == 100 ? INFINITY : NAN},
                                     "chunked"));
      }
    }
  }
}

TEST_F(CudaGeneralAttention, CudnnSpreadsNoMaskedNan) {
  AttentionCase call{.key_heads = 2,
                     .group = 2,
                     .queries = 150,
                     .keys = 200,
                     .options = {.causal = Causal::top_left},
                     .unused = NAN};
  if (!verify_candidate(call, "cudnn")) GTEST_SKIP() << "cuDNN's attention is not built or loaded";
  call.unused.reset();
  call.options.causal = Causal::bottom_right;
  for (const auto& [spoilt, value] :
       {std::pair{Spoilt::k, NAN}, {Spoilt::k, INFINITY}, {Spoilt::v, NAN}}) {
    call.spoilt = spoilt;
    call.spoilt_value = value;
    EXPECT_TRUE(verify_candidate(call, "cudnn"));
  }
  call.options.scale = -0.5;
  EXPECT_TRUE(verify_candidate(call, "cudnn"));
}

}  // namespace
}  // namespace gemmet::test
