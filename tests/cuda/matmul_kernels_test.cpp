// gemmet's own GEMM kernels, at the sizes where their tiles, pipelines and clusters come into play.

#include <gemmet/vendor/cuda.hpp>
#include <random>
#include <thread>

#include "ops/matmul.hpp"
#include "plan/planner.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using FewRows = CudaTest;

/// With a leading dimension of whole 16-byte vectors.
Placement aligned(bool is_column_major, const Dims& shape) {
  Placement placement = is_column_major ? column_major() : Placement{};
  placement.gap = -shape[is_column_major ? 0 : 1] & 7;
  return placement;
}

TEST_F(FewRows, ConformsForEitherOperandInEitherOrder) {
  for (const auto& [rows, outputs, depth] :
       {std::array{1, 200, 2056}, {3, 72, 8}, {8, 1032, 520}, {5, 8, 40000}}) {
    for (const Placement& matrix : {Placement{}, column_major()}) {
      MatmulCase call{
          rows == 3 ? DType::f16 : DType::bf16, {rows, depth}, {depth, outputs}, {}, matrix};
      EXPECT_THAT(conform(ctx(), call), Contains("few_rows"));
      call = {call.dtype, {outputs, depth}, {depth, rows}, matrix, column_major()};
      call.wide_out = rows == 8;
      call.bias = call.residual = Term{};
      call.options = {.alpha = 0.5, .beta = -1, .activation = Activation::gelu()};
      EXPECT_THAT(conform(ctx(), call), Contains("few_rows"));
    }
  }
}

TEST_F(FewRows, TakesAnyNumberOfOutputsAndKeepsNanApart) {
  MatmulCase call{DType::f16, {2, 264}, {264, 1001}, {}, column_major()};
  call.edit = [](const View& a, const View& b) {
    write(a, {1, 263}, std::nan(""));
    write(b, {0, 1000}, INFINITY);
  };
  EXPECT_THAT(conform(ctx(), call), Contains("few_rows"));
}

class Hopper : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (!IsSkipped() && !HasFailure() &&
        vendor::cuda::properties(0).compute_capability.major != 9) {
      GTEST_SKIP() << "the card is no Hopper";
    }
  }
  void conform_on_hopper(const MatmulCase& call) {
    EXPECT_THAT(conform(ctx(), call), Contains("hopper"));
  }
};

// These two have one case each, to be short enough for racecheck.
TEST_F(Hopper, EveryTilingWrapsItsPipeline) {
  conform_on_hopper({DType::f16, {140, 648}, {648, 264}, {}, column_major()});
}

TEST_F(Hopper, EveryTilingWrapsItsPipelineOnUnalignedRows) {
  conform_on_hopper({DType::f16, {35, 701}, {701, 75}});
}

TEST_F(Hopper, ReadsEachInputInEitherOrder) {
  const Dims a{261, 333};
  const Dims b{333, 267};
  for (unsigned mix = 0; mix < 8; ++mix) {
    conform_on_hopper({mix % 3 == 0 ? DType::bf16 : DType::f16, a, b, aligned((mix & 1U) != 0, a),
                       aligned((mix & 2U) != 0, b),
                       (mix & 4U) != 0 ? column_major() : Placement{}});
  }
}

TEST_F(Hopper, ReadsUnalignedInputsInEitherOrder) {
  for (unsigned mix = 0; mix < 4; ++mix) {
    const auto order = [&](unsigned bit) {
      return (mix & bit) != 0 ? column_major() : Placement{};
    };
    conform_on_hopper({DType::f16, {261, 333}, {333, 267}, order(1), order(2)});
    conform_on_hopper({DType::f16,
                       {3, 35, 701},
                       {3, 701, 75},
                       mix < 2 ? Placement{} : column_major(3),
                       mix % 2 == 0 ? Placement{} : column_major(3)});
    conform_on_hopper({DType::bf16, {300, 644}, {644, 35}, order(1), order(2)});
  }
}

TEST_F(Hopper, WritesRowsOfEveryLengthAtEveryAlignment) {
  for (const int columns : {2, 7, 9, 16, 257, 260, 264, 270}) {
    for (const int offset : {0, 1, 6}) {
      conform_on_hopper(
          {DType::f16, {70, 16}, {16, columns}, {}, column_major(), {.offset = offset}});
    }
  }
}

