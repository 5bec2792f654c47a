#include <fmt/core.h>

#include "core/strides.hpp"
#include "reference/layers.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

struct PoolCase {
  DType dtype = DType::f32;
  bool is_max = true;
  Dims shape;
  Dims window;
  MaxPoolOptions options{};
  Placement x{};
  Placement out{};
  bool count_padding = true;
  std::optional<DType> indices = std::nullopt;
  bool has_odd_values = false;
  Placement index_placement{.gap = 1};
};

class Pool : public DeviceTest {
 protected:
  std::set<std::string> conform(const PoolCase& call) {
    MaxPoolOptions options = call.options;
    const AvgPoolOptions averaging{options.stride, options.padding, options.ceil_mode,
                                   call.count_padding};
    SCOPED_TRACE(fmt::format("{} window {} stride {} padding {} {} dilation {} ceil {} counted {}",
                             call.is_max ? "max" : "average", to_string(call.window),
                             to_string(options.stride), to_string(options.padding.before()),
                             to_string(options.padding.after()), to_string(options.dilation),
                             options.ceil_mode, call.count_padding));
    const Dims shape = call.is_max ? max_pool_shape(call.shape, call.window, options)
                                   : avg_pool_shape(call.shape, call.window, averaging);
    Array x{ctx(), call.dtype, call.shape, call.x, 1};
    if (call.has_odd_values) {
      x.edit([](std::complex<double> value) -> double {
        const double tenths = std::round(value.real() * 10);
        if (tenths == 10) return std::nan("");
        return tenths < -5 ? -std::numeric_limits<double>::infinity() : tenths;
      });
    }
    Array out{ctx(), call.dtype, shape, call.out, 2};
    Array indices{ctx(), call.indices.value_or(DType::i32), shape, call.index_placement, 3};
    const auto maximum = [&](const Dims& index) {
      return reference::max_pool(x.initial(), call.window, call.options, index);
    };
    std::vector outputs{expecting(out, [&](const Dims& index) {
      return call.is_max ? maximum(index).value
                         : reference::avg_pool(x.initial(), call.window, averaging, index);
    })};
    if (call.indices) {
      options.indices = indices.on_device();
      outputs.push_back(expecting(indices, [&](const Dims& index) {
        return reference::Expected{static_cast<double>(maximum(index).index)};
      }));
    }
    return verify_every_way(ctx(), {&x}, outputs, [&] {
      if (call.is_max) return max_pool(ctx(), x.on_device(), call.window, out.on_device(), options);
      avg_pool(ctx(), x.on_device(), call.window, out.on_device(), averaging);
    });
  }

  /// Both folds in each dtype that has them, as NCHW and NHWC.
  std::set<std::string> in_every_form(const Dims& shape, const Dims& window,
                                      const MaxPoolOptions& options) {
    std::set<std::string> ran;
    for (const DType dtype :
         {DType::f16, DType::bf16, DType::f32, DType::f64, DType::i8, DType::u8}) {
      for (const Placement& layout : {Placement{}, channels_last(shape.size())}) {
        ran.merge(conform({dtype, true, shape, window, options, layout, layout}));
        if (size_in_bits(dtype) > 8) {
          ran.merge(conform({dtype, false, shape, window, options, layout, layout}));
        }
      }
    }
    return ran;
  }
};

/// Looks at every tap of every window, by PyTorch's formula for their number.
bool is_valid(const PoolCase& call) {
  const MaxPoolOptions& options = call.options;
  for (int axis = 0; axis < call.window.size(); ++axis) {
    const std::int64_t size = call.shape[axis + 2];
    const std::int64_t before = options.padding.before()[axis];
    const std::int64_t stride = options.stride[axis];
    const std::int64_t room = before + size + options.padding.after()[axis] -
                              (options.dilation[axis] * (call.window[axis] - 1)) - 1 +
                              (options.ceil_mode ? stride - 1 : 0);
    if (room < 0) return false;
    std::int64_t count = (room / stride) + 1;
    if (options.ceil_mode && (count - 1) * stride >= size + before) --count;
    for (std::int64_t start = -before; count > 0; --count, start += stride) {
      bool has_input = false;
      for (std::int64_t tap = 0; tap < call.window[axis]; ++tap) {
        const std::int64_t at = start + (tap * options.dilation[axis]);
        has_input = has_input || (at >= 0 && at < size);
      }
      if (!has_input) return false;
    }
  }
  return true;
}

