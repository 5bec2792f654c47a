#include "reference/fused_norm.hpp"

#include <fmt/core.h>

#include "core/strides.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

enum class Target : std::uint8_t { none, apart, x, residual };

struct FusedCase {
  /// x's, the residual's, the sum's, out's, and that of the scale and the bias.
  std::array<DType, 5> dtypes;
  Dims shape;
  bool is_centred = true;
  Target sum = Target::apart;
  Target out = Target::apart;
  int axis = -1;
  /// In the order of the first four dtypes.
  std::array<Placement, 4> placements{};
  bool has_residual = true;
  /// Empty is x's.
  Dims residual_shape{};
  bool has_terms = true;
  /// x is `mean` plus up to `spread` either way.
  double mean = 0;
  double spread = 1;
  /// What one element in a hundred is multiplied by.
  double outlier = 1;
  /// Whether the residual holds what x does.
  bool repeats_x = false;
  /// If it is not 0, every scale is this, and every bias minus this.
  double gain = 0;
};

constexpr DType f16 = DType::f16;
constexpr DType bf16 = DType::bf16;
constexpr DType f32 = DType::f32;
constexpr DType f64 = DType::f64;

class FusedNorm : public DeviceTest {
 protected:
  /// Returns the candidates that ran it.
  std::set<std::string> conform(const FusedCase& call) {
    const int rank = call.shape.size();
    const int axis = (call.axis + rank) % rank;
    SCOPED_TRACE(fmt::format("centred {} axis {} sum {} out {}", call.is_centred, axis,
                             static_cast<int>(call.sum), static_cast<int>(call.out)));
    const auto array = [&](unsigned index, const Dims& shape) {
      return Array{ctx(), call.dtypes[index], shape, call.placements[index], index + 1};
    };
    Array x = array(0, call.shape);
    x.edit([&](auto value) {
      return (value * call.spread * (value.real() > 0.98 ? call.outlier : 1)) + call.mean;
    });
    Array residual = array(1, call.residual_shape.empty() ? call.shape : call.residual_shape);
    for (const Dims& at : call.repeats_x ? detail::every_index(call.shape) : std::vector<Dims>{}) {
      write(residual.initial(), at, reference::read(x.initial(), at));
    }
    Array own_sum = array(2, call.shape);
    Array own_out = array(3, call.shape);
    const auto chosen = [&](Target target, Array& own) -> Array& {
      return target == Target::x ? x : (target == Target::residual ? residual : own);
    };
    Array& sum = chosen(call.sum, own_sum);
    Array& out = chosen(call.out, own_out);
    const Dims rows = statistics_shape(call.shape, axis);
    Array scale{ctx(), call.dtypes[4], detail::part_of(call.shape, axis, rank), {}, 5};
    Array bias{ctx(), call.dtypes[4], detail::part_of(call.shape, axis, rank), {}, 6};
    if (call.gain != 0) {
      scale.edit([&](auto) { return call.gain; });
      bias.edit([&](auto) { return -call.gain; });
    }
    Array mean{ctx(), call.dtypes[2], rows, {}, 7};
    Array inverse{ctx(), call.dtypes[0], rows, {.step = 3}, 8};
    const auto options = [&](View (Array::*side)()) {
      LayerNormOptions own{
          .axis = call.axis, .mean = (mean.*side)(), .inverse_deviation = (inverse.*side)()};
      if (call.has_terms) own.scale = (scale.*side)();
      if (call.has_terms && call.is_centred) own.bias = (bias.*side)();
      if (call.has_residual) own.residual = (residual.*side)();
      if (call.sum != Target::none) own.sum = (sum.*side)();
      return own;
    };

    std::vector<Output> outputs{{&out, {}}, {&mean, {}}, {&inverse, {}}};
    Output sums{&sum, {}};
    const LayerNormOptions on_host = options(&Array::initial);
    for (std::int64_t number = 0; number < detail::count_of(rows); ++number) {
      const reference::FusedRow row =
          reference::fused_norm(x.initial(), on_host, call.is_centred, out.initial().dtype(),
                                detail::index_at(number, rows));
      std::ranges::copy(row.values, std::back_inserter(outputs[0].expected));
      std::ranges::copy(row.sums, std::back_inserter(sums.expected));
      outputs[1].expected.push_back(row.mean);
      outputs[2].expected.push_back(row.inverse_deviation);
    }
    if (!call.is_centred) outputs.erase(outputs.begin() + 1);
    if (call.sum != Target::none) outputs.push_back(sums);
    const LayerNormOptions given = options(&Array::on_device);
    return verify_every_way(ctx(), {&x, &residual, &scale, &bias}, outputs, [&] {
      if (call.is_centred) return layer_norm(ctx(), x.on_device(), out.on_device(), given);
      rms_norm(ctx(), x.on_device(), out.on_device(),
               {given.scale, given.axis, given.epsilon, given.residual, given.sum,
                given.inverse_deviation});
    });
  }
};

