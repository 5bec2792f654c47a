// attention_backward where scores, products or sums pass the accumulator's range, or a log-sum-exp
// is too large to give the weights. The gradients themselves are finite.

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/sums.hpp"
#include "support/attention_backward_case.hpp"

namespace gemmet::test {
namespace {

class AttentionBackwardRange : public AttentionBackwardTest {
 protected:
  using Numbers = std::vector<double>;

  /// One number a token, first in a head of zeros. Those that are empty are left out.
  struct Given {
    Numbers q, k, v;
    Numbers dout{1};
    double scale = 1;
    std::optional<double> softcap{};
    Numbers mask{}, sinks{}, dlogsumexp{}, query_starts{};
  };
  struct Right {
    Numbers dq, dk, dv;
    Numbers dmask{}, dsinks{};
  };

  /// Runs `check` for each dtype whose own range is the accumulator's.
  void for_each_wide_dtype(const std::function<void()>& check) {
    for (const DType one : {DType::bf16, DType::f32, DType::f64}) {
      dtype = one;
      root = dtype == DType::f64 ? 0x1p512 : 0x1p64;
      half = root / 2 * root;
      check();
    }
  }

  void expect(const Given& given, const Right& right) {
    for (const std::int64_t head_size : {1, 64}) expect(given, right, head_size);
  }

  DType dtype = DType::f32;
  /// The least number whose square overflows, and half of that square.
  double root = 0;
  double half = 0;

