// matmul by packed weights.

#include "families/packed_matmul.hpp"

#include "core/strides.hpp"
#include "families/recorded.hpp"
#include "plan/problem_text.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/packed.hpp"

namespace gemmet::test {
namespace {

using detail::Gating;
using detail::NormKind;
using testing::Each;
using testing::ElementsAre;

FusedCase product_by(const WeightsCase& weights, DType dtype, const Dims& rows) {
  const std::int64_t k = weights.shape[-1];
  FusedCase call{{dtype, detail::joined(rows, {k}), {k, weights.shape[-2]}}};
  call.product.is_exact = weights.is_exact;
  return call;
}

/// With every operand that the fusions allow.
FusedCase layer_by(const WeightsCase& weights, DType dtype, const Dims& rows, NormKind norm,
                   bool is_gated) {
  FusedCase call = product_by(weights, dtype, rows);
  call.norm = norm;
  call.gating = is_gated ? Gating::apart : Gating::none;
  call.product.bias = Term{};
  call.product.options.activation = weights.is_exact ? Activation::relu() : Activation::silu();
  call.product.residual_is_out = !is_gated;
  call.has_gate_bias = is_gated;
  if (norm != NormKind::none) call.norm_scale = Placement{};
  if (norm == NormKind::layer) call.norm_bias = Placement{};
  return call;
}

/// Each width with each kind of zero and dtype of scale that can be packed.
std::vector<WeightsCase> every_format(const Dims& shape, std::int64_t group) {
  std::vector<WeightsCase> all{{shape, 4, 32, Zeros::offsets, DType::f16}};
  for (const int bits : {4, 8}) {
    for (const Zeros zeros : {Zeros::middle, Zeros::codes, Zeros::floats}) {
      for (const DType scales : {DType::f16, DType::bf16, DType::f32}) {
        all.push_back({shape, bits, group, zeros, scales});
      }
    }
  }
  return all;
}

class PackedMatmul : public DeviceTest {
 protected:
  bool is_cpu() { return ctx().device() == Device::cpu(); }

  std::vector<DType> row_dtypes() {
    if (is_cpu()) return {DType::bf16, DType::f16, DType::f32};
    return {DType::bf16, DType::f16};
  }
  /// Each in turn.
  DType next_dtype() { return row_dtypes()[turn_++ % row_dtypes().size()]; }

  /// A gate is like b, unless another is given.
  void check(const FusedCase& call, const WeightsCase& b,
             std::optional<WeightsCase> other_gate = std::nullopt) {
    if (HasFailure()) return;
    RandomWeights weights{b};
    std::optional<RandomWeights> gate;
    if (call.gating != Gating::none) {
      WeightsCase spec = other_gate.value_or(b);
      ++spec.seed;
      gate.emplace(spec);
    }
    conform(ctx(), call, weights, gate ? &*gate : nullptr);
  }

  template <class Body>
  static void for_each_fusion(const Body& body) {
    for (const NormKind norm : {NormKind::none, NormKind::rms, NormKind::layer}) {
      for (const bool is_gated : {false, true}) body(norm, is_gated);
    }
  }

  PackedWeights ones(const Dims& shape) {
    static constexpr std::array<std::uint8_t, 1> code{9};
    static constexpr std::array<float, 1> scale{1};
    const Dims scales = detail::joined(detail::without(shape, shape.size() - 1), {1});
    return pack_weights(ctx(), ConstView{code}.broadcast_to(shape),
                        ConstView{scale}.broadcast_to(scales));
  }

