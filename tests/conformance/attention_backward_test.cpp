// Drawn calls of attention_backward, on every candidate and variant.

#include "support/attention_backward_case.hpp"

namespace gemmet::test {
namespace {

class AttentionBackward : public AttentionBackwardTest {
 protected:
  using Data = AttentionCase::Data;
  using Mask = AttentionCase::Mask;

  bool is_gpu() const { return GetParam() != Device::cpu(); }
  unsigned count(unsigned divisor) const {
    return 1 + (draw_count() / divisor / (is_gpu() ? 1 : 2));
  }
  AttentionBackwardCase backward(AttentionDraw& draw, const AttentionCase& forward,
                                 int rarity = 4) const {
    return draw_backward(draw, forward, is_gpu() ? 1.5e7 : 5e5, rarity);
  }
};

TEST_P(AttentionBackward, AnyOptionsSizesAndStrides) {
  AttentionDraw draw{121, GetParam()};
  for (unsigned done = 0; done < count(4); ++done) conform(backward(draw, draw.general()));
}

TEST_P(AttentionBackward, PromptsInTheLayoutsOfModels) {
  AttentionDraw draw{122, GetParam()};
  for (unsigned done = 0; done < count(is_gpu() ? 5 : 16); ++done) {
    AttentionBackwardCase call = backward(draw, draw.prompt(), 12);
    call.forward.may_compile = done % 16 == 0;
    conform(call);
  }
}

TEST_P(AttentionBackward, MasksAndSinksOfEveryBroadcast) {
  AttentionDraw draw{123, GetParam()};
  for (unsigned broadcasts = 0; broadcasts < 16; ++broadcasts) {
    AttentionBackwardCase call = backward(draw, draw.general());
    call.forward.mask = draw.among({Mask::bias, Mask::added, Mask::least});
    call.forward.mask_broadcasts = broadcasts;
    call.forward.has_sinks = broadcasts % 3 == 0;
    call.has_dmask = call.has_dsinks = true;
    conform(call);
  }
}

TEST_P(AttentionBackward, IntegersAndTiedScores) {
  AttentionDraw draw{124, GetParam()};
  for (unsigned done = 0; done < count(16); ++done) {
    AttentionBackwardCase call = backward(draw, draw.any(), 12);
    call.forward.data = done % 2 == 0 ? Data::equal_scores : Data::tied_scores;
    // With tied scores, a larger scale would take an f16 gradient out of range.
    call.forward.options.scale = 1.0 / 64;
    call.forward.may_compile = done % 8 == 0;
    conform(call);
  }
}

TEST_P(AttentionBackward, NanReachesOnlyWhatDependsOnIt) {
  using Spoilt = AttentionCase::Spoilt;
  AttentionDraw draw{125, GetParam()};
  for (unsigned done = 0; done < count(10); ++done) {
    AttentionBackwardCase call = backward(draw, draw.any(), 12);
    AttentionCase& forward = call.forward;
    forward.spoilt = draw.among({Spoilt::none, Spoilt::q, Spoilt::k, Spoilt::v});
    forward.spoilt_value = NAN;
    call.spoils_dout = forward.spoilt == Spoilt::none;
    if (forward.options.causal == Causal::none && forward.mask == Mask::none && !draw.one_in(3)) {
      forward.options.causal = Causal::bottom_right;
    }
    forward.may_compile = done % 12 == 0;
    conform(call);
  }
}

TEST_P(AttentionBackward, ManyTilesOfQueriesAndKeys) {
  const std::int64_t size = is_gpu() ? 64 : 3;
  const AttentionOptions causal{.causal = Causal::bottom_right};
  const AttentionOptions banded{.window = SlidingWindow{is_gpu() ? 200 : 9, 5}};
  conform({{.group = 2, .queries = 70, .keys = 800, .head_size = size, .options = causal}});
  conform(
      {{.dtype = DType::f16, .queries = 600, .keys = 830, .head_size = size, .options = banded}});
  if (!is_gpu()) return;
  conform({{.sequences = 15, .key_heads = 5, .group = 2, .queries = 70, .keys = 140}});
  for (const bool deterministic : {true, false}) {
    conform({{.group = 2,
              .queries = 700,
              .keys = 700,
              .head_size = 128,
              .options = {.causal = Causal::top_left, .deterministic = deterministic},
              .q = tokens_first(),
              .may_compile = true}});
  }
}

TEST_P(AttentionBackward, WideHeads) {
  for (const DType dtype : real_dtypes) {
    conform({{.dtype = dtype,
              .group = 2,
              .queries = 3,
              .keys = 9,
              .head_size = 576,
              .value_size = 512}});
    conform({{.dtype = dtype, .queries = 5, .keys = 7, .head_size = 2, .value_size = 1031}});
  }
}

TEST_P(AttentionBackward, EachPlanRepeatsItsBitsInAGraph) {
  AttentionDraw draw{126, GetParam()};
  for (unsigned done = 0; done < count(40) && can_go_on(); ++done) {
    AttentionBackwardCase call = backward(draw, draw.prompt(), 1000);
    call.forward.options.deterministic = true;
    call.has_dq = call.has_dk = call.has_dv = true;
    AttentionBackwardArrays arrays{ctx(), call};
    SCOPED_TRACE(arrays.text());
    const auto bits = [&] {
      std::string all;
      for (Array* const gradient : {arrays.dq.get(), arrays.dk.get(), arrays.dv.get()}) {
        const View view = gradient->fetch();
        all.append(static_cast<const char*>(view.data()), view.layout().span_bytes());
        gradient->reset();
      }
      return all;
    };
    bits();
    for (const Way& way : ways_for(watched(ctx(), [&] { arrays.run(); }))) {
      way.run(nullptr);
      const std::string first = bits();
      Graph graph{ctx(), [&] { way.run(nullptr); }};
      for (int replay = 0; replay < 2; ++replay) graph.launch(ctx());
      EXPECT_TRUE(bits() == first) << way.plan->name();
    }
  }
}

TEST_P(AttentionBackward, ASmallWorkspaceRefusesNothing) {
  AttentionDraw draw{127, GetParam()};
  for (unsigned done = 0; done < count(20); ++done) {
    ctx().set_workspace_limit(draw.among<std::size_t>({0, 20'000, 200'000}));
    conform(backward(draw, draw.any()));
  }
  // dmask is summed a slab at a time.
  ctx().set_workspace_limit(150'000);
  for (const unsigned broadcasts : {0U, 1U, 2U, 3U}) {
    conform({.forward = {.sequences = 3,
                         .key_heads = 3,
                         .group = 2,
                         .queries = 40,
                         .keys = 50,
                         .head_size = 8,
                         .lengths = {50, 9, 31},
                         .mask = Mask::bias,
                         .mask_broadcasts = broadcasts},
             .has_dmask = true,
             .accumulate = broadcasts % 2 == 0});
  }
}

GEMMET_ON_CPU_AND_CUDA(AttentionBackward);

}  // namespace
}  // namespace gemmet::test
