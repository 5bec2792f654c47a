#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/layers.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::IsNan;

struct NormCase {
  DType dtype = DType::f32;
  Dims shape;
  bool is_centred = true;
  int axis = -1;
  /// x is `mean` plus up to `spread` either way.
  double mean = 0;
  double spread = 1;
  double epsilon = 1e-5;
  Placement x{};
  /// None is in place.
  std::optional<Placement> out = Placement{};
  std::optional<Term> scale = Term{};
  std::optional<Term> bias = Term{};
  bool has_wide_terms = false;
  /// What one element in a hundred is multiplied by.
  double outlier = 1;
  /// If it is not 0, every scale is this, and every bias minus this.
  double gain = 0;
};

class Norm : public DeviceTest {
 protected:
  std::unique_ptr<Array> term(const NormCase& call, const std::optional<Term>& given,
                              const Dims& usual, unsigned seed) {
    if (!given) return nullptr;
    return std::make_unique<Array>(
        ctx(), call.has_wide_terms ? detail::accumulator_of(call.dtype) : call.dtype,
        given->shape.empty() ? usual : given->shape, given->placement, seed);
  }

  static std::optional<ConstView> view_of(const std::unique_ptr<Array>& array,
                                          View (Array::*side)()) {
    return array ? std::optional<ConstView>{((*array).*side)()} : std::nullopt;
  }

  void conform_rows(const NormCase& call) {
    const int rank = call.shape.size();
    const int axis = (call.axis + rank) % rank;
    SCOPED_TRACE(fmt::format("centred {} axis {} mean {} spread {}", call.is_centred, axis,
                             call.mean, call.spread));
    Array x{ctx(), call.dtype, call.shape, call.x, 1};
    x.edit([&](auto value) {
      return (value * call.spread * (value.real() > 0.98 ? call.outlier : 1)) + call.mean;
    });
    Array separate{ctx(), call.dtype, call.shape, call.out.value_or(Placement{}), 2};
    Array& out = call.out ? separate : x;
    const Dims row_shape = detail::part_of(call.shape, axis, rank);
    const auto scale = term(call, call.scale, row_shape, 3);
    const auto bias = term(call, call.is_centred ? call.bias : std::nullopt, row_shape, 4);
    if (call.gain != 0) {
      scale->edit([&](auto) { return call.gain; });
      bias->edit([&](auto) { return -call.gain; });
    }
    const auto mean = term(call, Term{}, statistics_shape(call.shape, axis), 5);
    const auto inverse = term(call, Term{{}, {.step = 3}}, detail::part_of(call.shape, 0, axis), 6);
    const auto options = [&](View (Array::*side)()) {
      return LayerNormOptions{view_of(scale, side), view_of(bias, side), call.axis,
                              call.epsilon,         ((*mean).*side)(),   ((*inverse).*side)()};
    };
    std::vector<Output> outputs{{&out, {}}, {mean.get(), {}}, {inverse.get(), {}}};
    const Dims rows = statistics_shape(call.shape, axis);
    for (std::int64_t number = 0; number < detail::count_of(rows); ++number) {
      const reference::NormalisedRow row = reference::norm(
          x.initial(), options(&Array::initial), call.is_centred, detail::index_at(number, rows));
      std::ranges::copy(row.values, std::back_inserter(outputs[0].expected));
      outputs[1].expected.push_back(row.mean);
      outputs[2].expected.push_back(row.inverse_deviation);
    }
    if (!call.is_centred) outputs.erase(outputs.begin() + 1);
    const LayerNormOptions given = options(&Array::on_device);
    verify_every_way(ctx(), {&x, scale.get(), bias.get()}, outputs, [&] {
      if (call.is_centred) return layer_norm(ctx(), x.on_device(), out.on_device(), given);
      rms_norm(ctx(), x.on_device(), out.on_device(),
               {.scale = given.scale,
                .axis = given.axis,
                .epsilon = given.epsilon,
                .inverse_deviation = given.inverse_deviation});
    });
  }

  void conform_batch(const NormCase& call) {
    Array x{ctx(), call.dtype, call.shape, call.x, 1};
    Array separate{ctx(), call.dtype, call.shape, call.out.value_or(Placement{}), 2};
    Array& out = call.out ? separate : x;
    const Dims channels{call.shape[1]};
    const auto scale = term(call, call.scale, channels, 3);
    const auto bias = term(call, call.bias, channels, 4);
    const auto mean = term(call, Term{}, channels, 5);
    const auto variance = term(call, Term{{}, {.step = 2}}, channels, 6);
    for (Array* array : {&x, mean.get()}) {
      array->edit([&](auto value) { return (value * call.spread) + call.mean; });
    }
    variance->edit([&](auto value) { return std::abs(value.real()) * call.spread * call.spread; });
    const auto options = [&](View (Array::*side)()) {
      return BatchNormOptions{view_of(scale, side), view_of(bias, side), call.epsilon};
    };
    const BatchNormOptions on_host = options(&Array::initial);
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::batch_norm(x.initial(), mean->initial(), variance->initial(), on_host,
                                   index);
    });
    verify_every_way(ctx(), {&x, scale.get(), bias.get(), mean.get(), variance.get()}, {expected},
                     [&] {
                       batch_norm(ctx(), x.on_device(), mean->on_device(), variance->on_device(),
                                  out.on_device(), options(&Array::on_device));
                     });
  }
};