 private:
  void expect(const Given& given, const Right& right, std::int64_t head_size) {
    SCOPED_TRACE(testing::Message()
                 << to_string(dtype) << ", heads of " << head_size << ", k "
                 << testing::PrintToString(given.k) << ", scale " << given.scale);
    std::vector<std::unique_ptr<Array>> arrays;
    const auto array = [&](const Numbers& numbers, DType type, const Dims& shape) -> Array& {
      Array& made =
          *arrays.emplace_back(std::make_unique<Array>(ctx(), type, shape, Placement{}, 0));
      made.edit([](auto) { return 0.0; });
      Dims index = detail::filled(shape.size(), 0);
      for (const double number : numbers) {
        write(made.initial(), index, number);
        ++index[std::min(shape.size() - 1, 2)];
      }
      made.reset();
      return made;
    };
    const DType wide = detail::accumulator_of(dtype);
    const auto tokens = [&](const Numbers& numbers) {
      return array(numbers, dtype, {1, 1, numbers.size(), head_size}).on_device();
    };
    const auto optional = [&](const Numbers& numbers, const Dims& shape) -> std::optional<View> {
      if (numbers.empty()) return std::nullopt;
      return array(numbers, wide, shape).on_device();
    };
    std::vector<Output> outputs;
    // The gradients of parameters are added to ones.
    const auto gradient = [&](const Numbers& numbers, bool is_parameter,
                              const Dims& shape) -> std::optional<View> {
      if (numbers.empty()) return std::nullopt;
      Array& made = array(Numbers(numbers.size(), 1), is_parameter ? wide : dtype, shape);
      Output& output = outputs.emplace_back(&made);
      for (const double number : numbers) {
        const double tolerance = dtype == DType::bf16 ? 0x1p-6 : 1e-4;
        output.expected.push_back(
            {is_parameter ? number + 1 : number, tolerance * std::abs(number)});
        if (!is_parameter) output.expected.resize(output.expected.size() + head_size - 1);
      }
      return made.on_device();
    };

    const std::int64_t queries = std::ssize(given.q);
    const std::int64_t keys = std::ssize(given.k);
    const View q = tokens(given.q);
    const View k = tokens(given.k);
    const View v = tokens(given.v);
    const View out = tokens(given.q);
    const View dout = tokens(given.dout);
    AttentionOptions options{.scale = given.scale,
                             .mask = optional(given.mask, {1, keys}),
                             .softcap = given.softcap,
                             .sinks = optional(given.sinks, {1}),
                             .logsumexp = optional(given.q, {1, 1, queries})};
    if (const Numbers& starts = given.query_starts; !starts.empty()) {
      options.query_starts = array(starts, DType::i32, {starts.size()}).on_device();
    }
    const AttentionGradients gradients{gradient(right.dq, false, q.shape()),
                                       gradient(right.dk, false, k.shape()),
                                       gradient(right.dv, false, v.shape()),
                                       gradient(right.dmask, true, {1, keys}),
                                       gradient(right.dsinks, true, {1}),
                                       optional(given.dlogsumexp, {1, 1, queries}),
                                       true};
    attention(ctx(), q, k, v, out, options);
    const detail::Call call =
        watched(ctx(), [&] { attention_backward(ctx(), q, k, v, out, dout, gradients, options); });
    for (const Way& way : backward_ways(call, false)) {
      verify_way(way, outputs, [&] { way.run(nullptr); });
    }
  }
};

TEST_P(AttentionBackwardRange, ScoresThatOverflow) {
  for_each_wide_dtype([&] {
    expect({{root}, {root, -root}, {2, 6}}, {{0}, {0, 0}, {1, 0}});
    expect({.q = {root}, .k = {-root, root}, .v = {2, 6}, .dlogsumexp = {1}},
           {{root}, {0, root}, {0, 1}});
    const Right of_tie{{0}, {-root, root, 0}, {0.5, 0.5, 0}};
    expect({{root}, {2 * root, 2 * root, root}, {2, 6, 1}}, of_tie);
    expect({{root}, {-root, -root, -2 * root}, {2, 6, 1}}, of_tie);
  });
}

TEST_P(AttentionBackwardRange, TiesShareTheirWeightAtAnyScale) {
  for (const DType one : real_dtypes) {
    dtype = one;
    for (const double scale : {0x1p30, -0x1p30, 0x1p120, -0x1p120}) {
      Given given{{1024}, {1024, 1024}, {3, 3}, {1}, scale};
      expect(given, {{0}, {0, 0}, {0.5, 0.5}});
      given.mask = {0, 0};
      expect(given, {{0}, {0, 0}, {0.5, 0.5}});
    }
  }
}

TEST_P(AttentionBackwardRange, ProductsThatOverflowBeforeAScaleOrASoftcap) {
  for_each_wide_dtype([&] {
    // The second key has a score of 0.
    const auto expect_first = [&](const Given& given, double score, double slope) {
      const double weight = 1 / (1 + std::exp(-score));
      const double gradient = weight * (1 - weight) * given.scale * root;
      expect(given, {{-gradient * slope}, {gradient * slope, -gradient}, {weight, 1 - weight}});
    };
    const double scale = 2 / half;
    expect_first({{root}, {-root, 0}, {1, 0}, {1}, scale}, -4, 1);
    expect_first({{root}, {-root, 0}, {1, 0}, {1}, scale, 1}, -std::tanh(4),
                 std::pow(std::cosh(4), -2));
    expect_first({{root}, {-root, 0}, {1, 0}, {1}, 1, 2}, -2, 0);
  });
}

TEST_P(AttentionBackwardRange, HugeMasksAndSinks) {
  for_each_wide_dtype([&] {
    const double least = -reference::format_of(detail::accumulator_of(dtype)).most;
    for (const double sign : {1, -1}) {
      expect({.q = {root},
              .k = Numbers(2, sign * root / 2),
              .v = {2, 6},
              .mask = Numbers(2, sign * half)},
             {{0}, {-root, root}, {0.5, 0.5}, {-1, 1}});
    }
    expect({.q = {root}, .k = {root, root}, .v = {2, 6}, .mask = {0, 0}}, {{}, {}, {}, {-1, 1}});
    // The mask absorbs only the first score.
    expect({.q = {root / 16}, .k = {0, -root / 16}, .v = {2, 6}, .mask = {least, least}},
           {{0}, {0, 0}, {1, 0}, {0, 0}});

    expect({.q = {root}, .k = {root / 2}, .v = {2}, .sinks = {half}},
           {{root / 4}, {root / 2}, {0.5}, {}, {-0.5}});
    expect({.q = {root}, .k = {root}, .v = {2}, .sinks = {half}}, {{0}, {0}, {1}, {}, {0}});
    expect({.q = {root}, .k = {-root}, .v = {2}, .sinks = {0}, .dlogsumexp = {2}},
           {{0}, {0}, {0}, {}, {2}});
  });
}

TEST_P(AttentionBackwardRange, UpstreamProductsAndSumsThatOverflow) {
  for_each_wide_dtype([&] {
    expect({{1 / root}, {0, 1 / root}, {root, 3 * root}, {4 * root}},
           {{2 * root}, {-2 * root, 2 * root}, {2 * root, 2 * root}});
    expect({.q = {1}, .k = {1, 1}, .v = {root, root}, .dout = {root}, .mask = {0, 0}},
           {{0}, {0, 0}, {root / 2, root / 2}, {0, 0}});
    expect({Numbers(4), {0}, {0}, {half, half, half, -1.5 * half}},
           {Numbers(4), {0}, {1.5 * half}});
    // Two sequences share the key, and the first one's dv overflows.
    expect({.q = Numbers(3),
            .k = {0},
            .v = {0},
            .dout = {half, half, -half},
            .query_starts = {0, 2, 3}},
           {Numbers(3), {0}, {half}});
    expect({{0}, {half, -half}, {0, 8}, {1}, 1.0 / 16}, {{-half / 4}, {0, 0}, {0.5, 0.5}});
  });
}

/// cuDNN takes only whole tiles of queries.
TEST_P(AttentionBackwardRange, CallsThatEveryCandidateTakes) {
  AttentionCase call{.queries = 128,
                     .keys = 8,
                     .options = {.scale = 1e4, .deterministic = false},
                     .data = AttentionCase::Data::tied_scores,
                     .may_compile = true};
  conform({call});
  call.data = AttentionCase::Data::fractions;
  call.magnitude = 0x1p63;
  for (const double scale : {1.0, 0x1p-126}) {
    call.options.scale = scale;
    conform({call});
  }
}

TEST_P(AttentionBackwardRange, DrawnCalls) {
  const bool is_gpu = GetParam() != Device::cpu();
  AttentionDraw draw{128, GetParam()};
  for (unsigned done = 0; done < 5 + (draw_count() / 16); ++done) {
    AttentionBackwardCase call = draw_backward(draw, draw.any(), is_gpu ? 2e6 : 1e5, 4);
    AttentionCase& forward = call.forward;
    root = forward.dtype == DType::f64 ? 0x1p511 : 0x1p63;
    if (forward.dtype == DType::f16 || done % 5 == 0) {
      forward.data = draw.among({AttentionCase::Data::fractions, AttentionCase::Data::tied_scores});
      forward.options.scale = draw.among({1e4, -1e12, 1e30, -3e38});
      forward.options.softcap.reset();
      // At such a scale, the dq and dk of a tie pass f16's range.
      if (forward.dtype == DType::f16 && forward.data == AttentionCase::Data::tied_scores) {
        call.has_dq = call.has_dk = false;
        call.has_dv = true;
      }
    } else if (done % 5 == 1) {
      // The scale brings the products back to a few units.
      forward.magnitude = root * draw.among({0.25, 1.0});
      forward.options.scale = draw.among({1, -1}) / root / root;
      if (forward.options.softcap) forward.options.softcap = 1;
    } else if (done % 5 == 2) {
      forward.magnitude = root * draw.among({0.5, 0x1p40});
    } else {
      // Most rows are ordinary.
      forward.spoilt = draw.among({AttentionCase::Spoilt::q, AttentionCase::Spoilt::k});
      forward.spoilt_value = draw.among({3, -3}) * root * root;
    }
    forward.may_compile = done % 8 == 0;
    conform(call);
  }
}

GEMMET_ON_CPU_AND_CUDA(AttentionBackwardRange);

}  // namespace
}  // namespace gemmet::test
