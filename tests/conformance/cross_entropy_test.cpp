#include <fmt/core.h>

#include <bit>
#include <cfloat>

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
using testing::FloatEq;
using testing::IsNan;

struct LossCase {
  DType dtype;
  Dims shape;
  LossReduction reduction = LossReduction::mean;
  double smoothing = 0;
  bool is_in_place = false;
  bool has_weight = false;
  bool has_logsumexp = true;
  bool has_dlogits = true;
  /// Whether out and the weight are f32 beside 16 bits, and the targets i64.
  bool is_wide = true;
  /// A row in five has it.
  std::int64_t ignore_index = -100;
  /// A logit is `centre` plus up to `spread` either way.
  double centre = 0;
  double spread = 8;
  /// Whether half the logits are minus infinity, but no target's.
  bool is_masked = false;
  Placement logits{};
  Placement dlogits{};
  Placement rows{};
  /// If there are any, so many of a row's logits tie for the largest, and the others lie so far
  /// below that their exponentials are 0. All inputs are then integers, and the results exact.
  std::int64_t winners = 0;
};

/// The reference's values, less the error of its logarithms, with no tolerance.
std::vector<reference::Expected> exact(std::vector<reference::Expected> all, DType dtype) {
  for (reference::Expected& one : all) {
    one = reference::converted(std::round(one.value.real() * 0x1p44) * 0x1p-44, dtype);
  }
  return all;
}

class CrossEntropy : public IndexTest {
 protected:
  /// Fills in the targets, and spoils the logits that nothing should read.
  static void label(const LossCase& call, const View& logits, const View& targets) {
    const int axis = logits.rank() == 1 ? 0 : 1;
    const std::int64_t classes = call.shape[axis];
    std::int64_t number = 0;
    for (const Dims& row : detail::every_index(targets.shape())) {
      ++number;
      const std::int64_t target =
          classes == 0 || number % 5 == 0
              ? call.ignore_index
              : std::array{classes - 1, std::int64_t{0}, number * 7919 % classes}[number % 3];
      write(targets, row, static_cast<double>(target));
      Dims at = detail::joined(detail::joined(detail::part_of(row, 0, axis), {0}),
                               detail::part_of(row, axis, row.size()));
      for (; at[axis] < classes; ++at[axis]) {
        if (call.winners > 0) {
          // Some targets are among the winners, which lie in different parts of the row.
          const std::int64_t place = (at[axis] + (number % 7 * 4099)) % classes;
          const std::int64_t gap = classes / call.winners;
          const bool wins = place % gap == 0 && place / gap < call.winners;
          write(logits, at,
                1024.0 * static_cast<double>((number % 2) - (wins ? 0 : 1 + (place % 2))));
        }
        if (call.is_masked && at[axis] != target && 2 * at[axis] < classes) {
          write(logits, at, -INFINITY);
        }
        if (target == call.ignore_index && at[axis] == 0) write(logits, at, NAN);
      }
    }
  }

