// What drawn cases are too small to reach in the Hopper attention kernel: thread blocks that take
// many jobs, so that its pipelines wrap around, and its tiles go round the warpgroups and warps.

#include <cmath>

#include "support/attention_fixture.hpp"

namespace gemmet::test {
namespace {

class CudaAttentionJobs : public AttentionTest {};

TEST_P(CudaAttentionJobs, OfFewRowsAndKeys) {
  for (const std::int64_t head_size : {40, 128, 200}) {
    for (const std::int64_t queries : {37, 69, 197}) {
      conform({.sequences = 30'000 / (head_size + queries) / 2,
               .key_heads = 5,
               .queries = queries,
               .keys = 77,
               .head_size = head_size,
               .has_logsumexp = true});
    }
  }
}

TEST_P(CudaAttentionJobs, WhoseTilesKeepDifferentBlocksOfKeys) {
  for (const std::int64_t head_size : {64, 96, 256}) {
    conform({.dtype = DType::f16,
             .sequences = 5,
             .key_heads = 7,
             .queries = 709,
             .keys = 600,
             .head_size = head_size,
             .options = {.window = SlidingWindow{.before = 130, .after = 9}},
             .has_sinks = true});
  }
}

TEST_P(CudaAttentionJobs, OfPackedSequencesInPagesThatEndInNan) {
  for (const auto& [head_size, page_size] : {std::pair{64, 8}, {128, 48}, {256, 16}, {128, 256}}) {
    AttentionCase call{.sequences = 24,
                       .key_heads = 2,
                       .group = 3,
                       .keys = 400,
                       .head_size = head_size,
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

GEMMET_ON_DEVICES(CudaAttentionJobs, Device::cuda());

}  // namespace
}  // namespace gemmet::test