TEST_F(Hopper, FusesEveryEpilogue) {
  const MatmulCase plain{DType::bf16, {140, 136}, {136, 203}, {}, column_major()};
  for (const Activation activation : every_activation()) {
    MatmulCase call = plain;
    call.bias = Term{};
    call.options.activation = activation;
    conform_on_hopper(call);
  }
  for (const bool wide_out : {false, true}) {
    for (const Dims& bias : {Dims{140, 1}, Dims{140, 203}, Dims{1}}) {
      MatmulCase call = plain;
      call.wide_out = call.device_scalars = wide_out;
      call.bias = Term{bias};
      call.residual_is_out = true;
      call.options = {.alpha = -0.5, .beta = 2};
      conform_on_hopper(call);
    }
  }
}

// The fits end at 5.5, and the exponential underflows before 16.
TEST_F(Hopper, SixteenBitGeluHoldsOverTheWholeRange) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const Activation activation : {Activation::gelu(), Activation::gelu_tanh()}) {
      MatmulCase call{dtype, {644, 1}, {1, 8}};
      call.options.activation = activation;
      call.edit = [](const View& a, const View& b) {
        for (int row = 0; row < 640; ++row) write(a, {row, 0}, (row - 320) / 16.0);
        int row = 640;
        for (const double x : {HUGE_VAL, -HUGE_VAL, std::nan(""), -6e4}) write(a, {row++, 0}, x);
        write(b, {0, 0}, 1);
      };
      conform_on_hopper(call);
    }
  }
}

TEST_F(Hopper, ABlockTakesManyTiles) {
  MatmulCase call{DType::f16, {300, 20, 200}, {300, 200, 9}, {}, column_major(3)};
  call.bias = Term{{300, 1, 9}};
  conform_on_hopper(call);
  conform_on_hopper({DType::f16, {600, 9, 333}, {600, 333, 5}});
  conform_on_hopper({DType::f16, {150, 130, 72}, {150, 72, 5}, {}, column_major(3)});
  conform_on_hopper({DType::f16, {4500, 8}, {8, 300}, {}, column_major()});
}

TEST_F(Hopper, ReachesBeyondTwoTo31Elements) {
  constexpr std::int64_t size = 46401;
  const Tensor thin = full(1, {size, 16}, DType::f16);
  Tensor square = full(0, {size, size}, DType::f16);
  // By name, as the rules turn on the card's bandwidth, and tuning may take any candidate.
  const auto multiply = [&](const char* candidate, const ConstView& a, const ConstView& b,
                            const View& out) {
    detail::ContextState& state = detail::ContextState::of(ctx());
    detail::Call call = detail::check_matmul(state, a, b, out, {});
    call.problem->workspace_limit = ctx().workspace_limit();
    const detail::Choice choice{candidate};
    const detail::Offer offer = detail::Planner{state.backend(), choice}.plan(*call.problem);
    ASSERT_NE(offer.plan, nullptr) << offer.refusal;
    ASSERT_THAT(offer.plan->name(), HasSubstr(candidate));
    detail::Submission{state}.run(*call.problem, offer.plan, call.arguments);
  };
  multiply("hopper", thin, thin.t(), square);
  EXPECT_THAT(values(square.slice(0, 0, size, size - 1)), testing::Each(16));

  fill(ctx(), 2, square.slice(0, size - 1, size));
  Tensor sums = full(0, {size, 16});
  multiply("hopper", square, thin, sums);
  EXPECT_THAT(values(sums.slice(0, size - 2, size - 1)), testing::Each(16 * size));
  EXPECT_THAT(values(sums.slice(0, size - 1, size)), testing::Each(2 * size));

  const ConstView even =
      square.reshape({-1}).slice(0, 0, (size - 1) * (size - 1)).reshape({size - 1, size - 1});
  const ConstView row = thin.reshape({1, -1}).slice(1, 0, size - 1);
  Tensor line = full(0, {1, size - 1});
  for (const ConstView& matrix : {even, even.t()}) {
    fill(ctx(), 0, line);
    multiply("few_rows", row, matrix, line);
    EXPECT_THAT(values(line), testing::Each(16 * (size - 1)));
  }
}

TEST_F(Hopper, RunsOnAThreadThatHasNotUsedTheDeviceAndUnderCapture) {
  const Tensor a = full(1, {700, 512}, DType::f16);
  const Tensor b = full(2, {512, 2001}, DType::f16);
  Tensor out = full(0, {700, 2001}, DType::f16);
  const MatmulPlan plan{ctx(), a.layout(), b.layout(), out.layout(), {.beta = ScalarUse::host}};
  EXPECT_THAT(plan.name(), HasSubstr("hopper"));
  const auto add = [&] { plan.run(ctx(), a, b, out, {.beta = 1}); };
  std::jthread{add}.join();
  const Graph graph{ctx(), add};
  graph.launch(ctx());
  EXPECT_THAT(values(out), testing::Each(3 * 1024));
}

