// gemmet's own GEMM kernels, on exact inputs that are large enough to cross their blocks. Every
// microkernel that the processor has is a variant, and so is run in both orientations.

#include <cmath>

#include "backends/cpu/gemm/kernels/instruction_sets.hpp"
#include "core/dtypes.hpp"
#include "support/candidates.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;

class GemmKernels : public WithContext {
 protected:
  void SetUp() override {
    if (!detail::cpu::has(detail::cpu::InstructionSet::avx2)) GTEST_SKIP() << "they need AVX2";
    open(Device::cpu());
  }

  Placement any_order(int rank = 2) {
    Placement placement = draw_.one_in(2) ? column_major(rank) : Placement{};
    placement.gap = draw_.among({0, 0, 3});
    return placement;
  }

  /// In any order, with any of the epilogues that have a path of their own, and often a NaN or an
  /// infinity at the end of a line, beside the padding.
  MatmulCase exact_case(DType dtype, const Dims& a_shape, const Dims& b_shape) {
    const int rank = a_shape.size();
    MatmulCase call{dtype, a_shape, b_shape, any_order(rank), any_order(rank), any_order(rank)};
    call.is_exact = true;
    if (draw_.one_in(2)) call.bias = Term{draw_.among({Dims{b_shape[-1]}, Dims{a_shape[-2], 1}})};
    if (draw_.one_in(2)) call.options.activation = Activation::relu();
    if (draw_.one_in(4)) call.options.alpha = -0.5;
    if (draw_.one_in(5)) call.options.beta = 1;
    call.residual_is_out = draw_.one_in(6);
    call.wide_out = detail::is_16_bit_float(dtype) && draw_.one_in(3);
    if (draw_.one_in(2)) return call;
    call.edit = [value = draw_.among({HUGE_VAL, std::nan("")}), in_a = draw_.one_in(2)](
                    const View& a, const View& b) {
      Dims last = (in_a ? a : b).shape();
      for (std::int64_t& index : last) --index;
      write(in_a ? a : b, last, value);
    };
    return call;
  }

  /// Rows and columns of the most negative value make the largest sums, and saturate vpmaddubsw.
  std::set<std::string> conform_i8(std::int64_t m, std::int64_t n, std::int64_t k) {
    Array a{ctx(), DType::i8, {m, k}, any_order(), 1};
    Array b{ctx(), DType::i8, {k, n}, any_order(), 2};
    fill(ctx(), -128, a.initial().slice(0, 0, 1));
    fill(ctx(), -128, b.initial().slice(1, 0, 1));
    fill(ctx(), 127, b.initial().slice(1, n - 1, n));
    Array out{ctx(), DType::i32, {m, n}, any_order(), 3};
    const auto expect = [&](const Dims& index) {
      return reference::matmul(a.initial(), b.initial(), out.initial(), {}, index);
    };
    const Output expected = expecting(out, expect, std::max<std::int64_t>((1 << 21) / k, 64));
    std::set<std::string> ran = verify_every_way(ctx(), {&a, &b}, {expected}, [&] {
      matmul(ctx(), a.on_device(), b.on_device(), out.on_device());
    });
    const MatmulPlan plan{ctx(), a.on_device().layout(), b.on_device().layout(),
                          out.on_device().layout()};
    verify({expected}, "b prepared", [&] {
      plan.run(ctx(), a.on_device(), plan.prepare(ctx(), b.on_device()), out.on_device());
    });
    return ran;
  }

  Draw draw_{71};
};

TEST_F(GemmKernels, PackedTilesOfEverySize) {
  for (std::int64_t m = 1; m <= 36; ++m) {
    const std::int64_t k = draw_.between(1, 140);
    const MatmulCase call = exact_case(real_dtypes[m % 4], {m, k}, {k, draw_.between(1, 130)});
    EXPECT_THAT(conform(ctx(), call), Contains("packed"));
  }
}

TEST_F(GemmKernels, PackedBlocksAlongEachDimension) {
  for (const auto& [m, n, k] : {std::array{2500, 17, 2100}, {20, 2100, 700}, {210, 230, 1100}}) {
    for (const DType dtype : {DType::bf16, draw_.among({DType::f16, DType::f32, DType::f64})}) {
      EXPECT_THAT(conform(ctx(), exact_case(dtype, {m, k}, {k, n})), Contains("packed"));
    }
  }
  EXPECT_THAT(conform(ctx(), exact_case(DType::f32, {3, 70, 90}, {3, 90, 110})),
              Contains("packed"));
}