TEST_P(FusedNorm, RandomDtypesLayoutsAndAliases) {
  Draw draw{43};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    const int rank = static_cast<int>(draw.between(1, 4));
    FusedCase call{{}, draw.shape(rank), draw.one_in(2)};
    const DType narrow = draw.among({f16, bf16, f16, bf16, f64});
    for (DType& dtype : call.dtypes) dtype = narrow == f64 || draw.one_in(2) ? narrow : f32;
    call.has_residual = !draw.one_in(5);
    if (call.has_residual) {
      call.sum = draw.among({Target::none, Target::apart, Target::x, Target::residual});
      call.out = draw.among({Target::apart, Target::apart, Target::x, Target::residual});
      if (call.out == call.sum) call.out = Target::apart;
    } else {
      call.sum = Target::none;
    }
    if (call.sum != Target::residual && call.out != Target::residual && draw.one_in(4)) {
      call.residual_shape = call.shape;
      call.residual_shape[draw.between(0, rank - 1)] = 1;
    }
    if (draw.one_in(2)) {
      call.axis = static_cast<int>(draw.between(0, rank - 1));
      for (Placement& placement : call.placements) placement = draw.placement(rank, {}, false);
    } else {
      call.shape[rank - 1] *= 4;
      if (!call.residual_shape.empty()) call.residual_shape[rank - 1] = call.shape[rank - 1];
    }
    call.has_terms = !draw.one_in(4);
    call.mean = draw.among({0.0, 0.0, 100.0});
    if (detail::count_of(call.shape) > 0) conform(call);
  }
}

TEST_P(FusedNorm, RowsOfEveryLength) {
  for (const bool is_centred : {true, false}) {
    for (const int size : {4, 12, 132, 197, 768, 4097, 5120, 16384, 16388}) {
      const auto ways = conform(
          {{bf16, bf16, bf16, bf16, bf16}, {3, size}, is_centred, Target::residual, Target::x});
      EXPECT_EQ(ways.contains("register_rows"), GetParam() != Device::cpu() && size <= 16384);
      conform({{f16, f32, f32, f16, f32}, {2, size}, is_centred, Target::residual});
    }
    conform({{f64, f64, f64, f64, f64}, {2, 9000}, is_centred, Target::x});
    conform({{f32, f32, f32, bf16, bf16},
             {2, 3, 5000},
             is_centred,
             Target::x,
             Target::apart,
             1,
             {Placement{.gap = 4}}});
  }
}

TEST_P(FusedNorm, StaysAccurateForLargeMeansAndExtremeValues) {
  for (const bool is_centred : {true, false}) {
    for (const Target sum : {Target::none, Target::x}) {
      for (const auto& [mean, spread] :
           {std::pair{1e6, 1.0}, {0.7, 1.0}, {0.9, 1.0}, {0.0, 3e38}, {3e38, 1e35}, {1e30, 0.0}}) {
        for (const int size : {300, 4100}) {
          conform({.dtypes = {f32, bf16, f32, f32, f32},
                   .shape = {2, size},
                   .is_centred = is_centred,
                   .sum = sum,
                   .mean = mean,
                   .spread = spread});
        }
      }
    }
  }
}