NormCase draw_case(Draw& draw, int rank, const Placement& usual) {
  NormCase call{real_dtypes[draw.between(0, 3)], draw.shape(rank), draw.one_in(2)};
  call.mean = draw.among({0.0, 0.0, 100.0});
  call.out = draw.one_in(4) ? std::nullopt : std::optional{draw.placement(rank, usual, false)};
  call.x = draw.placement(rank, usual, call.out.has_value());
  for (std::optional<Term>* term : {&call.scale, &call.bias}) {
    *term = Term{{}, {.offset = draw.among({0, 0, 1, 4}), .step = draw.among({1, 1, 1, 2})}};
    if (draw.one_in(4)) term->reset();
  }
  call.has_wide_terms = draw.one_in(2);
  return call;
}

TEST_P(Norm, RandomRowsAndLayouts) {
  Draw draw{41};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    const int rank = static_cast<int>(draw.between(1, 4));
    NormCase call = draw_case(draw, rank, {});
    call.axis = draw.one_in(2) ? -1 : static_cast<int>(draw.between(0, rank - 1));
    if (call.axis == 0 && call.shape[0] == 0) continue;
    if (call.scale && draw.one_in(4)) {
      call.scale->shape = call.shape;
      call.scale->shape[static_cast<int>(draw.between(0, rank - 1))] = 1;
    }
    conform_rows(call);
  }
}

TEST_P(Norm, TheBiasMayBringAProductWithTheScaleBackInRange) {
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
    for (const int size : {5, 24, 197, 1024, 40000}) {
      for (const std::int64_t step : {1, 2}) {
        conform_rows({.dtype = dtype,
                      .shape = {size < 1000 ? 9 : 1, size},
                      .x = {.step = step},
                      .has_wide_terms = size == 197,
                      .gain = dtype == DType::f64 ? 1.6e308 : 3e38});
      }
    }
  }
}