PoolCase draw_case(Draw& draw) {
  PoolCase call;
  call.is_max = draw.one_in(2);
  call.dtype = call.is_max && draw.one_in(4) ? draw.among({DType::i8, DType::u8})
                                             : real_dtypes[draw.between(0, 3)];
  const int axes = draw.among({1, 2, 2, 2, 3});
  call.shape = {draw.between(1, 3), draw.among({1, 3, 8, 16, 20})};
  call.options.dilation = {};
  Dims before;
  Dims after;
  const bool is_padded = !draw.one_in(3);
  const bool is_dilated = call.is_max && draw.one_in(3);
  const std::int64_t side = draw.between(0, 3);
  for (int axis = 0; axis < axes; ++axis) {
    call.shape.push_back(draw.between(1, axes == 1 ? 60 : 24 / axes));
    call.window.push_back(side > 1 ? side : draw.between(1, 5));
    call.options.stride.push_back(draw.between(1, 3));
    call.options.dilation.push_back(is_dilated ? draw.between(1, 5) : 1);
    const std::int64_t reach = (call.window[axis] - 1) * call.options.dilation[axis];
    before.push_back(is_padded ? draw.between(0, reach + (draw.one_in(8) ? 1 : 0)) : 0);
    after.push_back(is_padded ? draw.between(0, reach + (draw.one_in(8) ? 1 : 0)) : 0);
  }
  call.options.padding = Padding::before_after(before, after);
  call.options.ceil_mode = draw.one_in(3);
  call.count_padding = draw.one_in(2);
  const Placement usual = draw.one_in(2) ? Placement{} : channels_last(axes + 2);
  call.x = draw.placement(axes + 2, usual, true);
  call.out = draw.placement(axes + 2, usual, false);
  if (call.is_max && draw.one_in(3)) call.indices = draw.among({DType::i32, DType::i64});
  call.has_odd_values = draw.one_in(3);
  return call;
}

TEST_P(Pool, RandomWindowsAndLayouts) {
  Draw draw{21};
  for (unsigned done = 0; done < 2 * draw_count() && !HasFailure(); ++done) {
    const PoolCase call = draw_case(draw);
    if (is_valid(call)) {
      conform(call);
    } else {
      EXPECT_THROW(max_pool_shape(call.shape, call.window, call.options), InvalidArgument) << done;
    }
  }
}

TEST_P(Pool, TheWindowsOfRealNetworks) {
  std::set<std::string> ran = in_every_form({2, 16, 28, 28}, 3, {.stride = 2, .padding = 1});
  ran.merge(in_every_form({1, 16, 27, 27}, 3, {.stride = 2, .ceil_mode = true}));
  ran.merge(in_every_form({3, 32, 14, 14}, 2, {}));
  ran.merge(in_every_form({1, 16, 17, 17}, 3, {.stride = 1, .padding = 1}));
  ran.merge(in_every_form({1, 16, 10, 10}, 5, {.stride = 1, .padding = 2}));
  const std::set<std::string> expected =
      GetParam() == Device::cpu()
          ? std::set<std::string>{"along_channels", "along_rows", "by_vectors", "small_planes"}
          : std::set<std::string>{"any_windows", "channel_vectors", "planes"};
  EXPECT_EQ(ran, expected);
}

