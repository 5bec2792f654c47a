// Valid calls of every operation, each spoilt in one random way.

#include <fmt/core.h>

#include <limits>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "support/device_test.hpp"
#include "support/operations.hpp"

namespace gemmet::test {
namespace {

using InvalidCalls = DeviceTest;

/// A sample, of which one argument is about to be spoilt.
struct Victim {
  const Operation& operation;
  Sample sample;
  std::size_t index;
  Draw& draw;
  /// For a fault that lies in the views, and not in their shapes or dtypes.
  std::function<void(Views&)> spoil_views = [](Views&) {};

  Argument& argument() { return sample.arguments[index]; }
  int some_dim() { return static_cast<int>(draw.between(0, argument().shape.size() - 1)); }
};

// Each of these returns false if it would leave the call valid.

bool grow_a_dimension(Victim& victim) {
  const int dim = victim.some_dim();
  victim.argument().shape[dim] += victim.draw.between(1, 3);
  return (victim.argument().free_dims & (1U << static_cast<unsigned>(dim))) == 0;
}

bool add_a_dimension(Victim& victim) {
  Argument& argument = victim.argument();
  argument.shape = detail::joined({41}, argument.shape);
  // These take one array, of any rank.
  const std::string& name = victim.operation.name;
  const bool is_reduction = name == "blas::asum" || name == "blas::nrm2" || name == "blas::iamax";
  return name != "fill" && name != "blas::scal" && (!is_reduction || argument.is_output);
}

bool change_a_dtype(Victim& victim) {
  const std::string& name = victim.operation.name;
  Argument& argument = victim.argument();
  const bool is_double = victim.sample.arguments[0].dtype == DType::f64;
  argument.dtype = is_double ? DType::f32 : DType::f64;
  const bool gives_index = name == "blas::iamax" || name == "argmax";
  return victim.sample.arguments.size() > 1 && !name.starts_with("copy") &&
         !name.ends_with("pack_channels") && (!gives_index || argument.is_output);
}

bool repeat_an_output(Victim& victim) {
  const int dim = victim.some_dim();
  victim.spoil_views = [dim, at = victim.index](Views& views) {
    views[at] = views[at].slice(dim, 0, 1).broadcast_to(views[at].shape());
  };
  return victim.argument().is_output && victim.argument().shape[dim] > 1;
}

/// Lays another argument over the output's first element, so that it is not the output itself.
bool overlap_an_output(Victim& victim) {
  const auto other =
      static_cast<std::size_t>(victim.draw.between(0, std::ssize(victim.sample.arguments) - 1));
  const Argument& input = victim.sample.arguments[other];
  victim.spoil_views = [other, at = victim.index](Views& views) {
    const Layout one{views[other].dtype(), {}, {}, 1};
    views[other] = View{views[at].device(), views[at].data(), one.span_bytes(), one}.broadcast_to(
        views[other].shape());
  };
  return victim.argument().is_output && !input.is_output &&
         size_in_bits(input.dtype) <= size_in_bits(victim.argument().dtype);
}

bool move_to_another_device(Victim& victim) {
  victim.spoil_views = [at = victim.index](Views& views) {
    const Layout one{views[at].dtype(), {}, {}, 1};
    const View elsewhere{Device::cuda(63), views[at].data(), one.span_bytes(), one};
    views[at] = elsewhere.broadcast_to(views[at].shape());
  };
  return !victim.argument().is_output;
}

constexpr std::array<std::pair<const char*, bool (*)(Victim&)>, 6> faults{
    {{"a longer dimension", grow_a_dimension},
     {"one more dimension", add_a_dimension},
     {"another dtype", change_a_dtype},
     {"a repeated element", repeat_an_output},
     {"an overlap", overlap_an_output},
     {"another device", move_to_another_device}}};

void expect_refusal(Context& ctx, const Victim& victim) {
  SampleArrays arrays{ctx, victim.sample, &victim.draw};
  Views views = arrays.views();
  victim.spoil_views(views);
  std::vector<testing::Matcher<std::string>> names;
  names.reserve(victim.sample.arguments.size());
  for (const Argument& argument : victim.sample.arguments) {
    names.emplace_back(testing::StartsWith(argument.name + ':'));
  }
  // With one more dimension, x's channels count as a side, which may be shorter than the window.
  if (victim.operation.name.ends_with("_pool") && victim.index == 0) {
    names.emplace_back(testing::StartsWith("window:"));
  }
  EXPECT_THAT([&] { victim.sample.run(ctx, views); },
              testing::ThrowsMessage<InvalidArgument>(testing::AnyOfArray(names)));
  for (std::size_t index = 0; index < views.size(); ++index) {
    arrays[index].fetch();
    EXPECT_TRUE(arrays[index].is_unchanged()) << victim.sample.arguments[index].name;
  }
}

TEST_P(InvalidCalls, RandomOnesAreRefusedByNameAndWriteNothing) {
  Draw draw{97};
  for (unsigned done = 0; done < 4 * draw_count() && !HasFailure();) {
    const Operation& operation = operations()[draw.between(0, std::ssize(operations()) - 1)];
    const bool is_triangular = operation.name == "blas::syrk" || operation.name == "blas::trsm";
    const bool is_packed = operation.name.find("packed") != std::string::npos;
    // AMD refuses to pack, before there is a call to spoil.
    if (is_packed && GetParam().kind() == DeviceKind::rocm) continue;
    Sample sample =
        operation.sample(real_dtypes[draw.between(is_triangular ? 2 : 0, is_packed ? 1 : 3)], draw);
    const auto index = static_cast<std::size_t>(draw.between(0, std::ssize(sample.arguments) - 1));
    Victim victim{operation, std::move(sample), index, draw};
    const auto& [fault, spoil] = faults[draw.between(0, faults.size() - 1)];
    if (!spoil(victim)) continue;
    SCOPED_TRACE(fmt::format("{} of {}, with {} in {} {}", operation.name,
                             to_string(victim.sample.arguments[0].dtype), fault,
                             victim.argument().name, to_string(victim.argument().shape)));
    expect_refusal(ctx(), victim);
    ++done;
  }
}

constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();

TEST_P(InvalidCalls, WindowsOfAnyMagnitudeAreRefusedWithoutWrapping) {
  const Tensor x = full(1, {2, 4, 6, 6});
  const Tensor w = full(1, {4, 4, 3, 3});
  Tensor out = full(7, {2, 4, 4, 4});
  const auto is_refused = testing::Throws<InvalidArgument>();
  for (const std::int64_t bad : {-most - 1, std::int64_t{-1}, std::int64_t{1} << 31U,
                                 (std::int64_t{1} << 32U) + 1, (most / 2) + 1, most - 1, most}) {
    SCOPED_TRACE(bad);
    for (const Padding& padding : {Padding{bad}, Padding::before_after(bad, 0)}) {
      EXPECT_THAT([&] { conv(ctx(), x, w, out, {.padding = padding}); }, is_refused);
      EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {1, padding}); }, is_refused);
      EXPECT_THAT([&] { avg_pool(ctx(), x, bad, out, {bad, padding, true}); }, is_refused);
    }
    EXPECT_THAT([&] { conv(ctx(), x, w, out, {.stride = bad}); }, is_refused);
    EXPECT_THAT([&] { conv(ctx(), x, w, out, {.dilation = bad}); }, is_refused);
    EXPECT_THAT([&] { conv(ctx(), x, w, out, {.groups = bad}); }, is_refused);
    EXPECT_THAT([&] { max_pool(ctx(), x, bad, out); }, is_refused);
    EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {.stride = bad, .ceil_mode = true}); },
                is_refused);
    EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {.stride = 1, .dilation = bad}); }, is_refused);
  }
  EXPECT_THAT(values(out), testing::Each(7));
}