TEST_F(GemmKernels, PackedComplexWithEachConjugation) {
  for (unsigned bits = 0; bits < 16; ++bits) {
    const auto [m, n] = std::array{draw_.between(2, 70), draw_.between(2, 70)};
    const std::int64_t k = draw_.one_in(3) ? draw_.between(2100, 2200) : draw_.between(1, 99);
    MatmulCase call{(bits & 8U) != 0 ? DType::c64 : DType::c128,
                    {m, k},
                    {k, n},
                    any_order(),
                    any_order(),
                    any_order()};
    call.is_exact = true;
    call.a.conjugate = (bits & 1U) != 0;
    call.b.conjugate = (bits & 2U) != 0;
    call.out.conjugate = (bits & 4U) != 0;
    if (draw_.one_in(2)) call.bias = Term{};
    EXPECT_THAT(conform(ctx(), call), Contains("packed"));
  }
}

TEST_F(GemmKernels, GemvWithEachNumberOfRows) {
  for (std::int64_t rows = 1; rows <= 16; rows += rows < 8 ? 1 : 4) {
    // The second splits k among the threads, and the third has several blocks of columns.
    for (const auto& [n, k] : {std::array{draw_.between(9, 99), draw_.between(1, 99)},
                               {draw_.between(9, 15), 9001},
                               {draw_.between(4100, 4200), 37}}) {
      const DType dtype = real_dtypes[draw_.between(0, 3)];
      const MatmulCase call = draw_.one_in(2) ? exact_case(dtype, {rows, k}, {k, n})
                                              : exact_case(dtype, {n, k}, {k, rows});
      EXPECT_THAT(conform(ctx(), call), Contains("gemv"));
    }
  }
}

TEST_F(GemmKernels, FewOutputsDoNotDrift) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    const float addend = dtype == DType::f32 ? 0.1F : 1639.0F / 16384;
    for (const auto& [m, k] :
         {std::array<std::int64_t, 2>{1, 2048}, {2, 1024}, {5, 300000}, {64, 4096}, {64, 65536}}) {
      for (const Layout& layout : {Layout{dtype, {m, k}}, Layout::column_major(dtype, {m, k})}) {
        Tensor a = ctx().empty(layout);
        Tensor x = ctx().empty(Layout{dtype, {k, 1}});
        fill(ctx(), addend, a);
        fill(ctx(), 1, x);
        std::vector<float> y(m);
        matmul(ctx(), a, x, View{y}.reshape({m, 1}));
        const float right = addend * static_cast<float>(k);
        EXPECT_THAT(y, testing::Each(testing::FloatNear(right, right * 5e-6F)))
            << to_string(dtype) << to_string(a.shape()) << to_string(a.strides());
      }
    }
  }
}

TEST_F(GemmKernels, GemvInChunksOfK) {
  for (const DType dtype : real_dtypes) {
    for (const auto& [m, n, k] : {std::array{1, 1, 70001}, {2, 2, 16384}, {3, 600, 4200}}) {
      MatmulCase call = exact_case(dtype, {m, k}, {k, n});
      if (n == 1) call.b = {};
      EXPECT_THAT(conform(ctx(), call), Contains("gemv"));
    }
    EXPECT_THAT(conform(ctx(), exact_case(dtype, {3, 2, 4500}, {3, 4500, 21})), Contains("gemv"));
  }
  EXPECT_THAT(conform_i8(2, 9, (1 << 17) - 1), Contains("gemv"));
  EXPECT_THAT(conform_i8(2, 9, 1 << 17), testing::Not(Contains("gemv")));
}

TEST_F(GemmKernels, SmallComplexBatchesWithEachConjugation) {
  for (unsigned bits = 0; bits < 16; ++bits) {
    const auto [m, n, k] =
        std::array{draw_.between(1, 5), draw_.between(1, 5), draw_.between(1, 5)};
    MatmulCase call{(bits & 8U) != 0 ? DType::c64 : DType::c128,
                    {700, m, k},
                    {700, k, n},
                    any_order(3),
                    any_order(3),
                    any_order(3)};
    call.is_exact = true;
    call.a.conjugate = (bits & 1U) != 0;
    call.b.conjugate = (bits & 2U) != 0;
    call.out.conjugate = (bits & 4U) != 0;
    if (draw_.one_in(3)) call.bias = Term{};
    EXPECT_THAT(conform(ctx(), call), Contains("small_batch"));
  }
}