TEST_F(Hopper, EachProductOfAChainSeesTheOneBefore) {
  // With PDL a kernel starts before its predecessor ends. Each of these doubles its input.
  for (const auto& [rows, size] : {std::pair{1, 1024}, {35, 1027}, {1100, 1027}}) {
    Tensor twice = full(0, {size, size}, DType::bf16);
    fill(ctx(), 2, twice.reshape({-1}).slice(0, 0, std::int64_t{size} * size, size + 1));
    std::array sides{full(1, {rows, size}, DType::bf16), full(0, {rows, size}, DType::bf16)};
    const Graph graph{ctx(), [&] {
                        for (std::size_t turn = 0; turn < 20; ++turn) {
                          matmul(ctx(), sides[turn % 2], twice, sides[1 - (turn % 2)]);
                        }
                      }};
    graph.launch(ctx());
    EXPECT_THAT(values(sides[0]), testing::Each(0x1p40)) << rows;
  }
}

class F32Split : public Hopper {
 protected:
  /// Relative to f64's, in the Frobenius norm.
  double error_of(const Tensor& a, const Tensor& b, Precision precision) {
    const Dims shape = matmul_shape(a.shape(), b.shape());
    Tensor out = ctx().empty(DType::f32, shape);
    const MatmulPlan plan{ctx(), a.layout(), b.layout(), out.layout(), {.precision = precision}};
    if (precision == Precision::f32_split) {
      EXPECT_THAT(plan.name(), HasSubstr("thirds"));
    }
    plan.run(ctx(), a, b, out);
    Tensor right = ctx().empty(DType::f64, shape);
    const Tensor wide_a = widened(a);
    const Tensor wide_b = widened(b);
    matmul(ctx(), wide_a, wide_b, right);
    const double size = blas::nrm2(ctx(), right.reshape({-1}));
    const Tensor got = widened(out);
    blas::axpy(ctx(), -1, got.reshape({-1}), right.reshape({-1}));
    return blas::nrm2(ctx(), right.reshape({-1})) / size;
  }

 private:
  Tensor widened(const Tensor& x) {
    Tensor wide = ctx().empty(DType::f64, x.shape());
    copy(ctx(), x, wide);
    return wide;
  }
};

TEST_F(F32Split, ConformsInEveryOrder) {
  for (unsigned mix = 0; mix < 8; ++mix) {
    const auto order = [&](unsigned bit) {
      return (mix & bit) != 0 ? column_major() : Placement{};
    };
    MatmulCase call{
        DType::f32, {133, mix < 4 ? 1100 : 70}, {mix < 4 ? 1100 : 70, 131}, order(1), order(2),
        order(4)};
    call.options.precision = Precision::f32_split;
    if (mix % 3 == 0) call.bias = call.residual = Term{};
    conform_on_hopper(call);
  }
}

TEST_F(F32Split, GivesTheInfinitiesAndNanOfF32) {
  MatmulCase call{DType::f32, {9, 70}, {70, 11}};
  call.options.precision = Precision::f32_split;
  call.edit = [](const View& a, const View& b) {
    write(a, {0, 0}, INFINITY);
    write(a, {1, 69}, -INFINITY);
    write(a, {2, 5}, std::nan(""));
    write(a, {3, 7}, std::numeric_limits<float>::max());
    write(b, {0, 0}, 1);
    write(b, {0, 1}, 0);
    write(b, {0, 2}, 0x1p-140);
    write(b, {69, 3}, INFINITY);
  };
  conform_on_hopper(call);
}

TEST_F(F32Split, IsAsAccurateAsSgemm) {
  std::mt19937 generator{1};
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> unit;
  std::uniform_int_distribution exponent{-60, 60};
  const std::array<std::function<float()>, 3> kinds{
      [&] { return normal(generator); }, [&] { return unit(generator); },
      [&] { return std::ldexp(normal(generator), exponent(generator)); }};
  for (const auto& kind : kinds) {
    for (const auto& [size, depth] : {std::pair{2048, 256}, {1024, 1024}, {1408, 16384}}) {
      const auto drawn = [&](const Dims& shape) {
        Floats all(static_cast<std::size_t>(shape[0] * shape[1]));
        std::ranges::generate(all, kind);
        return ctx().upload(ConstView{all, shape});
      };
      const Tensor a = drawn({size, depth});
      const Tensor b = drawn({depth, size});
      EXPECT_LE(error_of(a, b, Precision::f32_split), 1.5 * error_of(a, b, Precision::strict))
          << "kind " << &kind - kinds.data() << ", depth " << depth;
    }
  }
}

}  // namespace
}  // namespace gemmet::test