TEST_P(Pool, ImagesAndWindowsThatOutgrowEveryBuffer) {
  in_every_form({1, 1, 75, 601}, 3, {.stride = 2, .padding = 1});
  in_every_form({1, 1, 40, 301}, 3, {.stride = 1, .padding = 1});
  in_every_form({1, 2, 3000}, 700, {.stride = 301, .padding = 100});
  in_every_form({1, 530, 2, 3}, 2, {.stride = 1});
  conform({.shape = {1, 2, 4000},
           .window = 4,
           .options = {.stride = 99, .padding = 500, .dilation = 700}});
  conform({.shape = {1, 2, 2000}, .window = 1100, .indices = DType::i64, .has_odd_values = true});
}

TEST_P(Pool, ChannelsThatEndWithinAVectorAndPlanesThatFillABuffer) {
  in_every_form({2, 59, 6, 5}, 3, {.stride = 2, .padding = 1});
  conform(
      {.shape = {1, 17, 32, 32}, .window = 2, .options = {.stride = 1}, .has_odd_values = true});
  conform({.shape = {1, 17, 32, 32}, .window = 2, .options = {.stride = 1, .padding = 1}});
}

TEST_P(Pool, IndicesOfVectorsOfChannels) {
  std::set<std::string> ran;
  for (const DType dtype : real_dtypes) {
    for (const DType indices : {DType::i32, DType::i64}) {
      for (const Placement& layout : {Placement{}, channels_last()}) {
        ran.merge(conform({.dtype = dtype,
                           .shape = {2, 59, 9, 8},
                           .window = 3,
                           .options = {.stride = 2, .padding = 1, .dilation = {1, 2}},
                           .x = layout,
                           .out = layout,
                           .indices = indices,
                           .has_odd_values = true,
                           .index_placement = layout}));
      }
    }
  }
  EXPECT_EQ(ran.contains("transposed") && ran.contains("by_vectors"), GetParam() == Device::cpu());
}

TEST_P(Pool, OneWindowAnImage) {
  std::set<std::string> ran;
  for (const Dims& shape : {Dims{3, 48, 7, 7},
                            {3, 50, 8, 8},
                            {1, 16, 61, 63},
                            {2, 3, 150, 151},
                            {2, 5, 3, 4, 5},
                            {1, 2051, 3, 3}}) {
    ran.merge(in_every_form(shape, detail::part_of(shape, 2, shape.size()), {}));
  }
  conform({.shape = {2, 8, 5, 5}, .window = 5, .has_odd_values = true});
  EXPECT_EQ(ran.contains("global"), GetParam() != Device::cpu());

  const Tensor x = tensor({1, 2, 9, 4, 5, 6, 7, 6}, {1, 2, 2, 2});
  EXPECT_EQ(global_pool_shape(x.shape()), (Dims{1, 2, 1, 1}));
  Tensor out = ctx().empty(DType::f32, {1, 2});
  Tensor indices = ctx().empty(DType::i64, {1, 2});
  global_avg_pool(ctx(), x, out);
  EXPECT_THAT(values(out), ElementsAre(4, 6));
  global_max_pool(ctx(), x, out.reshape({1, 2, 1, 1}), {.indices = indices});
  EXPECT_THAT(values(out), ElementsAre(9, 7));
  EXPECT_THAT(values(indices), ElementsAre(2, 2));
}

TEST_P(Pool, AveragesWholePlanesOfFewChannels) {
  for (const DType dtype : real_dtypes) {
    for (std::int64_t channels = 2; channels <= 7; ++channels) {
      for (const std::int64_t side : {3, 8, 37}) {
        conform({.dtype = dtype,
                 .is_max = false,
                 .shape = {1, channels, side, side},
                 .window = {side, side},
                 .x = channels_last()});
      }
    }
  }
}

TEST_P(Pool, AnAverageOfMillionsKeepsItsAccuracy) {
  for (const Layout& layout : {Layout{DType::f32, {1, 4, 1500, 1500}},
                               Layout::channels_last(DType::f32, {1, 4, 1500, 1500})}) {
    Tensor x = ctx().empty(layout);
    fill(ctx(), 0.7, x);
    Tensor out = ctx().empty(DType::f32, {1, 4});
    global_avg_pool(ctx(), x, out);
    EXPECT_THAT(values(out), testing::Each(testing::FloatNear(0.7F, 1e-4F)));
  }
}

