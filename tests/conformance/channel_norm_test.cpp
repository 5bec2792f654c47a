#include "reference/channel_norm.hpp"

#include <fmt/core.h>

#include <deque>
#include <gemmet/backward/channel_norm.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/channel_norm.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using Kind = detail::ChannelNormKind;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

struct ChannelCase {
  Kind kind = Kind::training;
  DType dtype = DType::f32;
  Dims shape{};
  std::int64_t groups = 1;
  Activation activation = Activation::identity();
  /// Of x, out, dout, the residual and dresidual.
  std::array<Placement, 5> placements{};
  /// Empty is none.
  Dims residual{};
  /// x is `mean` plus up to `spread` either way.
  double mean = 0;
  double spread = 1;
  double epsilon = 1e-5;
  /// What x's first element is multiplied by.
  double outlier = 1;
  bool is_in_place = false;
  bool has_wide_lists = true;
  bool saves_statistics = true;
  bool accumulate = false;
  /// Bits for scale, bias, dx, dscale, dbias and dresidual.
  unsigned absent = 0;
  /// Whether each channel's x is half 1 and half 5, all else is integers, and nothing may round.
  bool is_exact = false;
};

ChannelCase laid_out(ChannelCase call, bool is_last) {
  if (is_last) call.placements.fill(channels_last(call.shape.size()));
  return call;
}

/// A case's arrays, with a check of each direction.
class ChannelTrial {
 public:
  ChannelTrial(Context& ctx, const ChannelCase& call) : ctx_(ctx), call_(call) {
    x_ = add(call.dtype, call.shape, call.placements[0]);
    dout_ = add(call.dtype, call.shape, call.placements[2]);
    if (call.kind != Kind::group && call.residual.size() > 0) {
      residual_ = add(call.dtype, call.residual, call.placements[3]);
    }
    if (has(0)) scale_ = list();
    if (has(1)) bias_ = list();
    if (call.kind == Kind::inference) {
      mean_ = list();
      variance_ = list();
    }
    fill_inputs();
    results_ = reference::channel_norm(
        {x_->initial(), call.kind == Kind::group ? call.groups : 0, on_host(scale_), on_host(bias_),
         on_host(residual_), on_host(mean_), on_host(variance_), call.activation, call.epsilon,
         call.saves_statistics && call.kind != Kind::inference},
        dout_->initial());
    if (call.kind != Kind::inference && call.saves_statistics) {
      const Dims shape =
          call.kind == Kind::group ? Dims{call.shape[0], call.groups} : Dims{call.shape[1]};
      mean_ = add(list_dtype(), shape, {.gap = 1});
      inverse_ = add(list_dtype(), shape, {.step = 2});
    }
  }

  void check_forward() {
    Array* out = add(call_.dtype, call_.shape, call_.placements[1]);
    if (call_.is_in_place) {
      out = residual_ != nullptr && call_.residual == call_.shape ? residual_ : x_;
    }
    std::vector outputs{output(out, results_.out)};
    if (inverse_ != nullptr) {
      outputs.push_back(output(mean_, results_.mean));
      outputs.push_back(output(inverse_, results_.inverse_deviation));
    }
    BatchNormTrainingOptions training = training_options();
    if (call_.kind == Kind::training && !call_.is_exact) {
      training.momentum = 0.25;
      outputs.push_back(output(list(), results_.mean, 0.75, 0.25));
      training.running_mean = outputs.back().array->on_device();
      outputs.push_back(output(list(), results_.unbiased_variance, 0.75, 0.25));
      training.running_variance = outputs.back().array->on_device();
    }
    verify_every_way(ctx_, inputs(), outputs, [&] {
      const View x = x_->on_device();
      const View result = out->on_device();
      if (call_.kind == Kind::training) return batch_norm_training(ctx_, x, result, training);
      if (call_.kind == Kind::group) {
        return group_norm(ctx_, x, call_.groups, result, group_options());
      }
      batch_norm(ctx_, x, mean_->on_device(), variance_->on_device(), result, inference_options());
    });
  }