 private:
  std::size_t turn_ = 0;
};

TEST_P(PackedMatmul, GivesTheValuesOfItsFormula) {
  const std::vector<std::uint8_t> codes{9, 8, 10, 7, 0, 15, 8, 8};
  const Floats scales{1, 0.5};
  const PackedWeights b = pack_weights(ctx(), ConstView{codes, {2, 4}}, ConstView{scales, {2, 1}});
  const Tensor a = tensor({1, 2, 3, 4}, {4}, DType::bf16);
  const Tensor bias = tensor({10, -20}, {2});
  Tensor out = full(1, {2});
  matmul(ctx(), a, b, out, {.alpha = 2, .beta = 3, .bias = bias});
  EXPECT_THAT(values(out), ElementsAre(6 + 3 + 10, 6 + 3 - 20));
  matmul(ctx(), a, b, out,
         {.activation = Activation::relu(), .gate_bias = bias, .packed_gate = &b});
  EXPECT_THAT(values(out), ElementsAre(13 * 3, 0));
}

TEST_P(PackedMatmul, EveryFormatWithEveryDtypeOfRows) {
  for (WeightsCase weights : every_format({37, 384}, 128)) {
    for (const DType dtype : row_dtypes()) {
      for (const std::int64_t rows : {1, 19}) {
        weights.is_exact = !weights.is_exact;
        check(product_by(weights, dtype, {rows}), weights);
      }
      weights.is_exact = !weights.is_exact;
    }
  }
}

TEST_P(PackedMatmul, EveryFormatAtManyRows) {
  for (WeightsCase weights : every_format({72, 192}, 64)) {
    for (const bool is_exact : {false, true}) {
      weights.is_exact = is_exact;
      check(product_by(weights, next_dtype(), {is_exact ? 70 : 140}), weights);
    }
    next_dtype();
  }
}

TEST_P(PackedMatmul, EveryKindOfGroup) {
  using Groups = std::pair<std::int64_t, std::int64_t>;
  for (const auto& [group, k] : std::initializer_list<Groups>{{32, 32},
                                                              {32, 160},
                                                              {64, 320},
                                                              {96, 288},
                                                              {128, 1152},
                                                              {256, 768},
                                                              {0, 1},
                                                              {0, 77},
                                                              {0, 1000},
                                                              {8, 16},
                                                              {48, 240},
                                                              {33, 99},
                                                              {128, 328},
                                                              {96, 200}}) {
    for (const int bits : {4, 8}) {
      for (const std::int64_t rows : {2, 35}) {
        WeightsCase weights{{21, k}, bits, group, Zeros::codes, DType::f16};
        weights.is_exact = true;
        check(product_by(weights, next_dtype(), {rows}), weights);
        weights.is_shuffled = k % 8 == 0 && group > 0;
        if (weights.is_shuffled) check(product_by(weights, next_dtype(), {rows}), weights);
      }
    }
  }
}

TEST_P(PackedMatmul, AnyNumberOfRows) {
  Draw draw{301};
  for (const std::int64_t rows : {1,  2,  3,  4,  5,  7,   8,   9,   15,  16,  17,  24,  31,
                                  32, 33, 63, 64, 65, 100, 127, 128, 129, 255, 256, 257, 300}) {
    WeightsCase weights = draw_weights(draw, {draw.among({16, 40, 129}), 256});
    weights.is_exact = true;
    check(product_by(weights, next_dtype(), {rows}), weights);
  }
}

TEST_P(PackedMatmul, LayersOfSomeSize) {
  Draw draw{302};
  using Sizes = std::array<std::int64_t, 3>;
  std::vector<Sizes> all{{1, 1000, 4160}, {13, 530, 2048}, {130, 200, 1088}};
  if (!is_cpu()) {
    all.insert(all.end(), {{130, 1000, 4160},
                           {1, 4096, 4096},
                           {16, 2304, 8192},
                           {40, 6150, 1024},
                           {600, 2050, 1536},
                           {3, 48, 28672}});
  }
  for (const auto& [rows, n, k] : all) {
    WeightsCase weights{{n, k}, 4, k % 128 == 0 ? 128 : 64, Zeros::codes};
    weights.is_exact = true;
    check(product_by(weights, next_dtype(), {rows}), weights);
    weights = draw_weights(draw, {n, k});
    check(layer_by(weights, next_dtype(), {rows}, NormKind::rms, draw.one_in(2)), weights);
  }
}

TEST_P(PackedMatmul, EveryFusion) {
  for_each_fusion([&](NormKind norm, bool is_gated) {
    for (const std::int64_t rows : {1, 5, 19, 70}) {
      for (const bool is_exact : {false, true}) {
        WeightsCase weights{{41, 384}, rows == 5 ? 8 : 4, 128, Zeros::codes};
        weights.is_exact = is_exact;
        const DType narrow = rows % 5 == 0 ? DType::f16 : DType::bf16;
        FusedCase call =
            layer_by(weights, is_exact ? narrow : next_dtype(), {rows}, norm, is_gated);
        call.product.wide_out = rows == 5;
        check(call, weights);
      }
    }
  });
}

TEST_P(PackedMatmul, EveryActivation) {
  const WeightsCase weights{{24, 64}, 4, 32};
  for (const Activation activation : every_activation()) {
    for (const bool is_gated : {false, true}) {
      FusedCase call = layer_by(weights, next_dtype(), {3}, NormKind::none, is_gated);
      call.product.options.activation = activation;
      check(call, weights);
    }
  }
}

TEST_P(PackedMatmul, AGateMayDifferInEveryWay) {
  WeightsCase b{{35, 256}, 4, 64, Zeros::codes};
  b.is_exact = true;
  std::vector<WeightsCase> gates(6, b);
  gates[0].bits = 8;
  gates[1].group = 128;
  gates[2].zeros = Zeros::floats;
  gates[3].scale_dtype = DType::f32;
  gates[4].is_shuffled = gates[5].is_shuffled = true;
  gates[5].group = 32;
  for (const std::int64_t rows : {2, 50}) {
    for (const bool is_shuffled : {false, true}) {
      b.is_shuffled = is_shuffled;
      for (const WeightsCase& gate : gates) {
        check(layer_by(b, DType::bf16, {rows}, rows == 2 ? NormKind::rms : NormKind::none, true), b,
              gate);
      }
    }
  }
}

TEST_P(PackedMatmul, RandomCases) {
  Draw draw{303};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    const Dims shape{
        draw.among<std::int64_t>({1, 8 * draw.between(1, 9), draw.between(2, 75)}),
        draw.among({draw.between(1, 70), 8 * draw.between(1, 30), 64 * draw.between(1, 6)})};
    Dims rows;
    for (int dim = draw.among({0, 0, 0, 1, 1, 2}); dim > 0; --dim) {
      rows.push_back(draw.between(1, 3));
    }
    rows.push_back(draw.among<std::int64_t>({1, draw.between(2, 9), draw.between(2, 40)}));
    const WeightsCase weights = draw_weights(draw, shape);
    FusedCase call = product_by(weights, next_dtype(), rows);
    MatmulCase& product = call.product;
    product.a = draw.placement(rows.size() + 1, {}, true);
    product.out = draw.placement(rows.size() + 1, {}, false);
    draw.epilogue(product, detail::joined(rows, {shape[0]}));
    product.options.precision = Precision::strict;
    call.norm = draw.among({NormKind::none, NormKind::none, NormKind::rms, NormKind::layer});
    if (!draw.one_in(4)) call.norm_scale = draw.placement(1, {}, true);
    if (call.norm == NormKind::layer && draw.one_in(2)) {
      call.norm_bias = draw.placement(1, {}, true);
    }
    call.wide_norm = draw.one_in(3);
    if (draw.one_in(3)) {
      call.gating = Gating::apart;
      product.residual.reset();
      product.residual_is_out = false;
      product.options.beta = 0;
      call.has_gate_bias = draw.one_in(2);
    }
    check(call, weights, draw.one_in(3) ? draw_weights(draw, shape) : weights);
  }
}

TEST_P(PackedMatmul, RowsOfTheHighestRankThatDoNotMerge) {
  const WeightsCase weights{{5, 32}, 4, 32};
  FusedCase call = layer_by(weights, DType::bf16, {2, 2, 3, 2, 2, 2, 2}, NormKind::rms, true);
  call.product.a.gap = 1;
  check(call, weights);
  call.product.out.gap = 3;
  check(call, weights);
}

TEST_P(PackedMatmul, NanAndInfinityReachOnlyTheirOwnOutputs) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for_each_fusion([&](NormKind norm, bool is_gated) {
    for (const std::int64_t rows : {4, 37}) {
      // Neither k nor a shuffled group fills its last block.
      const WeightsCase spec{{19, 200}, 4, 64, Zeros::codes, DType::f32, rows == 37 && is_gated};
      RandomWeights b{spec};
      RandomWeights gate{spec};
      b.scales[(2 * b.groups) + 1] = std::nanf("");
      b.scales[(18 * b.groups) + 3] = std::nanf("");
      gate.scales[7 * b.groups] = std::nanf("");
      FusedCase call = layer_by(spec, next_dtype(), {rows}, norm, is_gated);
      call.product.options.activation = Activation::identity();
      call.product.edit = [norm](const View& a, const View& /*b*/) {
        write(a, {1, 199}, std::nan(""));
        if (norm == NormKind::none) write(a, {2, 0}, infinity);
      };
      conform(ctx(), call, b, is_gated ? &gate : nullptr);
    }
  });
}