TEST_P(Pool, FollowsPyTorchAtTheEdges) {
  const Tensor x = tensor({1, 2, 3, 4, 5, 6}, {1, 1, 6});
  Tensor out = ctx().empty(DType::f32, {1, 1, 4});
  // The last window has one element, one of padding, and one that hangs over.
  AvgPoolOptions options{.stride = 2, .padding = 1, .ceil_mode = true};
  avg_pool(ctx(), x, 3, out, options);
  EXPECT_THAT(values(out), testing::Pointwise(testing::FloatEq(), Floats{1, 3, 5, 3}));
  options.count_padding = false;
  avg_pool(ctx(), x, 3, out, options);
  EXPECT_THAT(values(out), testing::Pointwise(testing::FloatEq(), Floats{1.5, 3, 5, 6}));
  // A window may not start in the trailing padding.
  EXPECT_EQ(max_pool_shape({1, 1, 5}, 2, {.padding = 1, .ceil_mode = true}), (Dims{1, 1, 3}));

  const Tensor odd = tensor({7, 7, 1, NAN, NAN, NAN, -INFINITY, -INFINITY}, {1, 1, 8});
  Tensor indices = ctx().empty(DType::i32, {1, 1, 4});
  max_pool(ctx(), odd, 2, out, {.indices = indices});
  EXPECT_THAT(values(out), ElementsAre(7, IsNan(), IsNan(), -INFINITY));
  EXPECT_THAT(values(indices), ElementsAre(0, 3, 4, 6));
}

TEST_P(Pool, RefusesBadCalls) {
  Tensor x = full(1, {1, 1, 3});
  Tensor out = full(7, {1, 1, 1});
  Tensor bytes = ctx().empty(DType::i8, {1, 1, 3});
  Tensor floats = full(7, {1, 1, 1});
  EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {.padding = 4}); }, refuses("padding", "no input"));
  EXPECT_THAT([&] { max_pool_shape({1, 1, 1}, 2, {.padding = 1, .dilation = 2}); },
              refuses("padding", "no input"));
  EXPECT_THAT([&] { max_pool(ctx(), x, 4, out); }, refuses("window", "does not fit"));
  EXPECT_THAT([&] { max_pool(ctx(), x, 0, out); }, refuses("window"));
  EXPECT_THAT([&] { max_pool(ctx(), x, {3, 3}, out); }, refuses("window"));
  EXPECT_THAT([&] { avg_pool(ctx(), x, 3, out, {.stride = 0}); }, refuses("stride"));
  EXPECT_THAT([&] { avg_pool(ctx(), x, 3, out, {.padding = -1}); }, refuses("padding"));
  EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {.dilation = INT64_MAX}); }, refuses("dilation"));
  EXPECT_THAT([&] { max_pool(ctx(), x, 1, out); }, refuses("out", "shape"));
  EXPECT_THAT([&] { max_pool(ctx(), x, 1, x); }, refuses("out", "overlaps x"));
  EXPECT_THAT([&] { max_pool(ctx(), bytes, 3, out); }, refuses("out", "i8"));
  EXPECT_THAT([&] { max_pool(ctx(), x.reshape({1, 3}), 3, out); }, refuses("x"));
  EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {.indices = floats}); }, refuses("indices", "i64"));
  const View over_out{ctx().device(), out.data(), 4, Layout{DType::i32, {1, 1, 1}}};
  EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {.indices = over_out}); },
              refuses("indices", "overlaps out"));
  EXPECT_THAT([&] { global_avg_pool(ctx(), x.slice(2, 0, 0), out); }, refuses("x", "empty"));
  EXPECT_THROW(avg_pool(ctx(), bytes, 1, bytes), Unsupported);
  max_pool(ctx(), x.slice(0, 0, 0), 3, out.slice(0, 0, 0));
  EXPECT_THAT(values(out), ElementsAre(7));
}

GEMMET_ON_CPU_AND_CUDA(Pool);

}  // namespace
}  // namespace gemmet::test