  void check_backward() {
    if (inverse_ != nullptr) {
      for (const auto& [array, values] :
           {std::pair{mean_, &results_.mean}, std::pair{inverse_, &results_.inverse_deviation}}) {
        array->edit([next = values->begin()](auto) mutable { return next++->value; });
      }
    }
    std::vector<Output> outputs;
    const auto gradient = [&](Array* array, const auto& values, bool accumulates) {
      outputs.push_back(output(array, values, accumulates ? 1 : 0));
      return array->on_device();
    };
    ChannelNormGradients gradients{.accumulate = call_.accumulate};
    if (has(2)) {
      Array* const dx = add(call_.dtype, call_.shape, call_.placements[1]);
      gradients.dx = gradient(call_.is_in_place ? dout_ : dx, results_.dx, false);
    }
    if (has(0) && has(3)) gradients.dscale = gradient(list(), results_.dscale, call_.accumulate);
    if (has(1) && has(4)) gradients.dbias = gradient(list(), results_.dbias, call_.accumulate);
    if (residual_ != nullptr && has(5)) {
      Array* const dresidual = add(call_.dtype, call_.residual, call_.placements[4]);
      gradients.dresidual = gradient(dresidual, results_.dresidual, false);
    }
    verify_every_way(ctx_, inputs(), outputs, [&] {
      const View x = x_->on_device();
      const View dout = dout_->on_device();
      if (call_.kind == Kind::training) {
        batch_norm_training_backward(ctx_, x, dout, gradients, training_options());
      } else if (call_.kind == Kind::group) {
        group_norm_backward(ctx_, x, call_.groups, dout, gradients, group_options());
      } else {
        batch_norm_backward(ctx_, x, mean_->on_device(), variance_->on_device(), dout, gradients,
                            inference_options());
      }
    });
  }

 private:
  bool has(unsigned bit) const { return (call_.absent >> bit & 1U) == 0; }
  DType list_dtype() const {
    return call_.has_wide_lists ? detail::accumulator_of(call_.dtype) : call_.dtype;
  }
  Array* add(DType dtype, const Dims& shape, const Placement& placement) {
    Array& array = arrays_.emplace_back(ctx_, dtype, shape, placement, arrays_.size() + 1);
    if (call_.is_exact) array.make_integers(3);
    return &array;
  }
  Array* list() {
    return add(list_dtype(), {call_.shape[1]}, {.step = 1 + (std::ssize(arrays_) % 2)});
  }
  std::vector<Array*> inputs() const {
    return {x_, dout_, residual_, scale_, bias_, mean_, variance_, inverse_};
  }
  static std::optional<ConstView> on_host(Array* array) {
    return array != nullptr ? std::optional<ConstView>{array->initial()} : std::nullopt;
  }
  static std::optional<View> on_device(Array* array) {
    return array != nullptr ? std::optional{array->on_device()} : std::nullopt;
  }

  void fill_inputs() {
    const auto spread = [&](auto value) { return (value * call_.spread) + call_.mean; };
    x_->edit([&, next = 0](auto value) mutable -> std::complex<double> {
      if (call_.is_exact) return next++ % 2 == 0 ? 1 : 5;
      return spread(next++ == 0 ? value * call_.outlier : value);
    });
    if (mean_ == nullptr) return;
    mean_->edit(spread);
    variance_->edit([&](auto value) {
      return call_.is_exact ? 4 : (0.1 + std::abs(value.real())) * call_.spread * call_.spread;
    });
  }

  /// What the array must hold: `kept` times its initial values, and `share` times the results.
  Output output(Array* array, const std::vector<reference::Bounded>& results, double kept = 0,
                double share = 1) const {
    const View initial = array->initial();
    const reference::Format format = reference::format_of(initial.dtype());
    auto next = results.begin();
    return expecting(*array, [&](const Dims& index) -> reference::Expected {
      const auto [result, error] = *next++;
      const double old = kept == 0 ? 0 : kept * reference::read(initial, index).real();
      const double value = old + (share * result);
      if (call_.is_exact) return {reference::rounded(value, format)};
      const double tolerance = error + (std::abs(old) / reference::exact_limit(call_.dtype));
      return {value, tolerance + (format.roundoff *
                                  (std::abs(value) + tolerance + 4 * format.least_normal))};
    });
  }

