#include <fmt/core.h>

#include "core/dtypes.hpp"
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
};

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
    weight.edit([](auto value) { return value + 1.25; });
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
      return reference::cross_entropy(logits.initial(), targets.initial(), dout, other,
                                      options(&Array::initial));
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
  ctx().set_workspace_limit(1024);
  conform({DType::f32, {1500, 4}});
  EXPECT_LE(ctx().workspace_size(), 1024);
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