TEST_P(PackedMatmul, WeightsMayLieFarOutsideTheRangeOfF16Rows) {
  for (const double size : {1e-9, 1e6}) {
    for (WeightsCase weights : every_format({20, 256}, 64)) {
      if (weights.scale_dtype == DType::f16) continue;
      weights.size = size * (1 << weights.bits);
      FusedCase call =
          product_by(weights, DType::f16, {weights.scale_dtype == DType::f32 ? 3 : 80});
      call.product.wide_out = true;
      check(call, weights);
    }
  }
}

TEST_P(PackedMatmul, AScaleMayBeAtEitherEndOfF32) {
  const std::vector<std::uint8_t> codes(384, 9);
  const Floats scales{0x1p-126F, 0x1p119F, 0x1p127F};
  const PackedWeights b =
      pack_weights(ctx(), ConstView{codes, {3, 128}}, ConstView{scales, {3, 1}});
  for (const std::int64_t rows : {1, 300}) {
    const Tensor a = full(0x1p-7, {rows, 128}, DType::f16);
    Tensor out = full(0, {rows, 3});
    matmul(ctx(), a, b, out);
    const Floats all = values(out);
    EXPECT_EQ(Floats(all.end() - 3, all.end()), scales) << rows;
  }
}

TEST_P(PackedMatmul, NeighbouringOutputsAndGroupsMayDifferWidelyInSize) {
  const WeightsCase spec{{40, 256}, 4, 32, Zeros::codes, DType::f32};
  for (const std::int64_t rows : {1, 70}) {
    RandomWeights weights{spec};
    for (std::int64_t i = 0; i < std::ssize(weights.scales); ++i) {
      const auto exponent = static_cast<int>((i / weights.groups * 7 % 80) - 40 - (i % 5 * 4));
      weights.scales[i] = i % 11 == 0 ? 0 : std::ldexp(weights.scales[i], exponent);
    }
    for (const DType dtype : row_dtypes()) {
      FusedCase call = product_by(spec, dtype, {rows});
      call.product.wide_out = true;
      conform(ctx(), call, weights);
    }
  }
}