TEST_P(InvalidCalls, OptionsOutsideTheirRangesAreRefusedByName) {
  const Tensor x = full(1, {4, 4, 4});
  const Tensor w = full(1, {4, 4, 1});
  const Tensor a = full(1, {4, 4});
  Tensor out = full(7, {4, 4, 4});
  Tensor c = full(7, {4, 4});
  const Layout& square = a.layout();
  // NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_THAT([&] { matmul(ctx(), x, x, out, {.precision = Precision{3}}); }, refuses("precision"));
  EXPECT_THAT([&] { conv(ctx(), x, w, out, {.precision = Precision{3}}); }, refuses("precision"));
  EXPECT_THAT([&] { conv(ctx(), x, w, out, {.mode = ConvMode{2}}); }, refuses("mode"));
  EXPECT_THAT([&] { softmax(ctx(), x, out, {.causal = Causal{3}}); }, refuses("causal"));
  EXPECT_THAT([&] { blas::syrk(ctx(), a, c, {blas::Triangle{2}}); }, refuses("triangle"));
  EXPECT_THAT([&] { blas::trsm(ctx(), a, c, {blas::Side{2}}); }, refuses("side"));
  EXPECT_THAT([&] { MatmulPlan(ctx(), square, square, square, {.alpha = ScalarUse{3}}); },
              refuses("alpha"));
  EXPECT_THAT([&] { MatmulPlan(ctx(), square, square, square, {.beta = ScalarUse{3}}); },
              refuses("beta"));
  EXPECT_THAT([&] { MatmulPlan(ctx(), square, square, square).prepare(ctx(), a, Input{2}); },
              refuses("input"));
  EXPECT_THAT([&] { ctx().empty(DType{12}, {1}); }, refuses("dtype"));
  // NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)
  for (const int axis : {std::numeric_limits<int>::min(), -4, 3, std::numeric_limits<int>::max()}) {
    EXPECT_THAT([&] { softmax(ctx(), x, out, {.axis = axis}); }, refuses("axis"));
    EXPECT_THAT([&] { layer_norm(ctx(), x, out, {.axis = axis}); }, refuses("axis"));
    EXPECT_THAT([&] { rms_norm(ctx(), x, out, {.axis = axis}); }, refuses("axis"));
  }
  for (const double epsilon : {-1.0, std::nan("")}) {
    EXPECT_THAT([&] { rms_norm(ctx(), x, out, {.epsilon = epsilon}); }, refuses("epsilon"));
  }
  EXPECT_THAT(values(out), testing::Each(7));
  EXPECT_THAT(values(c), testing::Each(7));
}

GEMMET_ON_EVERY_DEVICE(InvalidCalls);

}  // namespace
}  // namespace gemmet::test
