#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "reference/layers.hpp"
#include "reference/row_gradients.hpp"
#include "support/candidates.hpp"
#include "support/draw.hpp"
#include "support/index_test.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

enum class Overwritten : std::uint8_t { nothing, dout, dsum };

struct NormGradientCase {
  DType dtype;
  Dims shape;
  bool is_centred = true;
  int axis = -1;
  /// Empty is a row's. One with no shape is absent.
  std::optional<Dims> scale = Dims{};
  std::optional<Dims> bias = Dims{};
  /// Empty is x's.
  std::optional<Dims> residual = std::nullopt;
  bool has_sum = false;
  bool has_dsum = false;
  bool accumulate = false;
  /// By dx.
  Overwritten overwritten = Overwritten::nothing;
  /// Bits for dx, dscale, dbias and dresidual.
  unsigned wanted = 0b1111;
  /// Bits for what is f32 beside 16 bits: x, dout, the residual, the sum and dsum, the parameters,
  /// and their gradients.
  unsigned wide = 0;
  /// x is `mean` plus up to `spread` either way.
  double mean = 0;
  double spread = 1;
  double epsilon = 1e-5;
  /// If there is one, it lays the arrays out.
  Draw* draw = nullptr;
  /// As in a Placement.
  unsigned dout_repeats = 0;
};

class NormBackward : public IndexTest {
 protected:
  void backward(bool is_centred, const ConstView& x, const ConstView& dout,
                const RowNormGradients& gradients, const LayerNormOptions& options) {
    if (is_centred) return layer_norm_backward(ctx(), x, dout, gradients, options);
    rms_norm_backward(
        ctx(), x, dout, gradients,
        {options.scale, options.axis, options.epsilon, options.residual, options.sum});
  }

  /// Returns the candidates that ran it.
  std::set<std::string> conform(const NormGradientCase& call) {
    const int rank = call.shape.size();
    SCOPED_TRACE(fmt::format("centred {} axis {} sum {} dsum {} accumulate {} wanted {:b} mean {}",
                             call.is_centred, call.axis, call.has_sum, call.has_dsum,
                             call.accumulate, call.wanted, call.mean));
    unsigned seed = 0;
    const auto array = [&](unsigned wide_bits, const Dims& shape, bool is_input) {
      return Array{
          ctx(), (call.wide & wide_bits) != 0 ? detail::accumulator_of(call.dtype) : call.dtype,
          shape,
          call.draw != nullptr ? call.draw->placement(shape.size(), {}, is_input) : Placement{},
          ++seed};
    };
    const auto shape_of = [](const std::optional<Dims>& given, const Dims& usual) {
      return given && !given->empty() ? *given : usual;
    };
    const Dims row = detail::part_of(call.shape, (call.axis + rank) % rank, rank);
    const bool has_bias = call.bias && call.is_centred;
    Array x = array(1, call.shape, true);
    Array dout = call.dout_repeats != 0
                     ? Array{ctx(), call.dtype, call.shape, {.repeated = call.dout_repeats}, ++seed}
                     : array(call.overwritten == Overwritten::dout ? 1 : 2, call.shape, false);
    Array residual = array(4, shape_of(call.residual, call.shape), true);
    Array sum = array(8, call.shape, false);
    Array dsum = array(call.overwritten == Overwritten::dsum ? 1 : 8, call.shape, false);
    Array scale = array(16, shape_of(call.scale, row), true);
    Array bias = array(16, shape_of(call.bias, row), true);
    Array own_dx = array(1, call.shape, false);
    Array dresidual = array(4, residual.initial().shape(), false);
    Array dscale = array(48, scale.initial().shape(), false);
    Array dbias = array(48, bias.initial().shape(), false);
    Array& dx = *std::array{&own_dx, &dout, &dsum}[static_cast<std::size_t>(call.overwritten)];
    x.edit([&](auto value) { return call.has_sum ? NAN : (value * call.spread) + call.mean; });
    residual.edit([&](auto value) { return call.has_sum ? NAN : value * call.spread; });

    const auto arguments = [&](View (Array::*side)()) {
      const auto given = [&](bool is_given, Array& one) {
        return is_given ? std::optional{(one.*side)()} : std::nullopt;
      };
      return std::pair{RowNormGradients{given((call.wanted & 1U) != 0, dx),
                                        given((call.wanted & 2U) != 0 && call.scale, dscale),
                                        given((call.wanted & 4U) != 0 && has_bias, dbias),
                                        given((call.wanted & 8U) != 0 && call.residual, dresidual),
                                        given(call.has_dsum, dsum), call.accumulate},
                       LayerNormOptions{.scale = given(call.scale.has_value(), scale),
                                        .bias = given(has_bias, bias),
                                        .axis = call.axis,
                                        .epsilon = call.epsilon,
                                        .residual = given(call.residual.has_value(), residual),
                                        .sum = given(call.has_sum, sum)}};
    };
    const auto on_host = arguments(&Array::initial);
    const auto right = reference::norm_backward(x.initial(), dout.initial(), on_host.first,
                                                on_host.second, call.is_centred);
    std::vector<Output> outputs{{&dx, right.dx},
                                {&dscale, right.dscale},
                                {&dbias, right.dbias},
                                {&dresidual, right.dresidual}};
    std::erase_if(outputs, [](const Output& output) { return output.expected.empty(); });
    const auto given = arguments(&Array::on_device);
    const auto run = [&] {
      backward(call.is_centred, x.on_device(), dout.on_device(), given.first, given.second);
    };
    if (detail::count_of(call.shape) > 0) {
      return verify_every_way(ctx(), {&x, &dout, &residual, &sum, &dsum, &scale, &bias}, outputs,
                              run);
    }
    // It only fills the gradients.
    verify(outputs, "an empty call", run);
    return {};
  }
};