TEST_P(PackedMatmul, RowsAreCutToFitTheWorkspace) {
  ctx().set_workspace_limit(std::size_t{256} << 10U);
  WeightsCase b{{200, 128}, 4, 32};
  b.is_exact = true;
  WeightsCase gate = b;
  gate.group = 64;
  check(layer_by(b, DType::bf16, {3, 400}, NormKind::rms, true), b, gate);
}

TEST_P(PackedMatmul, EmptySizes) {
  for_each_fusion([&](NormKind norm, bool is_gated) {
    for (const Dims& sizes : {Dims{3, 5, 0}, Dims{0, 5, 32}, Dims{3, 0, 32}}) {
      const WeightsCase weights{{sizes[1], sizes[2]}, 4, 32};
      check(layer_by(weights, DType::f16, {sizes[0]}, norm, is_gated), weights);
    }
  });
}

TEST_P(PackedMatmul, CallsThatDifferOnlyInTheirWeightsEachGetTheirOwn) {
  const Tensor a = full(1, {2, 64}, DType::bf16);
  Tensor out = full(0, {2, 16});
  // Several of these take the same number of bytes.
  for (WeightsCase spec : every_format({16, 64}, 64)) {
    spec.is_exact = true;
    RandomWeights weights{spec};
    matmul(ctx(), a, weights.pack(ctx()), out);
    double sum = 0;
    for (const auto& weight : weights.row(0, 15, GetParam(), DType::bf16)) {
      sum += weight.value.real();
    }
    EXPECT_EQ(values(out).back(), sum) << to_text(spec);
  }
}

