// What drawn cases are too small to reach in the Hopper attention kernel: thread blocks that take
// many jobs, so that its pipelines wrap around, and its tiles go round the warpgroups and warps.

#include <array>
#include <cmath>

#include "support/attention_fixture.hpp"

namespace gemmet::test {
namespace {

class CudaAttentionJobs : public AttentionTest {};

TEST_P(CudaAttentionJobs, OfFewRowsAndKeys) {
  for (const auto& [head_size, queries] :
       {std::pair{8, 21}, {8, 197}, {72, 69}, {104, 21}, {136, 9}}) {
    conform({.sequences = 90,
             .key_heads = 5,
             .queries = queries,
             .keys = 77,
             .head_size = head_size,
             .value_size = 8,
             .has_logsumexp = true,
             .shares_keys = true});
  }
}

TEST_P(CudaAttentionJobs, WithAPackedMaskOfEveryBroadcast) {
  using Mask = AttentionCase::Mask;
  for (unsigned broadcasts = 0; broadcasts < 16; ++broadcasts) {
    conform({.dtype = broadcasts % 3 == 0 ? DType::f16 : DType::bf16,
             .sequences = 18,
             .key_heads = 2,
             .group = 2,
             .queries = broadcasts % 2 == 0 ? 49 : 197,
             .keys = 270 + broadcasts,
             .head_size = 8,
             .value_size = std::array{8, 72, 104, 136, 64}.at(broadcasts % 5),
             .options = {.causal = broadcasts % 7 == 1 ? Causal::bottom_right : Causal::none},
             .mask = std::array{Mask::boolean, Mask::added, Mask::least}.at(broadcasts / 2 % 3),
             .mask_broadcasts = broadcasts,
             .has_sinks = broadcasts % 4 == 1,
             .has_logsumexp = true});
  }
}

TEST_P(CudaAttentionJobs, WhoseLastRoundIsCut) {
  for (const std::int64_t sequences : {67, 75, 90, 140}) {
    for (const std::int64_t value_size : {8, 104}) {
      conform({.sequences = sequences,
               .queries = 300,
               .keys = 290,
               .head_size = 8,
               .value_size = value_size,
               .shares_keys = true});
    }
  }
}

TEST_P(CudaAttentionJobs, WhoseTilesKeepDifferentBlocksOfKeys) {
  for (const std::int64_t value_size : {8, 72, 104, 136}) {
    conform({.dtype = DType::f16,
             .sequences = 20,
             .key_heads = 2,
             .queries = 709,
             .keys = 600,
             .head_size = 8,
             .value_size = value_size,
             .options = {.window = SlidingWindow{.before = 130, .after = 9}, .softcap = 5},
             .has_sinks = true,
             .shares_keys = true});
  }
}

TEST_P(CudaAttentionJobs, OfPackedSequencesInPagesThatEndInNan) {
  for (const auto& [head_size, page_size] : {std::pair{8, 8}, {72, 48}, {136, 16}, {104, 256}}) {
    AttentionCase call{.sequences = 24,
                       .group = 3,
                       .keys = 400,
                       .head_size = head_size,
                       .value_size = 8,
                       .options = {.causal = Causal::bottom_right},
                       .query_starts = {0},
                       .page_size = page_size,
                       .unused = NAN};
    for (std::int64_t sequence = 0; sequence < call.sequences; ++sequence) {
      call.query_starts.push_back(call.query_starts.back() + (sequence * 53 % 170));
      call.lengths.push_back(sequence * 97 % 401);
    }
    call.queries = call.query_starts.back() + 70;
    conform(call);
  }
}

// Large allocations have mappings of their own, and the tests' arrays begin after a guard zone.
TEST_P(CudaAttentionJobs, OverPagesThatBeginTheirMapping) {
  std::vector<Tensor> pools;
  pools.reserve(5);
  for (int i = 0; i < 5; ++i) pools.push_back(ctx().empty(DType::bf16, {256, 1, 64, 128}));
  Tensor keys = std::move(pools[1]);
  Tensor values = std::move(pools[3]);
  pools.clear();
  Tensor q = ctx().empty(DType::bf16, {1, 4, 200, 128});
  Tensor out = ctx().empty(DType::bf16, q.shape());
  fill(ctx(), 0, q);
  const std::vector<std::int32_t> pages{0, 255, 7};
  const Tensor table = ctx().upload({pages, {1, 3}});
  for (const std::int32_t length : {5, 64, 70, 189}) {
    fill(ctx(), 0, keys);
    fill(ctx(), length, values);
    const std::vector one{length};
    const Tensor lengths = ctx().upload({one, {1}});
    attention(ctx(), q, keys, values, out, {.lengths = lengths, .page_table = table});
    EXPECT_EQ(ctx().item(out.reshape({-1}).select(0, -1)), length);
  }
}

GEMMET_ON_DEVICES(CudaAttentionJobs, Device::cuda());

}  // namespace
}  // namespace gemmet::test