  /// The forward call and then the backward. Returns the candidates that ran the first.
  std::set<std::string> conform(const LossCase& call) {
    SCOPED_TRACE(fmt::format("reduction {} smoothing {} weight {} logsumexp {} in place {}",
                             static_cast<int>(call.reduction), call.smoothing, call.has_weight,
                             call.has_logsumexp, call.is_in_place));
    const int axis = call.shape.size() == 1 ? 0 : 1;
    const Dims rows = detail::without(call.shape, axis);
    const DType wide = detail::accumulator_of(call.dtype);
    const DType other = call.is_wide ? wide : call.dtype;
    Array logits{ctx(), call.dtype, call.shape, call.logits, 1};
    Array targets{ctx(), call.is_wide ? DType::i64 : DType::i32, rows, call.rows, 2};
    Array weight{ctx(), other, {call.shape[axis]}, {.step = 2}, 3};
    Array out{ctx(), other, cross_entropy_shape(call.shape, {.reduction = call.reduction}),
              call.reduction == LossReduction::none ? call.rows : Placement{}, 4};
    Array logsumexp{ctx(), wide, rows, {}, 5};
    Array own_dlogits{ctx(), call.dtype, call.shape, call.dlogits, 6};
    Array& dlogits = call.is_in_place ? logits : own_dlogits;
    logits.edit([&](auto value) { return (value * call.spread) + call.centre; });
    weight.edit([&](auto value) {
      return call.winners > 0 ? std::round(value.real() + 2) : value.real() + 1.25;
    });
    if (call.winners > 0) out.make_integers(2);
    label(call, logits.initial(), targets.initial());
    const auto options = [&](View (Array::*side)()) {
      CrossEntropyOptions own{call.ignore_index, call.smoothing, call.reduction};
      if (call.has_weight) own.weight = (weight.*side)();
      if (call.has_logsumexp) own.logsumexp = (logsumexp.*side)();
      if (call.has_dlogits) own.dlogits = (dlogits.*side)();
      return own;
    };
    const CrossEntropyOptions given = options(&Array::on_device);
    const auto expected = [&](const std::optional<ConstView>& dout) {
      reference::Loss right = reference::cross_entropy(logits.initial(), targets.initial(), dout,
                                                       other, options(&Array::initial));
      if (call.winners > 0) right.dlogits = exact(right.dlogits, call.dtype);
      // The logarithm of a tie is not exact.
      if (call.winners == 1) right.out = exact(right.out, other);
      if (call.winners == 1) right.logsumexp = exact(right.logsumexp, wide);
      return right;
    };

    const reference::Loss right = expected(std::nullopt);
    std::vector<Output> outputs{{&out, right.out}};
    if (call.has_logsumexp) outputs.push_back({&logsumexp, right.logsumexp});
    if (call.has_dlogits) outputs.push_back({&dlogits, right.dlogits});
    std::set<std::string> ways =
        verify_every_way(ctx(), {&logits, &targets, &weight}, outputs, [&] {
          cross_entropy(ctx(), logits.on_device(), targets.on_device(), out.on_device(), given);
        });

    // out's seeded values now serve as dout.
    const View saved = logsumexp.fetch();
    for (const Dims& at : detail::every_index(rows)) {
      write(logsumexp.initial(), at, reference::read(saved, at));
    }
    verify_every_way(ctx(), {&logits, &targets, &weight, &out, &logsumexp},
                     {{&dlogits, expected(out.initial()).dlogits}}, [&] {
                       cross_entropy_backward(ctx(), logits.on_device(), targets.on_device(),
                                              out.on_device(), dlogits.on_device(), given);
                     });
    return ways;
  }
};

TEST_P(CrossEntropy, RandomOptionsAndLayouts) {
  Draw draw{227};
  for (unsigned done = 0; done < draw_count() / 3 && !HasFailure(); ++done) {
    const int rank = draw.among({1, 2, 2, 2, 3, 4});
    LossCase call{real_dtypes[draw.between(0, 3)], draw.shape(rank),
                  static_cast<LossReduction>(draw.between(0, 2)), draw.among({0.0, 0.0, 0.1, 1.0})};
    for (bool* flag : {&call.is_in_place, &call.has_weight, &call.has_logsumexp, &call.is_wide}) {
      *flag = draw.one_in(2);
    }
    call.has_dlogits = !draw.one_in(3);
    call.is_masked = call.smoothing < 1 && draw.one_in(4);
    call.ignore_index = draw.among({-100, -1, 1});
    call.logits = draw.placement(rank, {}, false);
    call.dlogits = draw.one_in(2) ? call.logits : draw.placement(rank, {}, false);
    if (rank > 1) call.rows = draw.placement(rank - 1, {}, false);
    conform(call);
  }
}