TEST_P(PackedMatmul, AGraphReplaysWithNewRows) {
  WeightsCase spec{{48, 512}, 4, 128, Zeros::codes};
  spec.is_exact = true;
  for (const std::int64_t rows : {1, 90}) {
    spec.is_shuffled = rows == 90;
    const PackedWeights b = RandomWeights{spec}.pack(ctx());
    Tensor a = full(0, {rows, 512}, DType::bf16);
    Tensor replayed = full(0, {rows, 48});
    Tensor direct = full(0, {rows, 48});
    const MatmulOptions options{.activation = Activation::relu(), .packed_gate = &b};
    const Graph graph{ctx(), [&] { matmul(ctx(), a, b, replayed, options); }};
    for (const int value : {1, -2}) {
      fill(ctx(), value, a);
      graph.launch(ctx());
      matmul(ctx(), a, b, direct, options);
      EXPECT_EQ(values(replayed), values(direct));
      EXPECT_THAT(values(replayed), testing::Contains(testing::Gt(0)));
    }
  }
}

TEST_P(PackedMatmul, RowsMoreThanTwoTo31BytesApart) {
  constexpr std::int64_t apart = (std::int64_t{1} << 31U) + 64;
  Tensor storage;
  try {
    storage = ctx().empty(DType::bf16, {apart + 128});
  } catch (const OutOfMemory& shortage) {
    GTEST_SKIP() << shortage.what();
  }
  const auto rows = [&](std::int64_t offset, std::int64_t length) {
    return View{ctx().device(), storage.data(), storage.layout().span_bytes(),
                Layout{DType::bf16, {2, length}, {apart, 1}}, offset};
  };
  fill(ctx(), 1, rows(0, 64).select(0, 0));
  fill(ctx(), 2, rows(0, 64).select(0, 1));
  matmul(ctx(), rows(0, 64), ones({2, 64}), rows(64, 2));
  EXPECT_THAT(values(rows(64, 2)), ElementsAre(64, 64, 128, 128));
}