  GroupNormOptions group_options() const {
    return {on_device(scale_), on_device(bias_), call_.epsilon,
            call_.activation,  on_device(mean_), on_device(inverse_)};
  }
  BatchNormOptions inference_options() const {
    return {on_device(scale_), on_device(bias_), call_.epsilon, on_device(residual_),
            call_.activation};
  }
  BatchNormTrainingOptions training_options() const {
    return {.scale = on_device(scale_),
            .bias = on_device(bias_),
            .epsilon = call_.epsilon,
            .residual = on_device(residual_),
            .activation = call_.activation,
            .mean = on_device(mean_),
            .inverse_deviation = on_device(inverse_)};
  }

  Context& ctx_;
  const ChannelCase& call_;
  std::deque<Array> arrays_;
  Array* x_ = nullptr;
  Array* dout_ = nullptr;
  Array* residual_ = nullptr;
  Array* scale_ = nullptr;
  Array* bias_ = nullptr;
  Array* mean_ = nullptr;
  Array* variance_ = nullptr;
  Array* inverse_ = nullptr;
  reference::ChannelNormResults results_;
};

class ChannelNorm : public DeviceTest {
 protected:
  void conform(const ChannelCase& call) {
    SCOPED_TRACE(fmt::format("{} of {} groups, {}, mean {}, spread {}, saved {}, absent {}",
                             detail::ChannelNormAttributes::kinds[static_cast<int>(call.kind)],
                             call.groups, to_string(call.activation.kind()), call.mean, call.spread,
                             call.saves_statistics, call.absent));
    ChannelTrial trial{ctx(), call};
    trial.check_forward();
    trial.check_backward();
  }
};

ChannelCase draw_channel_case(Draw& draw) {
  ChannelCase call{draw.among({Kind::group, Kind::training, Kind::inference}),
                   real_dtypes[draw.between(0, 3)]};
  call.groups = draw.among<std::int64_t>({1, 2, 3, 8});
  call.shape = {draw.between(2, 9), call.groups * draw.among({1, 1, 2, 5, 8})};
  for (std::int64_t axes = draw.between(0, 3); axes > 0; --axes) {
    const std::int64_t room = std::max<std::int64_t>(3000 / detail::count_of(call.shape), 1);
    call.shape.push_back(std::min(room, draw.among({draw.between(1, 9), 8 * draw.between(1, 5)})));
  }
  const int rank = call.shape.size();
  const std::vector<Activation> activations = every_activation();
  call.activation = draw.among({Activation::identity(), Activation::relu(),
                                activations[draw.between(0, std::ssize(activations) - 1)],
                                activations[draw.between(0, std::ssize(activations) - 1)]});
  call.is_in_place = draw.one_in(4);
  call = laid_out(call, rank > 2 && draw.one_in(2));
  const int odd_one_in = draw.among({1, 4, 1000});
  for (std::size_t i = 0; i < call.placements.size(); ++i) {
    const bool is_only_read = !call.is_in_place && i != 1 && i != 4;
    if (draw.one_in(odd_one_in)) {
      call.placements[i] = draw.placement(rank, call.placements[i], is_only_read);
    }
  }
  if (draw.one_in(2)) call.residual = call.shape;
  if (call.residual.size() > 0 && draw.one_in(4)) call.residual[draw.between(0, rank - 1)] = 1;
  call.mean = draw.among({0.0, 0.0, 20.0});
  call.has_wide_lists = draw.one_in(2);
  call.saves_statistics = !draw.one_in(3);
  call.accumulate = draw.one_in(2);
  if (draw.one_in(2)) call.absent = static_cast<unsigned>(draw.between(0, 63));
  return call;
}

TEST_P(ChannelNorm, RandomCallsAndTheirGradients) {
  Draw draw{43};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    conform(draw_channel_case(draw));
  }
}

TEST_P(ChannelNorm, ManyChannelsLongPlanesAndManyImages) {
  int turn = 0;
  for (const Dims& shape : {Dims{2, 600, 3, 3},
                            {2, 4, 96, 96},
                            {3, 6, 37, 37},
                            {2, 8, 45, 45},
                            {130, 16, 7, 7},
                            {3, 40, 16, 16},
                            {9, 2104, 1, 1}}) {
    for (const bool is_last : {false, true}) {
      for (const Kind kind : {Kind::group, Kind::training}) {
        const DType dtype = std::array{DType::bf16, DType::f32, DType::f16}[turn++ % 3];
        const Activation activation = kind == Kind::group ? Activation::silu() : Activation::relu();
        conform(laid_out({kind, dtype, shape, 2, activation, {}, shape}, is_last));
      }
    }
  }
}