TEST_P(Norm, RowsOfEveryLength) {
  for (const DType dtype : real_dtypes) {
    for (const int size : {1, 10, 197, 768, 4096, 50257}) {
      conform_rows({dtype, {3, size}, true});
      conform_rows({.dtype = dtype,
                    .shape = {3, size},
                    .is_centred = false,
                    .x = {.gap = 1},
                    .has_wide_terms = true});
    }
  }
  for (const DType dtype : real_dtypes) {
    const Placement across{.order = {0, 2, 1}};
    conform_rows({.dtype = dtype, .shape = {2, 328, 96}, .x = across, .out = across});
    conform_rows({dtype, {701, 21}});
    conform_rows({dtype, {4000, 32}});
  }
  conform_rows({.shape = {2, 420'003}, .out = std::nullopt});
  conform_rows({.dtype = DType::bf16, .shape = {9000, 136}});
}

TEST_P(Norm, RowsShorterThanAVector) {
  for (const DType dtype : real_dtypes) {
    for (int size = 2; size <= 7; ++size) {
      for (const bool is_centred : {true, false}) {
        conform_rows({dtype, {19, size}, is_centred});
        conform_rows({.dtype = dtype,
                      .shape = {2, 9, size},
                      .is_centred = is_centred,
                      .x = {.gap = 1},
                      .out = std::nullopt,
                      .has_wide_terms = true});
      }
    }
  }
}

TEST_P(Norm, StayAccurateForLargeMeansAndExtremeValues) {
  for (const bool is_centred : {true, false}) {
    for (const int size : {2, 300, 20'000}) {
      const auto with = [&](DType dtype, double mean, double spread, double epsilon) {
        conform_rows({dtype, {2, size}, is_centred, -1, mean, spread, epsilon});
      };
      with(DType::f32, 1e4, 1e-2, 1e-5);
      with(DType::f32, 1e6, 0.1, 1e-5);
      with(DType::f32, 0, 3e38, 1e-5);
      with(DType::f32, 3e38, 1e35, 1e-5);
      with(DType::f32, 1e30, 0, 1e-5);
      with(DType::f32, 0, 1e-30, 0);
      with(DType::f32, 0, 1e-30, 1e-5);
      with(DType::f32, 0, 0, 1e-5);
      with(DType::bf16, 0, 1e38, 1e-5);
      with(DType::f16, 60000, 100, 1e-5);
      with(DType::f64, 1e12, 1e-2, 1e-9);
      with(DType::f64, 0, 1e308, 1e-5);
    }
  }
  conform_batch({.shape = {2, 8, 4, 4}, .mean = 1e4, .spread = 1e-2});
  // A mean just within a deviation of 0, and one just beyond.
  for (const double mean : {0.5, 0.7}) conform_rows({DType::f32, {8, 1000}, true, -1, mean});
}

TEST_P(Norm, RowsWhoseSquaresOverflowLieAmongOthers) {
  for (const bool is_centred : {true, false}) {
    conform_rows(
        {.shape = {3, 50, 27}, .is_centred = is_centred, .x = {.gap = 2}, .outlier = 1e30});
    conform_rows(
        {.shape = {50, 27}, .is_centred = is_centred, .out = std::nullopt, .outlier = 1e30});
    conform_rows(
        {.dtype = DType::f64, .shape = {50, 27}, .is_centred = is_centred, .outlier = 1e200});
  }
}

TEST_P(Norm, NanSpreadsThroughItsOwnRowAlone) {
  Tensor x = tensor({1, NAN, 3, -3}, {2, 2});
  Tensor mean = full(7, {2});
  layer_norm(ctx(), x, x, {.epsilon = 0});
  EXPECT_THAT(values(x), testing::ElementsAre(IsNan(), IsNan(), 1, -1));
  layer_norm(ctx(), x.slice(1, 0, 0), x.slice(1, 0, 0), {.mean = mean});
  EXPECT_THAT(values(mean), Each(IsNan()));
}

TEST_P(Norm, BatchNormOfRandomLayouts) {
  Draw draw{42};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    const int rank = static_cast<int>(draw.between(2, 5));
    conform_batch(
        draw_case(draw, rank, draw.one_in(2) || rank == 2 ? Placement{} : channels_last(rank)));
  }
  for (const DType dtype : real_dtypes) {
    for (const Dims& shape : {Dims{9, 16, 7, 7}, {1, 8, 30, 30}, {3, 600, 1, 3}, {29, 3, 1, 3}}) {
      conform_batch({dtype, shape});
      conform_batch({.dtype = dtype, .shape = shape, .x = channels_last(), .out = channels_last()});
    }
  }
}

TEST_P(Norm, RefuseBadCalls) {
  const Tensor x = full(1, {2, 4});
  Tensor out = full(7, {2, 4});
  Tensor two = full(7, {2});
  Tensor four = full(7, {4});
  const Tensor halves = full(1, {4}, DType::f16);
  EXPECT_THAT([&] { layer_norm(ctx(), x, out, {.scale = two}); }, refuses("scale", "broadcast"));
  EXPECT_THAT([&] { batch_norm(ctx(), x, four, four, out, {.bias = halves}); },
              refuses("bias", "f16"));
  EXPECT_THAT([&] { layer_norm(ctx(), x, out, {.axis = 2}); }, refuses("axis"));
  EXPECT_THAT([&] { layer_norm(ctx(), x, out, {.mean = four}); }, refuses("mean", "shape"));
  EXPECT_THAT([&] { layer_norm(ctx(), x, out, {.mean = two, .inverse_deviation = two}); },
              refuses("inverse_deviation", "overlaps mean"));
  EXPECT_THAT([&] { layer_norm(ctx(), x, out, {.mean = out.slice(1, 0, 1)}); },
              refuses("mean", "overlaps out"));
  EXPECT_THAT([&] { rms_norm(ctx(), x, out, {.scale = out}); }, refuses("out", "overlaps scale"));
  EXPECT_THAT([&] { rms_norm(ctx(), x, out, {.epsilon = -1}); }, refuses("epsilon"));
  EXPECT_THAT([&] { rms_norm(ctx(), x, out, {.epsilon = NAN}); }, refuses("epsilon"));
  EXPECT_THAT([&] { rms_norm(ctx(), x, out, {.epsilon = 1e39}); }, refuses("epsilon", "f32"));
  EXPECT_THAT([] { statistics_shape({-3, 2}); }, refuses("x", "negative"));
  EXPECT_THAT([&] { batch_norm(ctx(), x, four, two, out); }, refuses("variance", "(4)"));
  EXPECT_THAT([&] { batch_norm(ctx(), two, two, two, two); }, refuses("x"));
  EXPECT_THAT(values(out), Each(7));
  EXPECT_THAT(values(two), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(Norm);

}  // namespace
}  // namespace gemmet::test