/// Some last dimensions of `shape`, with some of those 1.
Dims broadcast_shape(const Dims& shape, Draw& draw) {
  Dims own =
      detail::part_of(shape, static_cast<int>(draw.between(0, shape.size() - 1)), shape.size());
  for (std::int64_t& size : own) size = draw.one_in(3) ? 1 : size;
  return own;
}

TEST_P(NormBackward, RandomOptionsDtypesAndLayouts) {
  Draw draw{211};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    const int rank = static_cast<int>(draw.between(1, 4));
    NormGradientCase call{real_dtypes[draw.between(0, 3)], draw.shape(rank), !draw.one_in(3)};
    if (draw.one_in(2)) call.axis = static_cast<int>(draw.between(0, rank - 1));
    if (draw.one_in(2)) {
      call.draw = &draw;
    } else if (detail::count_of(call.shape) < 1000) {
      call.shape[-1] *= 4;
    }
    if (draw.one_in(3)) call.scale = broadcast_shape(call.shape, draw);
    call.bias = draw.one_in(5) ? broadcast_shape(call.shape, draw) : call.scale;
    if (draw.one_in(6)) call.scale.reset();
    if (draw.one_in(6)) call.bias.reset();
    if (draw.one_in(2)) call.residual = draw.one_in(3) ? broadcast_shape(call.shape, draw) : Dims{};
    call.has_sum = call.residual && draw.one_in(2);
    call.overwritten = static_cast<Overwritten>(draw.among({0, 0, 1, 2}));
    call.has_dsum = call.overwritten == Overwritten::dsum || draw.one_in(3);
    call.accumulate = draw.one_in(3);
    if (draw.one_in(3)) call.wanted = static_cast<unsigned>(draw.between(0, 15));
    if (draw.one_in(2)) call.wide = static_cast<unsigned>(draw.between(0, 63));
    call.mean = draw.among({0.0, 0.0, 100.0});
    conform(call);
  }
}