TEST_P(ChannelNorm, DoutAloneHasPlanes) {
  int turn = 0;
  for (const Dims& shape :
       {Dims{2, 32, 8, 8}, {2, 128, 4, 4}, {3, 64, 4, 8}, {2, 96, 16, 24}, {2, 64, 24, 28}}) {
    for (const Kind kind : {Kind::group, Kind::training, Kind::inference}) {
      ChannelCase call = laid_out({.kind = kind,
                                   .dtype = turn++ % 2 == 0 ? DType::bf16 : DType::f16,
                                   .shape = shape,
                                   .groups = 4,
                                   .activation = Activation::silu(),
                                   .residual = shape},
                                  true);
      call.placements[2] = {};
      conform(call);
    }
  }
}

TEST_P(ChannelNorm, AreExactOnSmallIntegers) {
  for (const Kind kind : {Kind::group, Kind::training, Kind::inference}) {
    for (const DType dtype : real_dtypes) {
      for (const bool is_last : {false, true}) {
        const Dims shape{4, 8, 4, 8};
        conform(laid_out({.kind = kind,
                          .dtype = dtype,
                          .shape = shape,
                          .groups = 2,
                          .activation = Activation::relu(),
                          .residual = shape,
                          .epsilon = 0,
                          .accumulate = is_last,
                          .is_exact = true},
                         is_last));
      }
    }
  }
}

TEST_P(ChannelNorm, StayAccurateForLargeMeansAndExtremeValues) {
  const auto with = [&](DType dtype, double mean, double spread, double epsilon,
                        double outlier = 1) {
    for (const bool is_last : {false, true}) {
      conform(laid_out({.kind = is_last ? Kind::training : Kind::group,
                        .dtype = dtype,
                        .shape = {2, 8, 96},
                        .groups = 4,
                        .mean = mean,
                        .spread = spread,
                        .epsilon = epsilon,
                        .outlier = outlier,
                        .saves_statistics = false},
                       is_last));
    }
  };
  with(DType::f32, 1e4, 1e-2, 1e-5);
  with(DType::f32, 1e6, 0.1, 1e-5);
  with(DType::f32, 0, 3e38, 1e-5);
  with(DType::f32, 3e38, 1e35, 1e-5);
  with(DType::f32, 3e38, 0, 1e-5);
  with(DType::f32, 0, 1e-30, 0);
  with(DType::f32, 0, 1e-30, 1e-5);
  with(DType::f32, 0, 1, 1e-5, 1e6);
  with(DType::bf16, 0, 1e38, 1e-5);
  with(DType::f16, 60000, 100, 1e-5);
  with(DType::f64, 1e12, 1e-2, 1e-9);
  with(DType::f64, 0, 1e308, 1e-5);
  with(DType::f64, 0, 1e-200, 0);
  with(DType::f64, 0, 1, 1e-5, 1e6);
}

TEST_P(ChannelNorm, TheBackwardPassFindsTheForwardOnesMask) {
  for (const bool saves : {false, true}) {
    // The mean is no f32, and rounds to a value of x.
    const Tensor x = tensor({1e6F - 0.125F, 1e6F, 1e6F, 1e6F, 1e6F + 0.0625F}, {5, 1});
    const Tensor zeros = full(0, {5, 1});
    const Tensor ones = full(1, {5, 1});
    Tensor out = full(7, {5, 1});
    Tensor dresidual = full(7, {5, 1});
    Tensor statistics = full(7, {2, 1});
    BatchNormTrainingOptions options{.residual = zeros, .activation = Activation::relu()};
    if (saves) {
      options.mean = statistics.slice(0, 0, 1).reshape({1});
      options.inverse_deviation = statistics.slice(0, 1, 2).reshape({1});
    }
    batch_norm_training(ctx(), x, out, options);
    batch_norm_training_backward(ctx(), x, ones, {.dresidual = dresidual}, options);
    Floats mask = values(out);
    for (float& value : mask) value = value > 0 ? 1 : 0;
    EXPECT_EQ(values(dresidual), mask);
  }
}

