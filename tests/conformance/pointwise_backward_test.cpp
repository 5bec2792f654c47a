// The gradients of element-wise operations, reductions, gather and rope.

#include <fmt/core.h>

#include <gemmet/backward.hpp>

#include "core/strides.hpp"
#include "support/gradient_test.hpp"

namespace gemmet::test {
namespace {

using reference::Bounded;
using reference::each_index;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

class PointwiseBackward : public GradientTest {
 protected:
  /// Now and then long enough for sums to be split.
  Dims some_shape() {
    if (draw_.one_in(25)) {
      return {draw_.between(1, 2), draw_.between(1100, 1500), draw_.among<std::int64_t>({3, 16})};
    }
    if (draw_.one_in(25)) return {draw_.between(1, 3), 2, 8 * draw_.between(128, 300)};
    if (draw_.one_in(4)) return {draw_.between(1, 20), 8 * draw_.between(1, 6)};
    return draw_.shape(static_cast<int>(draw_.between(0, 4)));
  }

  /// A term that took a few operations in the accumulators.
  Bounded computed(Bounded term) const { return term.stored_as(reference::sums_dtype(dtype_), 6); }

  void expect_terms(Array& gradient, const Dims& shape,
                    const std::function<Bounded(const Dims&)>& term, bool accumulate = false) {
    Sums sums{gradient.initial().shape()};
    each_index(shape, [&](const Dims& index) { sums[index].add(computed(term(index))); });
    expect(gradient, std::move(sums), accumulate);
  }

  static void keep_from_zero(Array& array, bool is_positive) {
    array.edit(
        [=](auto x) { return (is_positive || x.real() > 0 ? 1 : -1) * (std::abs(x) + 0.25); });
  }