TEST_F(GemmKernels, ThreadsShareABatchOfOuterProducts) {
  for (const DType dtype : {DType::f32, DType::c128}) {
    MatmulCase call{dtype, {3, 7, 61, 1}, {3, 7, 1, 67}};
    call.is_exact = true;
    EXPECT_THAT(conform(ctx(), call), Contains("outer_product"));
  }
}

TEST_F(GemmKernels, SmallBatchesOfEachWidth) {
  for (std::int64_t n = 1; n <= 32; ++n) {
    const auto [m, k] = std::array{draw_.between(1, n + 4) % 32 + 1, draw_.between(1, n)};
    const std::int64_t count = 1 + (5000 / (m * n + 16));
    const MatmulCase call =
        exact_case(real_dtypes[draw_.between(0, 3)], {count, m, k}, {count, k, n});
    EXPECT_THAT(conform(ctx(), call), Contains("small_batch"));
  }
}

TEST_F(GemmKernels, TallAndSkinnyAlongEachSide) {
  for (std::int64_t side = 1; side <= 32; ++side) {
    const DType dtype = draw_.among({DType::f32, DType::f64});
    const auto [other, length] = std::array{draw_.between(1, 32), draw_.between(33, 2500)};
    const MatmulCase tall = draw_.one_in(2) ? exact_case(dtype, {length, other}, {other, side})
                                            : exact_case(dtype, {side, other}, {other, length});
    EXPECT_THAT(conform(ctx(), tall), Contains("tall_skinny"));
    MatmulCase deep = exact_case(dtype, {other, length}, {length, side + 1 - (side / 32)});
    deep.b = {};
    EXPECT_THAT(conform(ctx(), deep), Contains("tall_skinny"));
  }
}

TEST_F(GemmKernels, ABatchOfDeepAndNarrowMatrices) {
  for (const std::int64_t count : {1, 2, 7, 30}) {
    const auto [m, n, k] =
        std::array{draw_.between(1, 15), draw_.between(2, 15), draw_.between(513, 1500)};
    MatmulCase call =
        exact_case(draw_.among({DType::f32, DType::f64}), {count, m, k}, {count, k, n});
    call.b = {};
    EXPECT_THAT(conform(ctx(), call), Contains("tall_skinny"));
  }
}

TEST_F(GemmKernels, ASubnormalResultIsNotFlushed) {
  const Tensor a = full(0, {40, 64}, DType::bf16);
  const Tensor bias = full(0x1p-130F, {40}, DType::bf16);
  Tensor out = full(1, {40, 40}, DType::bf16);
  matmul(ctx(), a, a.t(), out, {.bias = bias});
  EXPECT_THAT(values(out), testing::Each(0x1p-130F));
}

TEST_F(GemmKernels, F32IsSummedInBlocks) {
  // A register that holds 2^24 loses each 1 that is added to it.
  constexpr int k = 1000;
  Tensor a = full(1, {100, k});
  fill(ctx(), 0x1p24, a.slice(1, 0, 1));
  const Tensor b = full(1, {k, 100});
  Tensor out = full(0, {100, 100});
  const detail::Call call = watched(ctx(), [&] { matmul(ctx(), a, b, out); });
  for (const Way& way : ways_to_run(ctx(), call, false)) {
    if (way.candidate != "packed") continue;
    way.run(nullptr);
    EXPECT_THAT(values(out), testing::Each(testing::Ge(0x1p24F + k - 260))) << way.plan->name();
  }
}

TEST_F(GemmKernels, I8IsExactOverItsWholeRange) {
  for (const auto& [m, n, k] : {std::array{37, 70, 131}, {64, 96, 256}, {100, 300, 4300}}) {
    for (int turn = 0; turn < 3; ++turn) EXPECT_THAT(conform_i8(m, n, k), Contains("packed"));
  }
  for (std::int64_t rows = 1; rows <= 8; ++rows) {
    EXPECT_THAT(conform_i8(rows, draw_.between(9, 300), draw_.between(1, 1500)), Contains("gemv"));
  }
}

TEST_F(GemmKernels, I8IsLeftToWiderSumsWhereI32Overflows) {
  EXPECT_THAT(conform_i8(2, 2, (1 << 17) - 1), Contains("packed"));
  EXPECT_THAT(conform_i8(2, 2, 1 << 17), testing::Not(Contains("packed")));
}

}  // namespace
}  // namespace gemmet::test
