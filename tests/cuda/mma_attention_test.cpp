// The paths of the mma.sync attention kernels that drawn cases seldom reach.

#include <numeric>

#include "support/attention_case.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class CudaMmaAttention : public CudaTest {
 protected:
  using Data = AttentionCase::Data;
  using Mask = AttentionCase::Mask;

  /// Each of the candidate's tilings, of which there must be `least`.
  void verify_all(const AttentionCase& call, std::string_view candidate, int least = 1) {
    AttentionArrays arrays{ctx(), call};
    SCOPED_TRACE(arrays.text());
    const std::vector<Output> outputs = arrays.outputs(4e6);
    int count = 0;
    for (const Way& way : ways_to_run(ctx(), arrays.checked(), false)) {
      if (way.candidate != candidate) continue;
      verify(outputs, way.plan->name(), [&] { way.run(nullptr); });
      ++count;
    }
    EXPECT_GE(count, least);
  }
};

TEST_F(CudaMmaAttention, EachSequenceUsesTheSplitsThatItsLengthRepays) {
  for (const std::int64_t size : {64, 128, 256}) {
    verify_all({.sequences = 6,
                .group = 3,
                .queries = size == 128 ? 5 : 1,
                .keys = size == 64 ? 4200 : 1100,
                .head_size = size,
                .options = {.causal = Causal::bottom_right},
                .lengths = {0, 1, 129, 300, 1025, 4200},
                .page_size = 16,
                .has_sinks = true,
                .has_logsumexp = true,
                .data = size == 64 ? Data::equal_scores : Data::fractions,
                .unused = NAN},
               "mma_decode", 4);
  }
}

TEST_F(CudaMmaAttention, ManyRowsSplitTheirKeysToo) {
  for (const std::int64_t size : {48, 128, 192}) {
    verify_all({.sequences = 2,
                .group = 2,
                .queries = 75,
                .keys = 2100,
                .head_size = size,
                .options = {.causal = Causal::bottom_right},
                .lengths = {2077, 260},
                .has_sinks = true,
                .has_logsumexp = true,
                .unused = NAN},
               "mma_prefill", 2);
  }
}

TEST_F(CudaMmaAttention, MasksInVectorsAndInEntriesLeaveOutNan) {
  for (const std::int64_t keys : {200, 197}) {
    for (const int bytes : {1, 2, 4}) {
      for (const std::int64_t size : {64, 128, 256}) {
        verify_all({.dtype = size == 128 ? DType::f16 : DType::bf16,
                    .sequences = 2,
                    .queries = 70,
                    .keys = keys,
                    .head_size = size,
                    .mask = bytes == 1 ? Mask::boolean : Mask::added,
                    .has_wide_logits = bytes == 4,
                    .spoilt = AttentionCase::Spoilt::v,
                    .spoilt_value = size == 64 ? -INFINITY : NAN},
                   "mma_prefill");
      }
    }
  }
}

TEST_F(CudaMmaAttention, CausalTilesGoBySectionsOfHeadsThatFitTheCache) {
  verify_all({.key_heads = 5,
              .queries = 130,
              .keys = 12'000,
              .head_size = 128,
              .options = {.causal = Causal::bottom_right},
              .k = {.repeated = 0b10},
              .v = {.repeated = 0b10}},
             "mma_prefill");
}

// The decode kernel reads lengths and pages before the PDL wait. Here they are the last elements of
// a long copy, which is then still running.
TEST_F(CudaMmaAttention, TakesTheLengthsAndPagesThatThePreviousKernelWrites) {
  constexpr std::int64_t pages = 32;
  constexpr std::int64_t page_size = 16;
  constexpr std::int64_t copies = 1 << 17;
  // A page's values are its number, and every key has the same weight.
  Floats numbers(pages);
  std::iota(numbers.begin(), numbers.end(), 0.F);
  const Tensor q = full(0, {1, 4, 1, 64}, DType::bf16);
  const Tensor k = full(1, {pages, 1, page_size, 64}, DType::bf16);
  Tensor v = full(0, {pages, 1, page_size, 64}, DType::bf16);
  const Tensor column = tensor(numbers, {pages, 1, 1, 1});
  copy(ctx(), column.broadcast_to(v.shape()), v);

  // Each is a length and a page table. The second has other pages, and the third is longer.
  const auto indices = [&](float length, float page) {
    Floats row(1 + pages, page);
    row[0] = length;
    std::fill(row.begin() + 1 + (pages / 2), row.end(), 31.F);
    return tensor(row, {1, 1 + pages});
  };
  const std::array steps{indices(256, 3), indices(256, 9), indices(512, 9), indices(0, -1)};
  const Floats expected{3, 9, 20, 0};

  Tensor written = full(0, {copies, 1 + pages}, DType::i32);
  const View last = written.slice(0, copies - 1, copies);
  Tensor out = full(NAN, {std::ssize(steps), 4, 1, 64}, DType::bf16);
  const auto run_steps = [&] {
    for (std::int64_t step = 0; step < std::ssize(steps); ++step) {
      copy(ctx(), steps.at(step).broadcast_to(written.shape()), written);
      attention(ctx(), q, k, v, out.slice(0, step, step + 1),
                {.lengths = last.select(1, 0), .page_table = last.slice(1, 1, 1 + pages)});
    }
  };
  run_steps();
  Graph graph{ctx(), run_steps};
  for (int replay = 0; replay < 20; ++replay) {
    graph.launch(ctx());
    ASSERT_EQ(values(out.select(3, 63).select(1, 3)), expected);
  }
}

}  // namespace
}  // namespace gemmet::test