TEST_P(ChannelNorm, NanSpreadsThroughItsOwnGroupAlone) {
  const Tensor x = tensor({1, NAN, 3, -3}, {2, 2});
  const Tensor scale = full(1, {2});
  const Tensor dout = full(2, {2, 2});
  Tensor out = full(7, {2, 2});
  Tensor dscale = full(7, {2});
  group_norm(ctx(), x, 1, out, {.epsilon = 0, .activation = Activation::relu()});
  EXPECT_THAT(values(out), ElementsAre(IsNan(), IsNan(), 1, 0));
  batch_norm_training(ctx(), x, out, {.epsilon = 0});
  EXPECT_THAT(values(out), ElementsAre(-1, IsNan(), 1, IsNan()));
  batch_norm_training_backward(ctx(), x, dout, {out, dscale}, {.scale = scale});
  EXPECT_THAT(values(out), ElementsAre(0, IsNan(), 0, IsNan()));
  EXPECT_THAT(values(dscale), ElementsAre(0, IsNan()));
  batch_norm_backward(ctx(), x, scale, scale, dout, {out}, {.epsilon = 0});
  EXPECT_THAT(values(out), Each(2));
}

TEST_P(ChannelNorm, NeedNoWorkspace) {
  ctx().set_workspace_limit(0);
  for (const Kind kind : {Kind::group, Kind::training, Kind::inference}) {
    conform({kind, DType::bf16, {3, 6, 4, 5}, 2, Activation::silu(), {channels_last()}});
  }
}

TEST_P(ChannelNorm, AnEmptyBatchLeavesTheRunningStatistics) {
  Tensor x = ctx().empty(DType::f32, {0, 2, 3});
  Tensor running = full(7, {2});
  Tensor mean = full(7, {2});
  batch_norm_training(ctx(), x, x, {.running_mean = running, .mean = mean});
  EXPECT_THAT(values(running), Each(7));
  EXPECT_THAT(values(mean), Each(IsNan()));
  group_norm_backward(ctx(), x, 2, x, {.dbias = mean}, {.bias = running});
  EXPECT_THAT(values(mean), Each(0));
}

TEST_P(ChannelNorm, RefuseBadCalls) {
  const Tensor x = full(1, {2, 4});
  const Tensor dout = full(1, {2, 4});
  Tensor out = full(7, {2, 4});
  Tensor four = full(7, {4});
  for (const std::int64_t groups : {-1, 0, 3, 8}) {
    EXPECT_THAT([&] { group_norm(ctx(), x, groups, out); }, refuses("groups"));
  }
  EXPECT_THAT([&] { group_norm(ctx(), four, 1, four); }, refuses("x", "(N, C, ...)"));
  EXPECT_THAT([&] { group_norm(ctx(), x, 2, out, {.mean = four}); }, refuses("mean", "(2, 2)"));
  EXPECT_THAT([&] { group_norm(ctx(), x, 2, out, {.epsilon = -1}); }, refuses("epsilon"));
  EXPECT_THAT([&] { batch_norm_training(ctx(), x.slice(0, 0, 1), out.slice(0, 0, 1)); },
              refuses("x", "more than one value"));
  EXPECT_THAT([&] { batch_norm_training(ctx(), x, out, {.momentum = NAN}); }, refuses("momentum"));
  EXPECT_THAT([&] { batch_norm_training(ctx(), x, out, {.running_mean = four, .mean = four}); },
              refuses("running_mean", "overlaps"));
  EXPECT_THAT([&] { batch_norm_training(ctx(), x, out, {.residual = dout.t()}); },
              refuses("residual", "broadcast"));
  EXPECT_THAT([&] { group_norm_backward(ctx(), x, 2, dout, {.dresidual = out}); },
              refuses("dresidual", "no residual"));
  EXPECT_THAT([&] { batch_norm_training_backward(ctx(), x, dout, {.dscale = four}); },
              refuses("dscale", "no scale"));
  EXPECT_THAT([&] { batch_norm_training_backward(ctx(), out, dout, {.dx = out}); },
              refuses("dx", "overlaps x"));
  ctx().set_batch_invariant(true);
  EXPECT_THROW(batch_norm_training(ctx(), x, out), Unsupported);
  EXPECT_THAT(values(out), Each(7));
  EXPECT_THAT(values(four), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(ChannelNorm);

}  // namespace
}  // namespace gemmet::test