  unsigned cases() const { return HasFailure() ? 0 : draw_count() / 4; }
};

TEST_P(PointwiseBackward, Activations) {
  for (unsigned done = 0; done < cases(); ++done) {
    start_case();
    const Dims shape = some_shape();
    const Activation activation = some_activation();
    SCOPED_TRACE(to_string(activation.kind()));
    Array& x = input(shape);
    if (!is_exact_) {
      x.edit([scale = draw_.among({1.0, 7.0, 200.0})](auto value) { return scale * value; });
    }
    Array& dout = input(shape);
    const auto slope = [&](Array& of, const Dims& i) {
      return at(dout, i) * reference::bounded_slope(activation, at(of, i), dtype_);
    };
    Array& dx = gradient(shape, dtype_, false);
    const double alpha = draw_.among({1.0, -0.5});
    expect_terms(dx, shape, [&](const Dims& i) { return Bounded{alpha} * slope(x, i); });
    verify_call([&] {
      activate_backward(ctx(), x.on_device(), activation, dout.on_device(), dx.on_device(),
                        {.alpha = alpha});
    });

    outputs_.clear();
    Array& gate = input(draw_.one_in(2) ? shape : part_shape(shape));
    Array& dgate = gradient(gate.initial().shape(), dtype_, true);
    expect_terms(dgate, shape, [&](const Dims& i) { return at(x, i) * slope(gate, i); });
    expect_terms(dx, shape, [&](const Dims& i) {
      return at(dout, i) * reference::bounded_activation(activation, at(gate, i), dtype_);
    });
    verify_call([&] {
      gated_activate_backward(ctx(), x.on_device(), gate.on_device(), activation, dout.on_device(),
                              {dx.on_device(), dgate.on_device()});
    });
  }
}

TEST_P(PointwiseBackward, FunctionsOfOneInput) {
  using Slope = double (*)(double);
  const std::vector<std::pair<decltype(&exp_backward), Slope>> all{
      {exp_backward, [](double x) { return std::exp(x); }},
      {log_backward, [](double x) { return 1 / x; }},
      {sqrt_backward, [](double x) { return 0.5 * std::pow(x, -0.5); }},
      {rsqrt_backward, [](double x) { return -0.5 * std::pow(x, -1.5); }}};
  for (unsigned done = 0; done < cases(); ++done) {
    start_case();
    const auto& function = all[done % all.size()];
    const Dims shape = some_shape();
    Array& x = input(shape);
    keep_from_zero(x, true);
    Array& dout = input(shape);
    Array& dx = gradient(shape, dtype_, false);
    expect_terms(dx, shape, [&](const Dims& i) {
      return at(dout, i) * Bounded{function.second(at(x, i).value)};
    });
    verify_call([&] { function.first(ctx(), x.on_device(), dout.on_device(), dx.on_device()); });
  }
}

// A null input is the number 2.
Dims input_shape(Array* one) { return one != nullptr ? one->initial().shape() : Dims{}; }
double input_at(Array* one, const Dims& index) {
  return one != nullptr ? reference::read(one->initial(), index).real() : 2;
}
ArrayOrNumber as_argument(Array* one) {
  return one != nullptr ? ArrayOrNumber{one->on_device()} : 2;
}

TEST_P(PointwiseBackward, FunctionsOfTwoInputsThatBroadcast) {
  using Slopes = std::array<double, 2> (*)(double, double);
  static constexpr auto lead = [](double x, double y) {
    return x == y ? 0.5 : (x > y ? 1.0 : 0.0);
  };
  const std::vector<std::pair<decltype(&add_backward), Slopes>> all{
      {add_backward, [](double, double) { return std::array{1.0, 1.0}; }},
      {subtract_backward, [](double, double) { return std::array{1.0, -1.0}; }},
      {multiply_backward, [](double a, double b) { return std::array{b, a}; }},
      {divide_backward, [](double a, double b) { return std::array{1 / b, -a / (b * b)}; }},
      {maximum_backward, [](double a, double b) { return std::array{lead(a, b), lead(b, a)}; }},
      {minimum_backward, [](double a, double b) { return std::array{lead(b, a), lead(a, b)}; }}};
  for (unsigned done = 0; done < 3 * cases(); ++done) {
    start_case();
    const auto& function = all[done % all.size()];
    SCOPED_TRACE(fmt::format("function {}", done % all.size()));
    const Dims whole = some_shape();
    const std::int64_t number = draw_.between(0, 7);
    std::array<Array*, 2> inputs{};
    for (int side = 0; side < 2; ++side) {
      if (side != number) inputs[side] = &input(draw_.one_in(2) ? whole : part_shape(whole));
    }
    if (function.first == divide_backward && inputs[1] != nullptr) {
      keep_from_zero(*inputs[1], false);
    }
    const Dims shape = broadcast_shape(input_shape(inputs[0]), input_shape(inputs[1]));
    Array& dout = input(shape);
    BinaryGradients gradients{.accumulate = draw_.one_in(3)};
    for (int side = 0; side < 2; ++side) {
      if (side == number || draw_.one_in(6)) continue;
      Array& own = gradient(input_shape(inputs[side]), dtype_, true);
      (side == 0 ? gradients.da : gradients.db) = own.on_device();
      const auto term = [&](const Dims& i) {
        const double slope = function.second(input_at(inputs[0], i), input_at(inputs[1], i))[side];
        // A quotient is rounded even where the whole term would be exact.
        const bool divides = function.first == divide_backward;
        return at(dout, i) *
               Bounded{slope, divides ? std::abs(slope) / reference::exact_limit(dtype_) : 0};
      };
      expect_terms(own, shape, term, gradients.accumulate);
    }
    verify_call([&] {
      function.first(ctx(), as_argument(inputs[0]), as_argument(inputs[1]), dout.on_device(),
                     gradients);
    });
  }
}

Dims reduced_index(const Dims& index, const ReduceOptions& options) {
  Dims own;
  for (int dim = 0; dim < index.size(); ++dim) {
    const bool is_kept = options.keepdims || std::ranges::count(*options.axes, dim) == 0;
    if (is_kept) own.push_back(index[dim]);
  }
  return own;
}

TEST_P(PointwiseBackward, Reductions) {
  for (unsigned done = 0; done < 2 * cases(); ++done) {
    start_case();
    const Dims shape = some_shape();
    ReduceOptions options{Dims{}, draw_.one_in(2)};
    for (int dim = 0; dim < shape.size(); ++dim) {
      if (draw_.one_in(2) && shape[dim] > 0) options.axes->push_back(dim);
    }
    const Dims kept = reduced_shape(shape, {options.axes, true});
    Array& x = input(shape);
    Array& dout = input(reduced_shape(shape, options));
    Array out{ctx(), dtype_, dout.initial().shape(), {.gap = 1}, 0};
    Array& dx = gradient(shape, dtype_, false);
    const unsigned kind = done % 4;
    const auto of_sum = std::array{sum_backward, mean_backward}.at(kind % 2);
    const auto of_extreme = std::array{amax_backward, amin_backward}.at(kind % 2);
    const double sign = kind == 2 ? 1 : -1;
    reference::Table<std::optional<double>> best{kept};
    reference::Table<double> counts{kept};
    each_index(shape, [&](const Dims& i) {
      best[i] = std::max(best[i].value_or(-HUGE_VAL), sign * at(x, i).value);
    });
    const auto takes_part = [&](const Dims& i) {
      return kind < 2 || best[i] == sign * at(x, i).value;
    };
    each_index(shape, [&](const Dims& i) { counts[i] += takes_part(i) ? 1 : 0; });
    expect_terms(dx, shape, [&](const Dims& i) {
      const double share = at(dout, reduced_index(i, options)).value / (kind == 0 ? 1 : counts[i]);
      // A mean multiplies by the count's reciprocal.
      return Bounded{takes_part(i) ? share : 0,
                     kind == 1 ? std::abs(share) / reference::exact_limit(dtype_) : 0};
    });
    if (kind >= 2) {
      x.reset();
      (kind == 2 ? amax : amin)(ctx(), x.on_device(), out.on_device(), options);
    }
    verify_call([&] {
      if (kind < 2) {
        return of_sum(ctx(), dout.on_device(), dx.on_device(), options);
      }
      of_extreme(ctx(), x.on_device(), out.on_device(), dout.on_device(), dx.on_device(), options);
    });
  }
}

TEST_P(PointwiseBackward, TopK) {
  for (unsigned done = 0; done < cases(); ++done) {
    start_case();
    const Dims shape = draw_.shape(static_cast<int>(draw_.between(1, 3)));
    const Dims taken = top_k_shape(shape, draw_.between(0, shape[-1]));
    Array indices{ctx(), draw_.among({DType::i32, DType::i64}), taken, {.gap = 1}, 0};
    Array& dout = input(taken);
    Array& dx = gradient(shape, dtype_, false);
    Sums sums{shape};
    each_index(taken, [&](const Dims& i) {
      Dims place = i;
      place[-1] = (shape[-1] - i[-1] + (i.size() > 1 ? i[0] : 0)) % shape[-1];
      write(indices.initial(), i, static_cast<double>(place[-1]));
      sums[place].add(at(dout, i));
    });
    indices.reset();
    expect(dx, std::move(sums));
    verify_call(
        [&] { top_k_backward(ctx(), indices.on_device(), dout.on_device(), dx.on_device()); });
  }
}

TEST_P(PointwiseBackward, Gather) {
  for (unsigned done = 0; done < cases(); ++done) {
    start_case();
    Dims table = draw_.shape(static_cast<int>(draw_.between(1, 3)));
    const auto axis = static_cast<int>(draw_.between(0, table.size() - 1));
    table[axis] = draw_.between(1, 9);
    const Dims picks = draw_.among<Dims>({{}, {draw_.between(0, 12)}, {3, 4}});
    Array indices{ctx(), draw_.among({DType::i32, DType::i64}), picks, {}, 0};
    indices.edit([&](auto) { return static_cast<double>(draw_.between(0, table[axis] - 1)); });
    indices.reset();
    const Dims shape = gather_shape(table, picks, axis);
    Array& dout = input(shape);
    Array& dx = gradient(table, dtype_, true);
    Sums sums{table};
    each_index(shape, [&](const Dims& i) {
      using detail::joined, detail::part_of;
      const int after = axis + picks.size();
      const auto picked = static_cast<std::int64_t>(at(indices, part_of(i, axis, after)).value);
      sums[joined(joined(part_of(i, 0, axis), {picked}), part_of(i, after, i.size()))].add(
          at(dout, i));
    });
    const bool accumulate = draw_.one_in(2);
    expect(dx, std::move(sums), accumulate);
    verify_call([&] {
      gather_backward(ctx(), indices.on_device(), dout.on_device(), {dx.on_device(), accumulate},
                      {axis});
    });
  }
}

TEST_P(PointwiseBackward, GatherWidensInPiecesUnderASmallLimit) {
  const Tensor dout = full(1, {3001, 64}, DType::bf16);
  const Tensor indices = full(2, {3001}, DType::i32);
  Tensor dx = full(7, {3, 64});
  ctx().set_workspace_limit(200'000);
  gather_backward(ctx(), indices, dout, {dx});
  EXPECT_THAT(values(dx.slice(0, 0, 2)), Each(0));
  EXPECT_THAT(values(dx.slice(0, 2, 3)), Each(3001));
}

TEST_P(PointwiseBackward, AnIndexOutOfRangeIsRefused) {
  const Tensor dout = full(1, {2});
  for (const float bad : {-1.F, 3.F}) {
    const Tensor indices = tensor({0, bad}, {2}, DType::i64);
    Tensor dx = full(7, {3});
    EXPECT_THAT(
        [&] {
          gather_backward(ctx(), indices, dout, {dx});
          ctx().synchronize();
        },
        refuses("indices"));
    EXPECT_THAT(
        [&] {
          top_k_backward(ctx(), indices, dout, dx);
          ctx().synchronize();
        },
        refuses("indices"));
    if (GetParam() == Device::cpu()) {
      EXPECT_THAT(values(dx), Each(7));
    }
  }
}

TEST_P(PointwiseBackward, RopeTurnsBack) {
  for (unsigned done = 0; done < cases(); ++done) {
    start_case();
    const std::int64_t pairs = draw_.among<std::int64_t>({1, 3, 8, 16});
    const Dims shape{2, draw_.between(1, 3), draw_.between(1, 5),
                     (2 * pairs) + draw_.among({0, 8})};
    const bool interleaved = draw_.one_in(2);
    Array& cos = input({shape[2], pairs});
    Array& sin = input({shape[2], pairs});
    Array& dout = input(shape);
    Array& dx = gradient(shape, dtype_, false);
    Sums sums{shape};
    // The transpose of the forward map, one output at a time.
    each_index(shape, [&](const Dims& i) {
      if (i[3] >= 2 * pairs) return sums[i].add(at(dout, i));
      const bool is_first = interleaved ? i[3] % 2 == 0 : i[3] < pairs;
      const Dims angle{i[2], interleaved ? i[3] / 2 : i[3] % pairs};
      const Dims other{i[0], i[1], i[2], i[3] + ((is_first ? 1 : -1) * (interleaved ? 1 : pairs))};
      sums[i].add(at(dout, i) * at(cos, angle));
      sums[other].add(at(dout, i) * at(sin, angle) * Bounded{is_first ? -1.0 : 1.0});
    });
    expect(dx, std::move(sums));
    verify_call([&] {
      rope_backward(ctx(), cos.on_device(), sin.on_device(), dout.on_device(), dx.on_device(),
                    {.interleaved = interleaved});
    });
  }
}

TEST_P(PointwiseBackward, NanReachesWhatDependsOnIt) {
  const float nan = std::nanf("");
  const Tensor x = tensor({nan, -1, 2, HUGE_VALF, -HUGE_VALF}, {5});
  Tensor dx = full(1, {5});
  const Tensor ones = full(1, {5});
  for (const Activation activation : every_activation()) {
    if (activation.kind() == ActivationKind::identity) continue;
    activate_backward(ctx(), x, activation, ones, dx);
    const Floats found = values(dx);
    EXPECT_THAT(found[0], IsNan()) << to_string(activation.kind());
    for (int i = 1; i < 5; ++i) {
      EXPECT_NEAR(found[i], reference::slope_of(activation, values(x)[i]), 1e-6)
          << to_string(activation.kind());
    }
  }
  // Where a ReLU is off, dout is left out.
  Tensor dout = full(nan, {5});
  activate_backward(ctx(), x, Activation::relu(), dout, dout);
  EXPECT_THAT(values(dout), ElementsAre(IsNan(), 0, IsNan(), IsNan(), 0));
  maximum_backward(ctx(), x, 2, ones, {dx});
  EXPECT_THAT(values(dx), ElementsAre(IsNan(), 0, 0.5, 1, 0));
}

TEST_P(PointwiseBackward, ASumNeedsNoWorkspaceAndOutgrows16Bits) {
  const Tensor ones = full(1, {5000, 24}, DType::bf16);
  for (const std::size_t limit : {std::size_t{1} << 30U, std::size_t{0}}) {
    ctx().set_workspace_limit(limit);
    Tensor da = full(1, {24});
    Tensor db = full(1, {5000, 1});
    multiply_backward(ctx(), ones.select(0, 0), ones.slice(1, 0, 1), ones, {da, db, true});
    EXPECT_THAT(values(da), Each(5001));
    EXPECT_THAT(values(db), Each(25));
  }
}

TEST_P(PointwiseBackward, RunsAsUsualUnderBatchInvariance) {
  ctx().set_batch_invariant(true);
  const Tensor ones = full(1, {3, 2});
  const Tensor indices = full(1, {3}, DType::i32);
  Tensor dx = full(7, {2, 2});
  gather_backward(ctx(), indices, ones, {dx});
  EXPECT_THAT(values(dx), ElementsAre(0, 0, 3, 3));
}

GEMMET_ON_CPU_AND_CUDA(PointwiseBackward);

}  // namespace
}  // namespace gemmet::test