TEST_P(CrossEntropy, FewAndVeryManyClasses) {
  for (const int classes : {1, 2, 10, 128, 1001, 4099, 50257, 1'000'003}) {
    if (is_cpu() && classes > 5000) break;
    const Dims shape{std::clamp((is_cpu() ? 2000 : 500'000) / classes, 2, 5000), classes};
    const auto ways = conform({.dtype = DType::bf16, .shape = shape, .is_in_place = true});
    EXPECT_EQ(ways.contains("cached_rows"), !is_cpu() && classes > 1);
    conform({.dtype = DType::f32,
             .shape = shape,
             .smoothing = classes % 2 * 0.1,
             .has_logsumexp = false,
             .is_masked = classes % 2 == 0,
             .logits = {.gap = 3}});
  }
  conform({.dtype = DType::f16, .shape = {2, 35, 12, 13}, .smoothing = 0.2, .has_weight = true});
}

TEST_P(CrossEntropy, FewClassesOfManyRowsAndOfImages) {
  const std::int64_t side = is_cpu() ? 9 : 75;
  for (const std::int64_t classes : {2, 7, 21, 150}) {
    const DType dtype = classes % 3 == 0 ? DType::f32 : DType::bf16;
    // Odd planes start at every place in a vector.
    const Dims shape{2, classes, classes > 21 ? 3 : side, side};
    const auto ways = conform({.dtype = dtype, .shape = shape, .is_in_place = true});
    EXPECT_EQ(ways.contains("staged_rows"), !is_cpu());
    conform({.dtype = dtype,
             .shape = shape,
             .reduction = LossReduction::none,
             .has_weight = true,
             .logits = channels_last(),
             .dlogits = classes == 7 ? Placement{} : channels_last()});
  }
  if (!is_cpu()) conform({DType::f16, {700'001, 2}});
}

TEST_P(CrossEntropy, ExactWhereTheWinnersAreAPowerOfTwo) {
  // Four rows in five count, so a mean divides by a power of two.
  std::vector<Dims> shapes{{5, 4200}, {640, 5}, {5, 70, 8}};
  if (!is_cpu()) shapes.insert(shapes.end(), {{5, 50257}, {5, 21, 1024}});
  int number = 0;
  const auto check = [&](const Dims& shape, DType dtype, std::int64_t winners) {
    const auto classes = static_cast<std::uint64_t>(shape[1]);
    const auto reduction = static_cast<LossReduction>(++number % 3);
    // Each class's share is then a power of two.
    const double smoothing =
        0.5 * static_cast<double>(classes) / static_cast<double>(std::bit_ceil(classes));
    conform({.dtype = dtype,
             .shape = shape,
             .reduction = reduction,
             .smoothing = number % 5 < 3 ? smoothing : 0,
             .is_in_place = number % 4 == 0,
             .has_weight = reduction != LossReduction::mean && number % 7 < 3,
             .has_logsumexp = winners == 1,
             .winners = winners});
  };
  for (const Dims& shape : shapes) {
    for (const DType dtype : real_dtypes) {
      for (const std::int64_t winners : {1, 4}) check(shape, dtype, winners);
    }
  }
  if (is_cpu()) return;
  for (const DType dtype : {DType::bf16, DType::f32}) check({5, 300'001}, dtype, 1);
  check({655'360, 2}, DType::f32, 1);
}

TEST_P(CrossEntropy, NoSumOverflowsWhereTheMeanFits) {
  for (const auto& [dtype, most] : {std::pair<DType, double>{DType::bf16, 0x1.fep127},
                                    {DType::f32, FLT_MAX},
                                    {DType::f64, DBL_MAX}}) {
    for (const Dims& shape : {Dims{400, 3}, {4, 4200}}) {
      const DType wide = detail::accumulator_of(dtype);
      const auto classes = static_cast<double>(shape[1]);
      // Class 0 wins, and all the others are masked with the lowest number.
      Array logits{ctx(), dtype, shape, {}, 1};
      Array targets{ctx(), DType::i32, {shape[0]}, {}, 2};
      Array weight{ctx(), wide, {shape[1]}, {}, 3};
      Array out{ctx(), wide, {}, {}, 4};
      logits.edit([lowest = -most](auto) { return lowest; });
      const auto expect = [&](double loss, double smoothing, double weights) {
        weight.edit([&](auto) { return weights; });
        CrossEntropyOptions options{.label_smoothing = smoothing};
        if (weights != 1) options.weight = weight.on_device();
        const reference::Expected right{loss, loss * (wide == DType::f32 ? 1e-5 : 1e-13)};
        verify_every_way(ctx(), {&logits, &targets, &weight}, {{&out, {right}}}, [&] {
          cross_entropy(ctx(), logits.on_device(), targets.on_device(), out.on_device(), options);
        });
      };
      targets.edit([](auto) { return 0.0; });
      for (std::int64_t row = 0; row < shape[0]; ++row) write(logits.initial(), {row, 0}, 0);
      for (const double weights : {1.0, 0x1p-100, 0x1p50}) {
        expect(most * (0.1 * (classes - 1) / classes), 0.1, weights);
      }
      // One row in four now has a loss of twice the largest number, and the others none.
      for (std::int64_t row = 0; row < shape[0]; row += 4) {
        write(logits.initial(), {row, 0}, most);
        write(targets.initial(), {row}, 1);
      }
      for (const double weights : {1.0, 0x1p50}) expect(most / 2, 0, weights);
    }
  }
}

TEST_P(CrossEntropy, StaysAccurateForLargeLogits) {
  for (const auto& [centre, spread] :
       {std::pair{1e6, 8.0}, {-1e6, 8.0}, {1e30, 0.0}, {0.0, 1e30}}) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      conform(
          {.dtype = dtype, .shape = {6, 70}, .smoothing = 0.1, .centre = centre, .spread = spread});
    }
  }
}

TEST_P(CrossEntropy, ASmallWorkspaceMakesItSlower) {
  for (const std::size_t limit : {64, 1024}) {
    ctx().set_workspace_limit(limit);
    conform({DType::f32, {1500, 4}});
    conform({DType::f32, {5, 2100}});
    EXPECT_LE(ctx().workspace_size(), limit);
  }
}

TEST_P(CrossEntropy, WithNoTargetTheMeanIsNanAndTheGradientZero) {
  for (const std::int64_t rows : {0, 2}) {
    const Tensor logits = full(NAN, {rows, 3});
    const Tensor& targets = indices(std::vector<std::int64_t>(rows, -100));
    Tensor out = full(7, {});
    Tensor dlogits = full(7, {rows, 3});
    cross_entropy(ctx(), logits, targets, out, {.dlogits = dlogits});
    EXPECT_THAT(values(out), ElementsAre(IsNan()));
    EXPECT_THAT(values(dlogits), Each(0));
    cross_entropy(ctx(), logits, targets, out, {.reduction = LossReduction::sum});
    EXPECT_THAT(values(out), ElementsAre(0));
  }
}

TEST_P(CrossEntropy, NanAndInfinitiesStayInTheirOwnRows) {
  Tensor logits =
      tensor({NAN, 0, -INFINITY, -INFINITY, 0, INFINITY, -INFINITY, 5, 5, -INFINITY, 3, 3}, {6, 2});
  Tensor out = full(7, {6});
  cross_entropy(ctx(), logits, indices({1, 0, 0, 0, 0, 1}), out,
                {.reduction = LossReduction::none, .dlogits = logits});
  EXPECT_THAT(values(out),
              ElementsAre(IsNan(), IsNan(), IsNan(), INFINITY, 0, FloatEq(std::log(2.0F))));
  EXPECT_THAT(values(logits.slice(0, 0, 3)), Each(IsNan()));
  EXPECT_THAT(values(logits.slice(0, 3, 6)), ElementsAre(-1, 1, 0, 0, 0.5, -0.5));
}

TEST_P(CrossEntropy, ATargetOutOfRangeIsRefused) {
  const Tensor logits = full(1, {3, 8});
  Array dlogits{ctx(), DType::f32, {3, 8}, {}, 1};
  Tensor out = full(7, {});
  Tensor& targets = indices({0, 1, 2});
  const detail::Call call = watched(ctx(), [&] {
    cross_entropy(ctx(), logits, targets, out,
                  {.weight = logits.select(0, 0), .dlogits = dlogits.on_device()});
  });
  for (const std::int64_t bad :
       {std::int64_t{8}, std::int64_t{-1}, std::int64_t{1} << 32U, INT64_MIN}) {
    copy(ctx(), indices({7, bad, 0}), targets);
    for (const Way& way : ways_to_run(ctx(), call, false)) {
      dlogits.reset();
      const auto run = [&] {
        way.run(nullptr);
        ctx().synchronize();
      };
      EXPECT_THAT(run, refuses("targets", is_cpu() ? "entry 1 is" : "cross_entropy"));
      dlogits.fetch();
      EXPECT_TRUE(is_cpu() ? dlogits.is_unchanged() : dlogits.guards_are_intact());
    }
  }
}

TEST_P(CrossEntropy, RefusesBadCalls) {
  Tensor logits = full(7, {2, 4});
  Tensor out = full(7, {});
  Tensor halves = full(7, {2}, DType::f16);
  const Tensor& targets = indices({0, 1});
  const auto call = [&](const CrossEntropyOptions& options) {
    return [&, options] { cross_entropy(ctx(), logits, targets, out, options); };
  };
  for (const double smoothing : {-0.1, 1.1, std::nan("")}) {
    EXPECT_THAT(call({.label_smoothing = smoothing}), refuses("label_smoothing"));
  }
  EXPECT_THAT(call({.reduction = static_cast<LossReduction>(3)}), refuses("reduction"));
  EXPECT_THAT(call({.reduction = LossReduction::none}), refuses("out", "shape"));
  EXPECT_THAT(call({.weight = logits}), refuses("weight", "shape"));
  EXPECT_THAT(call({.logsumexp = halves}), refuses("logsumexp", "f32"));
  EXPECT_THAT(call({.dlogits = logits.slice(0, 1, -1, -1)}), refuses("dlogits", "overlaps logits"));
  EXPECT_THAT([&] { cross_entropy(ctx(), out, targets, out); }, refuses("logits", "needs shape"));
  EXPECT_THAT([&] { cross_entropy(ctx(), logits, halves, out); }, refuses("targets", "i32 or i64"));
  for (Tensor* array : {&logits, &out, &halves}) EXPECT_THAT(values(*array), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(CrossEntropy);

}  // namespace
}  // namespace gemmet::test
