// What drawn cases are too small to reach in attention's backward kernels: thread blocks that take
// many jobs, so that their pipelines wrap around, and long chains of jobs that add to one dq.

#include <array>
#include <cmath>

#include "support/attention_backward_case.hpp"

namespace gemmet::test {
namespace {

class CudaAttentionBackwardJobs : public AttentionBackwardTest {};

TEST_P(CudaAttentionBackwardJobs, OfFewRows) {
  for (const auto& [head_size, keys] : {std::pair{8, 7}, {8, 131}, {72, 5}, {72, 130}, {136, 9}}) {
    conform({{.sequences = 60,
              .key_heads = 5,
              .queries = keys < 128 ? 67 : 6,
              .keys = keys,
              .head_size = head_size,
              .value_size = 8,
              .options = {.deterministic = false}}});
  }
}

TEST_P(CudaAttentionBackwardJobs, ThatTakeTurnsAtDq) {
  for (const std::int64_t value_size : {8, 72}) {
    for (const AttentionOptions& options :
         {AttentionOptions{}, AttentionOptions{.causal = Causal::bottom_right},
          AttentionOptions{.window = SlidingWindow{.before = 257, .after = 64}}}) {
      conform({{.group = 2,
                .queries = options.window ? 900 : 200,
                .keys = 1100,
                .head_size = 8,
                .value_size = value_size,
                .options = options}});
    }
  }
}

TEST_P(CudaAttentionBackwardJobs, WithAPackedMaskOfEveryBroadcast) {
  using Mask = AttentionCase::Mask;
  for (unsigned broadcasts = 0; broadcasts < 16; ++broadcasts) {
    conform(
        {.forward = {.dtype = broadcasts % 5 == 0 ? DType::f16 : DType::bf16,
                     .sequences = 3,
                     .key_heads = 2,
                     .group = 2,
                     .queries = 140,
                     .keys = std::array{77, 136, 264}.at(broadcasts % 3),
                     .head_size = 8,
                     .value_size = std::array{8, 72, 104}.at(broadcasts / 3 % 3),
                     .options = {.causal = broadcasts % 7 == 1 ? Causal::top_left : Causal::none},
                     .mask =
                         std::array{Mask::boolean, Mask::added, Mask::least}.at(broadcasts / 2 % 3),
                     .mask_broadcasts = broadcasts},
         .has_dmask = true,
         .has_wide_gradients = broadcasts % 4 == 3});
  }
}

TEST_P(CudaAttentionBackwardJobs, OfPackedSequencesBetweenNans) {
  for (const std::int64_t head_size : {8, 72, 136}) {
    AttentionCase call{.dtype = DType::f16,
                       .sequences = 14,
                       .key_heads = 2,
                       .group = 2,
                       .head_size = head_size,
                       .value_size = 8,
                       .options = {.causal = Causal::bottom_right, .deterministic = false},
                       .query_starts = {70},
                       .key_starts = {131}};
    for (std::int64_t sequence = 0; sequence < call.sequences; ++sequence) {
      call.query_starts.push_back(call.query_starts.back() + (sequence * 53 % 140));
      call.key_starts.push_back(call.key_starts.back() + ((sequence + 1) * 97 % 291));
      call.lengths.push_back(300 - (sequence * 71 % 250));
    }
    call.queries = call.query_starts.back() + 70;
    call.keys = call.key_starts.back() + 3;
    conform({call});
    call.unused = NAN;
    conform({call});
  }
}

// Drawn cases seldom meet all of cuDNN's conditions.
TEST_P(CudaAttentionBackwardJobs, ThatCudnnTakesToo) {
  AttentionCase call{.sequences = 2,
                     .key_heads = 2,
                     .queries = 128,
                     .keys = 150,
                     .options = {.causal = Causal::bottom_right, .deterministic = false},
                     .may_compile = true};
  conform({call});
  call.spoilt = AttentionCase::Spoilt::v;
  call.spoilt_value = NAN;
  conform({call});
  call.spoilt = AttentionCase::Spoilt::none;
  call.dtype = DType::f16;
  call.data = AttentionCase::Data::equal_scores;
  conform({call});
  // Where all of a query's scores are far below 0, a key that pads a tile has an infinite weight.
  conform({{.queries = 256,
            .keys = 2,
            .options = {.deterministic = false},
            .magnitude = 12,
            .may_compile = true}});
}

GEMMET_ON_DEVICES(CudaAttentionBackwardJobs, Device::cuda());

}  // namespace
}  // namespace gemmet::test
