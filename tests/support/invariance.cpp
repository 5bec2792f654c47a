#include "support/invariance.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "support/placement.hpp"

namespace gemmet::test {
namespace {

std::vector<double> doubles_of(Context& ctx, const ConstView& view) {
  std::vector<double> values(view.layout().element_count());
  copy(ctx, view, View{values, view.shape()});
  ctx.synchronize();
  return values;
}

}  // namespace

void InvarianceTest::SetUp() {
  DeviceTest::SetUp();
  if (!IsSkipped() && !HasFatalFailure()) ctx().set_batch_invariant(true);
}

void InvarianceTest::for_each_case(unsigned seed, const std::function<void()>& check) {
  draw_ = Draw{seed};
  for (unsigned done = 0; done < draw_count() / (is_gpu() ? 5 : 10) && !HasFailure(); ++done) {
    SCOPED_TRACE(fmt::format("case {}", done));
    check();
    tensors_.clear();
  }
}

std::int64_t InvarianceTest::usual_differences(unsigned seed, const std::function<void()>& check) {
  ctx().set_batch_invariant(false);
  for_each_case(seed, [&] {
    if (differences_ == 0) check();
  });
  return differences_;
}

DType InvarianceTest::any_real_dtype() {
  return draw_.among({DType::f16, DType::bf16, DType::bf16, DType::f32, DType::f32, DType::f64});
}

std::int64_t InvarianceTest::any_size(std::int64_t most) {
  const std::int64_t unit = std::min(draw_.among<std::int64_t>({1, 1, 8, 64, 64}), most);
  return draw_.one_in(6) ? draw_.between(1, std::min<std::int64_t>(most, 20))
                         : unit * draw_.between(1, most / unit);
}

Placement InvarianceTest::any_placement(int rank) {
  Placement placement = draw_.placement(rank, {}, false);
  placement.conjugate = false;
  return placement;
}

View InvarianceTest::unset(DType dtype, const Dims& shape, const Placement& placement) {
  const Layout layout = layout_for(dtype, shape, placement);
  const detail::Reach reach = detail::reach_of(shape, layout.strides());
  const std::int64_t first = placement.offset - reach.lowest;
  const std::int64_t bytes = (first + reach.highest + 1) * detail::bytes_of(dtype);
  Tensor& memory = tensors_.emplace_back(ctx().empty(DType::u8, {bytes}));
  fill(ctx(), 0xff, memory);
  return {GetParam(), memory.data(), static_cast<std::size_t>(bytes), layout, first};
}

View InvarianceTest::random(DType dtype, const Dims& shape, const Placement& placement,
                            double magnitude) {
  // Drawing each array on the host would take most of these tests' time.
  const std::int64_t count = detail::count_of(shape);
  if (noise_.shape()[0] < 2 * count) {
    std::vector<double> values(4 * count);
    std::mt19937 generator;
    for (double& value : values) value = std::uniform_real_distribution{-1.0, 1.0}(generator);
    noise_ = ctx().upload(ConstView{values});
  }
  const View view = unset(dtype, shape, placement);
  Tensor scaled = ctx().empty(DType::f64, shape);
  const auto fill_part = [&](const View& part) {
    const std::int64_t first = draw_.between(0, noise_.shape()[0] - count);
    const bool is_integer = dtype == DType::i8 || dtype == DType::u8;
    multiply(ctx(), noise_.slice(0, first, first + count).reshape(shape),
             is_integer ? 100 : magnitude, scaled);
    copy(ctx(), scaled, part);
  };
  fill_part(view.real());
  if (detail::is_complex(dtype)) fill_part(view.imag());
  return view;
}

View InvarianceTest::moved(const ConstView& source, const Placement& placement) {
  const View view = unset(source.dtype(), source.shape(), placement);
  copy(ctx(), source, view);
  return view;
}

View InvarianceTest::indices(const std::vector<std::int64_t>& values, const Dims& shape) {
  return tensors_.emplace_back(
      ctx().upload(ConstView{values, shape}, {draw_.among({DType::i32, DType::i64}), shape}));
}

void InvarianceTest::expect_same_bits(const ConstView& found, const ConstView& expected) {
  if (detail::is_complex(found.dtype())) {
    expect_same_bits(found.real(), expected.real());
    return expect_same_bits(found.imag(), expected.imag());
  }
  const std::vector<double> left = doubles_of(ctx(), found);
  const std::vector<double> right = doubles_of(ctx(), expected);
  ASSERT_EQ(left.size(), right.size());
  std::int64_t count = 0;
  std::size_t first = 0;
  for (std::size_t i = left.size(); i-- > 0;) {
    if (std::bit_cast<std::uint64_t>(left[i]) == std::bit_cast<std::uint64_t>(right[i]) ||
        (std::isnan(left[i]) && std::isnan(right[i]))) {
      continue;
    }
    ++count;
    first = i;
  }
  differences_ += count;
  if (count == 0 || !ctx().is_batch_invariant()) return;
  ADD_FAILURE() << fmt::format("{} elements of {} {} differ. Element {} is {:a}, and was {:a}",
                               count, to_string(found.dtype()), to_string(found.shape()), first,
                               left[first], right[first]);
}

bool InvarianceTest::run_under_any_limit(const std::function<void()>& call) {
  if (!draw_.one_in(5)) return call(), true;
  const std::size_t usual = ctx().workspace_limit();
  ctx().set_workspace_limit(draw_.among<std::size_t>({0, 1 << 14, 1 << 18}));
  bool has_run = true;
  try {
    call();
  } catch (const Unsupported&) {
    has_run = false;
  }
  ctx().set_workspace_limit(usual);
  return has_run;
}

void InvarianceTest::expect_invariant(const RowCall& call) {
  const auto plans_of = [&](const Arrays& inputs, const Arrays& outputs) {
    std::string text;
    for (const Explanation& one : explain(ctx(), [&] { call.run(inputs, outputs); })) {
      text += fmt::format("\n{} -> {}", one.problem, one.plan);
    }
    return text;
  };
  call.run(call.inputs, call.outputs);
  const std::int64_t rows = call.outputs[0].shape()[0];
  for (int trial = 0; trial < 5; ++trial) {
    const std::int64_t count = trial == 0 ? 1 : any_size(rows);
    const std::int64_t step = draw_.one_in(5) ? -draw_.between(1, rows / count) : 1;
    const std::int64_t reach = (count - 1) * std::abs(step);
    const std::int64_t lowest = draw_.between(0, rows - 1 - reach);
    const auto some_rows = [&](const View& view) {
      return step > 0 ? view.slice(0, lowest, lowest + count)
                      : view.slice(0, lowest + reach, lowest - 1, step);
    };
    const std::int64_t batch = draw_.among({1, 1, 2, 3});
    const bool is_batched = call.takes_batches && count % batch == 0 && draw_.one_in(3);
    const auto shape_of = [&](const View& view) {
      return detail::joined(is_batched ? Dims{batch, count / batch} : Dims{count},
                            detail::part_of(view.shape(), 1, view.rank()));
    };
    const bool moves = trial > 1;
    Arrays inputs;
    for (const View& input : call.inputs) {
      const View part = some_rows(input).reshape(shape_of(input));
      inputs.push_back(moves ? moved(part, any_placement(part.rank())) : part);
    }
    Arrays outputs;
    for (const View& output : call.outputs) {
      const Dims shape = shape_of(output);
      outputs.push_back(
          unset(output.dtype(), shape, moves ? any_placement(shape.size()) : Placement{}));
    }
    if (!run_under_any_limit([&] { call.run(inputs, outputs); })) continue;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      expect_same_bits(outputs[i], some_rows(call.outputs[i]));
    }
    if (HasFailure()) {
      FAIL() << "The batch:" << plans_of(call.inputs, call.outputs) << "\nIts rows from " << lowest
             << ", in steps of " << step << ':' << plans_of(inputs, outputs);
    }
  }
}

}  // namespace gemmet::test