TEST_P(PackedMatmul, TheTunerChecksAndTimesItsPlans) {
  Context tuning{
      GetParam(),
      {.tuning = {.enabled = true, .store = "", .budget = std::chrono::milliseconds{50}}}};
  const Tensor scale = full(1, {192}, DType::f16);
  const PackedWeights shuffled =
      RandomWeights{{{130, 192}, 8, 48, Zeros::codes, DType::f16, true}}.pack(ctx());
  for (const Zeros zeros : {Zeros::middle, Zeros::codes, Zeros::floats, Zeros::offsets}) {
    const PackedWeights b = RandomWeights{{{130, 192}, 4, 32, zeros, DType::f16}}.pack(ctx());
    const std::int64_t rows = zeros == Zeros::codes ? 70 : 3;
    const Tensor a = full(1, {rows, 192}, DType::f16);
    Tensor out = full(0, {rows, 130}, DType::f16);
    ctx().synchronize();
    MatmulOptions options;
    if (zeros == Zeros::floats) options = {.norm = InputNorm{scale}, .packed_gate = &shuffled};
    const Explanation first = explain(tuning, [&] { matmul(tuning, a, b, out, options); }).at(0);
    tuning.synchronize();
    EXPECT_EQ(first.source, PlanSource::measured);
    int timed = 0;
    for (const Explanation::Candidate& candidate : first.candidates) {
      EXPECT_FALSE(candidate.is_faulty) << candidate.name << ": " << candidate.refusal;
      timed += candidate.seconds ? 1 : 0;
    }
    EXPECT_GT(timed, 0);
    const detail::Call call = watched(ctx(), [&] { matmul(ctx(), a, b, out, options); });
    EXPECT_TRUE(*detail::parse_problem(exact_text(*call.problem)) == *call.problem);
  }
}

TEST_P(PackedMatmul, WrongCallsAreRefusedByName) {
  const Tensor a = full(1, {2, 4}, DType::f16);
  const Tensor dense = full(1, {4, 3}, DType::f16);
  const Tensor n = full(1, {3}, DType::f16);
  const PackedWeights b = ones({3, 4});
  const PackedWeights longer = ones({3, 5});
  const PackedWeights nothing;
  Tensor out = full(7, {2, 3}, DType::f16);
  const auto by = [&](const PackedWeights& weights, const MatmulOptions& options = {}) {
    return [&, weights, options] { matmul(ctx(), a, weights, out, options); };
  };
  EXPECT_THAT(by(nothing), refuses("b", "holds no"));
  EXPECT_THAT(by(longer), refuses("b", "(3, 5)"));
  EXPECT_THAT(by(ones({3, 0})), refuses("b", "(3, 0)"));
  EXPECT_THAT(by(ones({2, 3, 4})), refuses("b", "grouped_matmul"));
  EXPECT_THAT(by(ones({4, 4})), refuses("out", "(2, 4)"));
  EXPECT_THAT(by(b, {.gate = dense}), refuses("gate", "packed_gate"));
  EXPECT_THAT(by(b, {.packed_gate = &longer}), refuses("packed_gate", "shape"));
  EXPECT_THAT(by(b, {.packed_gate = &nothing}), refuses("packed_gate", "holds no"));
  EXPECT_THAT(by(b, {.gate_bias = n}), refuses("gate_bias", "needs a gate"));
  EXPECT_THAT(by(b, {.residual = n, .packed_gate = &b}), refuses("residual"));
  EXPECT_THAT(by(b, {.beta = 1, .packed_gate = &b}), refuses("beta"));
  EXPECT_THAT(by(b, {.b_scale = n}), refuses("b_scale"));
  EXPECT_THAT(by(b, {.norm = InputNorm{.scale = n}}), refuses("norm.scale"));
  EXPECT_THAT([&] { matmul(ctx(), a, dense, out, {.packed_gate = &b}); }, refuses("packed_gate"));
  const DType other = is_cpu() ? DType::f64 : DType::f32;
  const Tensor wide = full(1, {2, 4}, other);
  Tensor wide_out = full(7, {2, 3}, other);
  EXPECT_THAT([&] { matmul(ctx(), wide, b, wide_out); },
              testing::ThrowsMessage<Unsupported>(testing::StartsWith("a:")));
  if (!is_cpu()) {
    Context host{Device::cpu()};
    EXPECT_THAT(by(b.copy_to(host)), refuses("b", "cpu"));
  }
  EXPECT_THAT(values(out), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(PackedMatmul);

}  // namespace
}  // namespace gemmet::test