TEST_P(NormBackward, RowsOfEveryLength) {
  for (const int size : {1, 4, 63, 64, 197, 768, 1024, 2500, 4096, 4099, 9216, 12292}) {
    const int rows = (is_cpu() ? 1 : 40) * 9000 / size;
    const auto ways = conform({DType::bf16, {std::clamp(rows, 2, 9000), size}, size % 3 != 1});
    EXPECT_TRUE(ways.contains(is_cpu() ? "rows" : "pipelined_rows") || size > 9216);
  }
  conform(
      {.dtype = DType::f16, .shape = {2, 9000}, .residual = Dims{}, .has_dsum = true, .wide = 63});
  conform({.dtype = DType::f64, .shape = {2, 2, 2100}, .axis = 1, .scale = Dims{2100}});
  if (is_cpu()) return;
  for (const int size : {20001, 65536, 80000}) conform({DType::bf16, {19, size}});
}

TEST_P(NormBackward, RowsThatAreSplitAmongBlocks) {
  if (is_cpu()) GTEST_SKIP() << "only a GPU splits them";
  EXPECT_TRUE(conform({DType::bf16, {2, 1'100'004}}).contains("split_rows"));
  conform({.dtype = DType::f32, .shape = {7, 100'003}, .is_centred = false, .accumulate = true});
  const Dims parameters{2, 1, 9000};
  for (const std::int64_t rows : {1, 9}) {
    conform({.dtype = DType::f16,
             .shape = {2, rows, 9000},
             .scale = parameters,
             .bias = parameters,
             .residual = Dims{},
             .has_dsum = true,
             .accumulate = true,
             .overwritten = Overwritten::dout,
             .wide = 0b101100});
  }
}

TEST_P(NormBackward, ThePipelineWrapsRoundManyTimes) {
  if (is_cpu()) GTEST_SKIP() << "only a GPU has one";
  // Several trips for each of an H100's blocks. A small workspace takes many more, on a few blocks.
  conform({.dtype = DType::bf16, .shape = {16001, 36}, .overwritten = Overwritten::dout});
  conform({.dtype = DType::bf16, .shape = {2700, 4096}, .is_centred = false});
  ctx().set_workspace_limit(200'000);
  conform({.dtype = DType::f32, .shape = {25, 12292}, .has_dsum = true});
  conform({.dtype = DType::f16, .shape = {3000, 301}, .residual = Dims{}});
}

TEST_P(NormBackward, ManyShortRowsAndABroadcastDout) {
  const std::int64_t rows = is_cpu() ? 50 : 40'001;
  conform({DType::bf16, {rows, 5}});
  conform({DType::f32, {rows, 12}});
  for (const std::int64_t size : {24, 128, 501}) {
    for (const unsigned repeats : {0b01U, 0b11U}) {
      conform({.dtype = DType::bf16, .shape = {30, size}, .dout_repeats = repeats});
    }
  }
}

TEST_P(NormBackward, ParametersThatVaryWithTheBatchNeedNoOtherSum) {
  for (const std::int64_t batch : {2, 40}) {
    const Dims parameters{batch, 1, 48};
    const auto ways =
        conform({DType::bf16, {batch, 400 / batch, 48}, true, -1, parameters, parameters});
    EXPECT_FALSE(ways.contains("sum_gradients"));
  }
}

TEST_P(NormBackward, ASmallWorkspaceMakesItSlower) {
  for (const std::size_t limit : {0, 40'000}) {
    ctx().set_workspace_limit(limit);
    conform({.dtype = DType::bf16, .shape = {8, 2100}, .overwritten = Overwritten::dout});
    EXPECT_LE(ctx().workspace_size(), limit);
  }
  // Scratch for all the rows of these would not fit.
  conform(
      {.dtype = DType::bf16, .shape = {37, 5, 64}, .residual = Dims{5, 64}, .accumulate = true});
  conform({.dtype = DType::f32, .shape = {3, 101, 64}, .scale = Dims{101, 1}, .accumulate = true});
  EXPECT_LE(ctx().workspace_size(), 40'000);
}

TEST_P(NormBackward, StaysAccurateForLargeMeansAndExtremeValues) {
  const std::pair<double, double> means_and_spreads[] = {{1e6, 1},       {0.7, 1},  {0, 3e38},
                                                         {3e38, 1e35},   {1e30, 0}, {0, 1e-30},
                                                         {1e-20, 1e-25}, {0, 1e12}};
  for (const bool is_centred : {true, false}) {
    for (const auto& [mean, spread] : means_and_spreads) {
      for (const int size : {12, 300, 4100}) {
        if (is_cpu() && size > 300) break;
        conform({.dtype = DType::f32,
                 .shape = {3, size},
                 .is_centred = is_centred,
                 .residual = mean == 0 ? std::optional{Dims{}} : std::nullopt,
                 .mean = mean,
                 .spread = spread,
                 .epsilon = spread > 0 && spread < 1 ? 0 : 1e-5});
      }
    }
    for (const double spread : {1e-290, 1e300}) {
      conform({.dtype = DType::f64,
               .shape = {3, 40},
               .is_centred = is_centred,
               .mean = 9 * spread,
               .spread = spread,
               .epsilon = 0});
    }
  }
}

TEST_P(NormBackward, ExactWhereTheDeviationIsAPowerOfTwo) {
  const auto check = [&](DType dtype, const Dims& shape, bool is_centred) {
    const Dims row{shape[1]};
    Array x{ctx(), dtype, shape, {}, 1};
    Array dout{ctx(), dtype, shape, {}, 2};
    Array scale{ctx(), dtype, row, {}, 3};
    Array dx{ctx(), dtype, shape, {}, 4};
    Array dscale{ctx(), detail::accumulator_of(dtype), row, {}, 5};
    Array dbias{ctx(), detail::accumulator_of(dtype), row, {}, 6};
    for (Array* integers : {&dout, &scale}) integers->make_integers(shape[1] > 64 ? 3 : 9);
    const auto sign = [](const Dims& at) { return (at[0] + at[1]) % 2 == 0 ? 1.0 : -1.0; };
    for (const Dims& at : detail::every_index(shape)) {
      write(x.initial(), at, (is_centred ? 7 : 0) + (4 * sign(at)));
    }
    const auto arguments = [&](View (Array::*side)()) {
      const auto if_centred = [&](Array& one) {
        return is_centred ? std::optional{(one.*side)()} : std::nullopt;
      };
      return std::pair{
          RowNormGradients{(dx.*side)(), (dscale.*side)(), if_centred(dbias)},
          LayerNormOptions{.scale = (scale.*side)(), .bias = if_centred(scale), .epsilon = 0}};
    };
    const auto on_host = arguments(&Array::initial);
    const auto right = reference::norm_backward(x.initial(), dout.initial(), on_host.first,
                                                on_host.second, is_centred);
    std::vector<Output> outputs{{&dx, right.dx}, {&dscale, right.dscale}};
    if (is_centred) outputs.push_back({&dbias, right.dbias});
    for (Output& output : outputs) {
      for (reference::Expected& expected : output.expected) {
        expected = reference::converted(expected.value, output.array->initial().dtype());
      }
    }
    const auto given = arguments(&Array::on_device);
    verify_every_way(ctx(), {&x, &dout, &scale}, outputs, [&] {
      backward(is_centred, x.on_device(), dout.on_device(), given.first, given.second);
    });
  };
  for (const DType dtype : real_dtypes) {
    for (const bool is_centred : {true, false}) {
      check(dtype, {70, 64}, is_centred);
      // Rows of several chunks or blocks, and sums over several threads' or blocks' rows.
      check(dtype, {5, is_cpu() ? 4096 : 32768}, is_centred);
      if (!is_cpu()) check(dtype, {700, 256}, is_centred);
    }
  }
}

TEST_P(NormBackward, ManyRowsOfTwoDimensions) {
  const Dims shape{65537, 2, 2};
  const Tensor x = tensor({-1, 1, 1, -1}, {2, 2});
  const Tensor ones = full(1, shape);
  Tensor dx = full(7, shape);
  Tensor dbias = full(7, {2, 2});
  layer_norm_backward(ctx(), x.broadcast_to(shape), ones, {.dx = dx, .dbias = dbias},
                      {.bias = x, .axis = 1, .epsilon = 0});
  EXPECT_THAT(values(dbias), Each(65537));
  EXPECT_EQ(values(dx), Floats(std::size_t{4} * 65537));
}

TEST_P(NormBackward, AConstantRowHasOnlyEpsilon) {
  for (const float constant : {0.0F, 1e30F}) {
    Tensor dx = full(7, {4});
    layer_norm_backward(ctx(), kept(full(constant, {4})), kept(tensor({4, 0, 0, 0}, {4})), {dx},
                        {.epsilon = 0.25});
    EXPECT_THAT(values(dx), ElementsAre(6, -2, -2, -2));
  }
}

TEST_P(NormBackward, NanReachesItsRowAndTheSumsThatItIsIn) {
  const Tensor ones = full(1, {2});
  Tensor dx = full(7, {2, 2});
  Tensor dscale = full(7, {2});
  Tensor dbias = full(7, {2});
  const auto run = [&](const Floats& x, const Floats& dout) {
    layer_norm_backward(ctx(), kept(tensor(x, {2, 2})), kept(tensor(dout, {2, 2})),
                        {dx, dscale, dbias}, {.scale = ones, .bias = ones, .epsilon = 0});
    EXPECT_THAT(values(dx), ElementsAre(IsNan(), IsNan(), 0, 0));
  };
  run({NAN, 1, -1, 1}, {1, 2, 3, 4});
  EXPECT_THAT(values(dscale), Each(IsNan()));
  EXPECT_THAT(values(dbias), ElementsAre(4, 6));
  run({-1, 1, -1, 1}, {NAN, 2, 3, 4});
  EXPECT_THAT(values(dscale), ElementsAre(IsNan(), 6));
  EXPECT_THAT(values(dbias), ElementsAre(IsNan(), 6));
}

TEST_P(NormBackward, RefusesBadCalls) {
  Tensor x = full(7, {2, 4});
  Tensor dout = full(7, {2, 4});
  Tensor dx = full(7, {2, 4});
  Tensor row = full(7, {4});
  Tensor doubles = full(7, {2, 4}, DType::f64);
  const auto call = [&](const RowNormGradients& gradients, const RmsNormOptions& options) {
    return [=, this, &x, &dout] { rms_norm_backward(ctx(), x, dout, gradients, options); };
  };
  EXPECT_THAT(call({.dscale = row}, {}), refuses("dscale", "no scale"));
  EXPECT_THAT(call({.dbias = row}, {}), refuses("dbias", "no bias"));
  EXPECT_THAT(call({.dresidual = dx}, {}), refuses("dresidual", "no residual"));
  EXPECT_THAT(call({.dresidual = dx}, {.residual = row}), refuses("dresidual", "shape"));
  EXPECT_THAT(call({.dx = x}, {}), refuses("dx", "overlaps x"));
  EXPECT_THAT(call({.dx = dx, .dscale = row}, {.scale = row}), refuses("dscale", "overlaps scale"));
  EXPECT_THAT(call({.dx = dx, .dsum = row}, {}), refuses("dsum", "shape"));
  EXPECT_THAT(call({.dx = dx, .dsum = doubles}, {}), refuses("dsum", "f64"));
  EXPECT_THAT(call({dx}, {.sum = x}), refuses("sum", "needs a residual"));
  EXPECT_THAT(call({dx}, {.axis = 2}), refuses("axis"));
  EXPECT_THAT(call({dx}, {.epsilon = -1}), refuses("epsilon"));
  for (Tensor* array : {&x, &dout, &dx, &row}) EXPECT_THAT(values(*array), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(NormBackward);

}  // namespace
}  // namespace gemmet::test
