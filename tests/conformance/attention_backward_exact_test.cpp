// Calls of attention_backward whose every step is exact, compared with no tolerance.

#include "support/attention_backward_case.hpp"

namespace gemmet::test {
namespace {

class AttentionBackwardExact : public AttentionBackwardTest {
 protected:
  using Exact = AttentionBackwardCase::Exact;

  bool is_gpu() const { return GetParam() != Device::cpu(); }
  void conform_exactly(AttentionBackwardCase call, Exact exact) {
    call.exact = exact;
    call.forward.data = AttentionCase::Data::equal_scores;
    call.forward.options.scale = call.forward.seed % 2 == 0 ? 0.25 : 1;
    conform(call);
  }
};

TEST_P(AttentionBackwardExact, EveryPairIsAddedOnce) {
  AttentionDraw draw{129, GetParam()};
  for (unsigned done = 0; done < 2 + (draw_count() / (is_gpu() ? 10 : 24)); ++done) {
    const AttentionCase forward = done % 2 == 0 ? draw.prompt() : draw.general();
    AttentionBackwardCase call = draw_backward(draw, forward, is_gpu() ? 1.5e7 : 5e5, 6);
    call.forward.may_compile = done % 8 == 0;
    conform_exactly(call, Exact::unit_weights);
  }
}

TEST_P(AttentionBackwardExact, AcrossTilesAndSplits) {
  // The CPU's tiles have 512 queries, and up to 768 keys.
  const std::int64_t size = is_gpu() ? 64 : 2;
  const AttentionOptions causal{.causal = Causal::bottom_right};
  const AttentionOptions banded{.window = SlidingWindow{is_gpu() ? 200 : 9, 5}};
  const AttentionCase::Indices starts{3, 140, 140, 205, 330};
  for (AttentionCase forward : std::initializer_list<AttentionCase>{
           {.group = 2, .queries = 33, .keys = 800, .options = causal},
           {.dtype = DType::f16, .group = 2, .queries = 530, .keys = 20},
           {.dtype = DType::f32, .queries = 600, .keys = 830, .options = banded},
           {.sequences = 4,
            .group = 2,
            .queries = 333,
            .keys = 333,
            .options = causal,
            .query_starts = starts,
            .key_starts = starts},
           {.dtype = DType::f16,
            .key_heads = 2,
            .queries = 70,
            .keys = 200,
            .mask = AttentionCase::Mask::added}}) {
    forward.head_size = forward.value_size = size;
    conform_exactly({.forward = forward, .has_dmask = true}, Exact::unit_weights);
  }
  if (!is_gpu()) return;
  for (const std::int64_t head_size : {64, 128, 256}) {
    conform_exactly({{.dtype = head_size == 128 ? DType::bf16 : DType::f16,
                      .queries = 512,
                      .keys = 520,
                      .head_size = head_size,
                      .options = {.causal = Causal::top_left, .deterministic = head_size != 128},
                      .may_compile = true}},
                    Exact::unit_weights);
  }
}

TEST_P(AttentionBackwardExact, OneWinnerARowAfterTheForwardCall) {
  for (const DType dtype : real_dtypes) {
    const Causal causal = size_in_bits(dtype) == 16 ? Causal::top_left : Causal::none;
    conform_exactly({.forward = {.dtype = dtype,
                                 .group = 2,
                                 .queries = is_gpu() ? 200 : 35,
                                 .keys = is_gpu() ? 270 : 100,
                                 .head_size = is_gpu() ? 64 : 20,
                                 .options = {.causal = causal}},
                     .has_dlogsumexp = true},
                    Exact::one_winner);
  }
}

GEMMET_ON_CPU_AND_CUDA(AttentionBackwardExact);

}  // namespace
}  // namespace gemmet::test