TEST_P(FusedNorm, RowsWhoseSquaresOverflowLieAmongOthers) {
  for (const bool is_centred : {true, false}) {
    for (const int size : {27, 28, 600}) {
      conform({.dtypes = {f32, bf16, f32, bf16, bf16},
               .shape = {50, size},
               .is_centred = is_centred,
               .sum = Target::x,
               .outlier = 1e30});
    }
  }
}

TEST_P(FusedNorm, WithoutASumXPlusTheResidualMayPassTheLargestNumber) {
  for (const DType dtype : {bf16, f32, f64}) {
    const double huge = dtype == f64 ? 1.5e308 : 3e38;
    for (const bool is_centred : {true, false}) {
      for (const int size : {4, 27, 600, 9000}) {
        // In most rows of the shorter sizes, no element is an outlier.
        conform({.dtypes = {dtype, dtype, dtype, dtype, dtype},
                 .shape = {size < 600 ? 50 : 2, size},
                 .is_centred = is_centred,
                 .sum = Target::none,
                 .out = size == 600 ? Target::x : Target::apart,
                 .spread = size == 600 ? huge : 1e10,
                 .outlier = size == 600 ? 1 : huge / 1e10,
                 .repeats_x = true});
      }
    }
  }
  const Tensor x = tensor({0x1p127F, -0x1p127F, 0x1p127F, -0x1p127F}, {1, 4});
  Tensor out = full(7, {1, 4});
  rms_norm(ctx(), x, out, {.residual = x});
  EXPECT_THAT(values(out), ElementsAre(1, -1, 1, -1));
}

TEST_P(FusedNorm, TheBiasMayBringAProductWithTheScaleBackInRange) {
  for (const int size : {5, 197, 1024}) {
    for (const double mean : {0, 100}) {
      conform(
          {.dtypes = {f32, bf16, f32, f32, f32}, .shape = {4, size}, .mean = mean, .gain = 3e38});
    }
    conform({.dtypes = {f64, f64, f64, f64, f64}, .shape = {4, size}, .gain = 1.6e308});
  }
}

TEST_P(FusedNorm, ExactWhereTheDeviationIsAPowerOfTwo) {
  for (const auto& dtypes :
       {std::pair{f16, f16}, {bf16, bf16}, {bf16, f32}, {f32, f32}, {f64, f64}}) {
    const DType narrow = dtypes.first;
    for (const std::int64_t size : {2, 64, 4096, 32768}) {
      for (const bool is_centred : {true, false}) {
        const Dims shape{2, size};
        Array x{ctx(), narrow, shape, {}, 1};
        Array residual{ctx(), dtypes.second, shape, {}, 2};
        Array scale{ctx(), narrow, {size}, {}, 3};
        Array sum{ctx(), dtypes.second, shape, {}, 4};
        Array out{ctx(), narrow, shape, {}, 5};
        x.make_integers(50);
        scale.make_integers(50);
        // Each sum is 4 above its row's centre, or 4 below.
        const auto sign = [](const Dims& at) { return (at[0] + at[1]) % 2 == 0 ? 1.0 : -1.0; };
        const auto sum_at = [&](const Dims& at) { return (is_centred ? 7 : 0) + (4 * sign(at)); };
        for (const Dims& at : detail::every_index(shape)) {
          write(residual.initial(), at, sum_at(at) - reference::read(x.initial(), at).real());
        }
        const std::vector outputs{
            expecting(sum, [&](const Dims& at) { return reference::Expected{sum_at(at)}; }),
            expecting(out, [&](const Dims& at) {
              return reference::Expected{sign(at) * reference::read(scale.initial(), {at[1]})};
            })};
        const LayerNormOptions given{.scale = scale.on_device(),
                                     .epsilon = 0,
                                     .residual = residual.on_device(),
                                     .sum = sum.on_device()};
        verify_every_way(ctx(), {&x, &residual, &scale}, outputs, [&] {
          if (is_centred) return layer_norm(ctx(), x.on_device(), out.on_device(), given);
          rms_norm(ctx(), x.on_device(), out.on_device(),
                   {given.scale, given.axis, given.epsilon, given.residual, given.sum});
        });
      }
    }
  }
}

