// The CPU's attention, at sizes that cross its blocks, tiles and splits. With more threads it is
// cut otherwise, so these also run with 7 and 32.

#include <cmath>

#include "support/attention_fixture.hpp"

namespace gemmet::test {
namespace {

class AttentionTiles : public AttentionTest {
 protected:
  using Data = AttentionCase::Data;
  using Mask = AttentionCase::Mask;
  static constexpr std::array dtypes{DType::f32, DType::bf16, DType::f16, DType::f64};
};

TEST_P(AttentionTiles, SeveralBlocksOfKeysUnderAWindow) {
  for (const DType dtype : dtypes) {
    conform({.dtype = dtype,
             .group = 3,
             .queries = 190,
             .keys = 620,
             .head_size = 16,
             .options = {.window = SlidingWindow{301, 7}},
             .page_size = dtype == DType::bf16 || dtype == DType::f64 ? 5 : 0,
             .has_logsumexp = true,
             .data = dtype == DType::f16 ? Data::equal_scores : Data::fractions,
             .unused = NAN});
  }
}

TEST_P(AttentionTiles, KeysSplitAmongThreads) {
  for (const DType dtype : dtypes) {
    // The decoding kernel's passes of 3 and 4 queries, and one tile of the other kernel.
    for (const std::int64_t group : {7, 21}) {
      conform({.dtype = dtype,
               .sequences = 3,
               .group = group,
               .keys = 1500,
               .head_size = 48,
               .lengths = {1497, 0, 33},
               .page_size = 16,
               .has_sinks = true,
               .has_logsumexp = true,
               .data = group == 7 ? Data::fractions : Data::equal_scores,
               .unused = NAN});
    }
  }
}

TEST_P(AttentionTiles, APromptAmongDecodingSequences) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    conform({.dtype = dtype,
             .sequences = 5,
             .key_heads = 2,
             .group = 2,
             .queries = 150,
             .keys = 400,
             .head_size = 32,
             .options = {.causal = Causal::bottom_right},
             .lengths = {399, 7, 270, 1, 400},
             .query_starts = {2, 3, 3, 143, 144, 147},
             .page_size = 16,
             .has_logsumexp = true,
             .q = tokens_first(),
             .unused = NAN});
  }
}

/// The kernels trim and skip blocks by the mask, and add no biases where all are 0.
TEST_P(AttentionTiles, AMaskThatKeepsARunOfKeys) {
  constexpr std::int64_t keys = 700;
  for (const std::int64_t queries : {2, 70}) {
    for (const bool is_broadcast : {true, false}) {
      AttentionArrays arrays{ctx(),
                             {.group = 2,
                              .queries = queries,
                              .keys = keys,
                              .head_size = 16,
                              .mask = Mask::boolean,
                              .mask_broadcasts = is_broadcast ? 7U : 3U}};
      const View mask = arrays.mask->initial();
      for (std::int64_t query = 0; query < mask.shape()[2]; ++query) {
        for (std::int64_t key = 0; key < keys; ++key) {
          write(mask, {0, 0, query, key}, key >= 299 + query && key < 555 + query ? 1 : 0);
        }
      }
      arrays.mask->reset();
      verify_candidates(ctx(), arrays.checked(), arrays.outputs(reference_work()), false);
    }
  }
}

/// AMX and AVX-512's bf16 instructions would flush them.
TEST_P(AttentionTiles, SubnormalInputsCount) {
  for (const bool is_in_values : {true, false}) {
    AttentionCase call{.queries = 40, .keys = 300, .head_size = 32};
    if (is_in_values) call.data = Data::equal_scores;
    AttentionArrays arrays{ctx(), call};
    const auto scale = [](Array& array, double factor) {
      array.edit([factor](std::complex<double> value) { return std::abs(value) * factor; });
      array.reset();
    };
    if (is_in_values) {
      arrays.v.edit([](std::complex<double> /*value*/) { return 0x1p-128; });
      arrays.v.reset();
    } else {
      scale(arrays.q, 0x1p126);
      scale(arrays.k, 0x1p-128);
    }
    verify_candidates(ctx(), arrays.checked(), arrays.outputs(reference_work()), false);
  }
}

TEST_P(AttentionTiles, FitAnyWorkspaceLimit) {
  for (const std::size_t limit : {0, 20'000, 150'000}) {
    ctx().set_workspace_limit(limit);
    for (const std::int64_t queries : {1, 150}) {
      conform({.group = 2, .queries = queries, .keys = 400, .head_size = 16});
      EXPECT_LE(ctx().workspace_size(), limit);
    }
  }
}

GEMMET_ON_DEVICES(AttentionTiles, Device::cpu());

}  // namespace
}  // namespace gemmet::test
