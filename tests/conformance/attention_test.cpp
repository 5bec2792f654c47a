// Drawn calls of attention, on every candidate and variant.

#include <cstring>

#include "support/attention_draw.hpp"
#include "support/attention_fixture.hpp"

namespace gemmet::test {
namespace {

class Attention : public AttentionTest {
 protected:
  using Data = AttentionCase::Data;
  using Mask = AttentionCase::Mask;

  bool is_gpu() const { return GetParam() != Device::cpu(); }
  /// A case costs what several of another operation's do.
  unsigned count(unsigned divisor) const {
    return 1 + (draw_count() / divisor / (is_gpu() ? 1 : 2));
  }
};

TEST_P(Attention, AnyOptionsSizesAndStrides) {
  AttentionDraw draw{101, GetParam()};
  for (unsigned done = 0; done < count(3); ++done) conform(draw.general());
}

TEST_P(Attention, PromptsInTheLayoutsOfModels) {
  AttentionDraw draw{102, GetParam()};
  for (unsigned done = 0; done < count(5); ++done) {
    AttentionCase call = draw.prompt();
    call.may_compile = done % 10 == 0;
    conform(call);
  }
}

TEST_P(Attention, DecodingSteps) {
  AttentionDraw draw{103, GetParam()};
  for (unsigned done = 0; done < count(6); ++done) conform(draw.decoding());
}

TEST_P(Attention, ExactInputs) {
  AttentionDraw draw{104, GetParam()};
  for (unsigned done = 0; done < count(6); ++done) {
    AttentionCase call = draw.any();
    call.data = done % 2 == 0 ? Data::equal_scores : Data::tied_scores;
    if (call.data == Data::tied_scores) {
      call.options.scale = draw.one_in(6) ? -1 : 1;
      call.options.softcap.reset();
    }
    call.may_compile = done % 15 == 0;
    conform(call);
  }
  // A mean of 2048 integers is compared with no tolerance.
  for (const DType dtype : real_dtypes) {
    for (const std::int64_t queries : {1, 33}) {
      conform({.dtype = dtype, .queries = queries, .keys = 2048, .data = Data::equal_scores});
    }
  }
}

TEST_P(Attention, NanAndInfinityReachOnlyWhatDependsOnThem) {
  using Spoilt = AttentionCase::Spoilt;
  AttentionDraw draw{105, GetParam()};
  for (unsigned done = 0; done < count(8); ++done) {
    AttentionCase call = draw.any();
    call.spoilt = draw.among({Spoilt::q, Spoilt::k, Spoilt::k, Spoilt::v, Spoilt::v, Spoilt::v});
    call.spoilt_value = draw.among<double>({NAN, NAN, INFINITY, -INFINITY});
    // A weight that underflows makes NaN of an infinite value, and an infinite score may give a
    // log-sum-exp of either kind.
    if (std::isinf(call.spoilt_value)) call.options.scale.reset();
    if (std::isinf(call.spoilt_value) && call.spoilt != Spoilt::v) call.has_logsumexp = false;
    if (call.options.causal == Causal::none && call.mask == Mask::none && draw.one_in(2)) {
      call.options.causal = Causal::bottom_right;
    }
    call.may_compile = done % 12 == 0;
    conform(call);
  }
}

TEST_P(Attention, HugeScoresAndMasksOfTheLeastNumber) {
  AttentionDraw draw{106, GetParam()};
  for (unsigned done = 0; done < count(12); ++done) {
    AttentionCase call = draw.any();
    if (done % 2 == 0) {
      call.mask = Mask::least;
    } else {
      call.options.scale = draw.among({30.0, -30.0, 1e4, 1e12, 1e30, -1e30});
    }
    conform(call);
  }
}

TEST_P(Attention, ValuesWhoseSumOverflowsHaveAFiniteMean) {
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
    for (const std::int64_t queries : {2, 40}) {
      for (const std::int64_t keys : {70, queries == 2 ? 2500 : 600}) {
        AttentionCase call{.dtype = dtype, .group = 2, .queries = queries, .keys = keys};
        call.options.causal = Causal::bottom_right;
        call.has_huge_values = true;
        call.may_compile = keys == 70;
        conform(call);
        call.sequences = 2;
        call.query_starts = {0, 1, queries};
        call.has_sinks = true;
        conform(call);
      }
    }
  }
}

TEST_P(Attention, ScoresPastTheAccumulatorsRange) {
  AttentionDraw draw{110, GetParam()};
  for (unsigned done = 0; done < count(12); ++done) {
    AttentionCase call = draw.any();
    call.data = Data::fractions;
    // Dot products of this size are at the end of the range.
    const double root = call.dtype == DType::f64 ? 0x1p511 : 0x1p63;
    if (call.dtype == DType::f16) {
      call.magnitude = 1000;
      call.options.scale = draw.among({1e33, -3e38});
      call.options.softcap.reset();
    } else if (done % 3 == 0) {
      // The scale brings them back to a few units.
      call.magnitude = root * draw.among({0.25, 1.0});
      call.options.scale = draw.among({1, -1}) / root / root;
      if (call.options.softcap) call.options.softcap = 1;
    } else if (done % 3 == 1) {
      call.magnitude = root * draw.among({0.5, 0x1p40});
    } else {
      call.spoilt = draw.among({AttentionCase::Spoilt::q, AttentionCase::Spoilt::k});
      call.spoilt_value = draw.among({3, -3}) * root * root;
    }
    call.may_compile = done % 8 == 0;
    conform(call);
  }
}

TEST_P(Attention, HeadsOfEverySize) {
  for (std::int64_t size = 1; size <= 264; size += size < 8 ? 1 : 4 + (size % 8 == 0 ? 1 : -1)) {
    const auto turn = static_cast<std::size_t>(size / 8);
    conform({.dtype = size % 8 == 0 ? real_dtypes[turn % 2] : real_dtypes[turn % 4],
             .group = 2,
             .queries = turn % 3 == 0 ? 1 : 19,
             .keys = 70,
             .head_size = size,
             .options = {.causal = Causal::bottom_right}});
  }
  for (const DType dtype : real_dtypes) {
    conform({.dtype = dtype, .group = 16, .keys = 90, .head_size = 576, .value_size = 512});
    conform({.dtype = dtype, .queries = 9, .keys = 40, .head_size = 1031, .value_size = 3});
    conform({.dtype = dtype, .queries = 9, .keys = 40, .head_size = 2, .value_size = 1031});
  }
}

TEST_P(Attention, MoreTilesThanMultiprocessorsAndLongSequences) {
  if (!is_gpu()) GTEST_SKIP() << "the drawn cases fill the CPU's threads";
  const AttentionOptions causal{.causal = Causal::bottom_right};
  conform({.sequences = 15, .key_heads = 5, .group = 2, .queries = 140, .keys = 140});
  conform({.dtype = DType::f16,
           .sequences = 2,
           .key_heads = 2,
           .group = 8,
           .queries = 600,
           .keys = 600,
           .head_size = 128,
           .options = causal,
           .has_logsumexp = true,
           .q = tokens_first(),
           .may_compile = true});
  conform({.group = 2, .queries = 2500, .keys = 2500, .options = causal, .may_compile = true});
  conform({.dtype = DType::f16, .group = 4, .keys = 20'011, .data = Data::equal_scores});
  conform({.group = 4, .keys = 9000, .head_size = 128, .lengths = {8977}, .page_size = 16});
  AttentionCase many{.sequences = 150, .key_heads = 2, .group = 4, .keys = 70, .page_size = 16};
  for (std::int64_t sequence = 0; sequence < many.sequences; ++sequence) {
    many.lengths.push_back(sequence % 71);
  }
  conform(many);
}

TEST_P(Attention, AGraphReplaysWithNewLengthsPagesAndStarts) {
  AttentionDraw draw{107, GetParam()};
  for (unsigned done = 0; done < count(40) && can_go_on(); ++done) {
    AttentionCase call = done % 2 == 0 ? draw.decoding() : draw.prompt();
    call.unused.reset();
    call.lengths.resize(static_cast<std::size_t>(call.sequences), 1);
    AttentionArrays arrays{ctx(), call};
    const std::vector<Way> ways = ways_for(arrays.checked());
    std::vector<Graph> graphs;
    graphs.reserve(ways.size());
    for (const Way& way : ways) graphs.emplace_back(ctx(), [&way] { way.run(nullptr); });
    for (int replay = 0; replay < 2; ++replay) {
      draw.redraw_indices(call);
      arrays.change_to(call);
      SCOPED_TRACE(arrays.text());
      const std::vector<Output> outputs = arrays.outputs(reference_work());
      for (std::size_t at = 0; at < ways.size(); ++at) {
        verify_way(ways[at], outputs, [&] { graphs[at].launch(ctx()); });
      }
    }
  }
}

TEST_P(Attention, EachPlanRepeatsItsBits) {
  AttentionDraw draw{108, GetParam()};
  for (unsigned done = 0; done < count(40) && can_go_on(); ++done) {
    AttentionCase call = done % 2 == 0 ? draw.decoding() : draw.prompt();
    call.out = {};
    AttentionArrays arrays{ctx(), call};
    SCOPED_TRACE(arrays.text());
    for (const Way& way : ways_for(arrays.checked())) {
      const auto bits_after = [&](int runs) {
        for (int run = 0; run < runs; ++run) way.run(nullptr);
        const View out = arrays.out.fetch();
        return std::string{static_cast<const char*>(out.data()), out.layout().span_bytes()};
      };
      EXPECT_TRUE(bits_after(1) == bits_after(3)) << way.plan->name();
    }
  }
}

TEST_P(Attention, NeedsNoWorkspace) {
  ctx().set_workspace_limit(0);
  AttentionDraw draw{109, GetParam()};
  for (unsigned done = 0; done < count(40); ++done) conform(draw.any());
  EXPECT_EQ(ctx().workspace_size(), 0);
}

GEMMET_ON_CPU_AND_CUDA(Attention);

}  // namespace
}  // namespace gemmet::test