TEST_P(FusedNorm, NormalisesWhatSumHolds) {
  // bf16 rounds 257 to 256, and so the row becomes constant.
  for (const int size : {2, 64}) {
    const Tensor x = full(256, {size}, bf16);
    Tensor residual = full(0, {size}, bf16);
    fill(ctx(), 1, residual.slice(0, 0, size / 2));
    Tensor out = full(7, {size}, bf16);
    Tensor narrow = full(7, {size}, bf16);
    layer_norm(ctx(), x, out, {.residual = residual, .sum = narrow});
    EXPECT_THAT(values(narrow), Each(256));
    EXPECT_THAT(values(out), Each(0));
    Tensor wide = full(7, {size});
    for (const std::optional<View>& sum : {std::optional<View>{wide}, std::optional<View>{}}) {
      fill(ctx(), 7, out);
      layer_norm(ctx(), x, out, {.residual = residual, .sum = sum});
      EXPECT_EQ(values(out).front(), 1);
      EXPECT_EQ(values(out).back(), -1);
    }
    EXPECT_EQ(values(wide).front(), 257);
  }
}

TEST_P(FusedNorm, NanReachesItsOwnSumAndItsOwnRowAlone) {
  Tensor x = tensor({1, 1, 1, 1, 1, 1, 1, 1}, {2, 4});
  Tensor residual = tensor({0, NAN, 2, 3, 2, -4, 2, -4}, {2, 4});
  rms_norm(ctx(), x, x, {.epsilon = 0, .residual = residual, .sum = residual});
  EXPECT_THAT(values(residual), ElementsAre(1, IsNan(), 3, 4, 3, -3, 3, -3));
  EXPECT_THAT(values(x.select(0, 0)), Each(IsNan()));
  EXPECT_THAT(values(x.select(0, 1)),
              testing::Pointwise(testing::DoubleNear(1e-6), std::vector<double>{1, -1, 1, -1}));
}

TEST_P(FusedNorm, RefusesBadCalls) {
  Tensor x = full(7, {2, 4});
  Tensor out = full(7, {2, 4});
  Tensor row = full(7, {4});
  Tensor halves = full(7, {2, 4}, f16);
  Tensor brains = full(7, {2, 4}, bf16);
  Tensor doubles = full(7, {2, 4}, f64);
  const auto call = [&](const ConstView& input, const View& result, const RmsNormOptions& options) {
    return [=, this] { rms_norm(ctx(), input, result, options); };
  };
  EXPECT_THAT(call(x, out, {.sum = x}), refuses("sum", "needs a residual"));
  EXPECT_THAT(call(x, out, {.residual = row, .sum = row}), refuses("sum", "shape"));
  EXPECT_THAT(call(x, out, {.residual = row.slice(0, 0, 3)}), refuses("residual", "broadcast"));
  EXPECT_THAT(call(x, out, {.residual = row, .sum = out}), refuses("sum", "overlaps out"));
  EXPECT_THAT(call(x, x, {.residual = row, .sum = x}), refuses("sum", "overlaps out"));
  EXPECT_THAT(call(x, out, {.residual = x.select(0, 0), .sum = x}),
              refuses("sum", "overlaps residual"));
  EXPECT_THAT(call(x, out, {.residual = row, .sum = x.slice(0, 1, -1, -1)}),
              refuses("sum", "overlaps x"));
  EXPECT_THAT(call(x, brains, {.residual = halves}), refuses("out", "residual of f16"));
  EXPECT_THAT(call(halves, brains, {}), refuses("out", "f16 or f32"));
  EXPECT_THAT(call(x, doubles, {}), refuses("out", "f32, f16 or bf16"));
  EXPECT_THAT(call(doubles, out, {}), refuses("out", "f64"));
  for (Tensor* array : {&x, &out, &row, &halves, &brains, &doubles}) {
    EXPECT_THAT(values(*array), Each(7));
  }
}

GEMMET_ON_CPU_AND_CUDA(FusedNorm);

}  // namespace
}  // namespace gemmet::test
