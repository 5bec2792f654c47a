// Resizing, the taps of maxima, and the gradients of pooling and resizing.

#include "reference/resampling.hpp"

#include <fmt/core.h>

#include <gemmet/backward/pool.hpp>

#include "core/strides.hpp"
#include "reference/layers.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using CandidateNames = std::set<std::string>;

enum class Data : std::uint8_t { random, integers, odd };

struct Images {
  DType dtype = DType::f32;
  Dims shape;
  Placement x{};
  Placement dx{};
  /// Of out, dout, the taps and the indices.
  Placement out{};
  Data data = Data::random;
};

Images draw_images(Draw& draw) {
  const int rank = 2 + draw.among({1, 2, 2, 2, 3});
  Images images{real_dtypes[draw.between(0, 3)],
                {draw.between(1, 2), draw.among({1, 3, 8, 16, 20})}};
  for (int dim = 2; dim < rank; ++dim) {
    images.shape.push_back(draw.between(1, rank == 3 ? 40 : 18 / (rank - 2)));
  }
  const Placement usual = draw.one_in(2) ? Placement{} : channels_last(rank);
  const bool is_usual = draw.one_in(2);
  images.x = is_usual ? usual : draw.placement(rank, usual, true);
  images.dx = is_usual ? usual : draw.placement(rank, usual, false);
  images.out = is_usual ? usual : draw.placement(rank, usual, false);
  images.data = draw.among({Data::random, Data::integers, Data::odd});
  return images;
}

class Resample : public DeviceTest {
 protected:
  static void spread(Array& array, Data data) {
    if (data == Data::integers) array.make_integers(8);
    if (data != Data::odd) return;
    array.edit([](std::complex<double> value) -> double {
      const double steps = std::round(value.real() * 20);
      if (steps == 20) return std::nan("");
      return steps < -18 ? -std::numeric_limits<double>::infinity() : steps;
    });
  }

  /// Pools with taps, indices or both, and takes the gradient from each, and from x.
  CandidateNames conform_max(const Images& images, const Dims& window, const MaxPoolOptions& plain,
                             DType index_dtype = DType::i32) {
    const Dims shape = max_pool_shape(images.shape, window, plain);
    Array x{ctx(), images.dtype, images.shape, images.x, 1};
    Array dx{ctx(), images.dtype, images.shape, images.dx, 2};
    Array out{ctx(), images.dtype, shape, images.out, 3};
    Array dout{ctx(), images.dtype, shape, images.out, 4};
    Array taps{ctx(), DType::u8, shape, images.out, 5};
    Array indices{ctx(), index_dtype, shape, images.out, 6};
    spread(x, images.data);
    spread(dout, images.data);
    const Output maxima = expecting(out, [&](const Dims& index) {
      return reference::max_pool(x.initial(), window, plain, index).value;
    });
    const Output right_indices = expecting(indices, [&](const Dims& index) {
      return reference::Expected{
          static_cast<double>(reference::max_pool(x.initial(), window, plain, index).index)};
    });
    const Output right_taps = expecting(taps, [&](const Dims& index) {
      return reference::Expected{
          static_cast<double>(reference::max_pool_tap(x.initial(), window, plain, index))};
    });
    const Output gradient{&dx,
                          reference::max_pool_backward(x.initial(), window, dout.initial(), plain)};
    if (images.data == Data::integers) expect_no_tolerance(gradient);
    const bool fits_taps = detail::count_of(window) <= 256;

    CandidateNames ran;
    for (const auto& [has_taps, has_indices] :
         {std::pair{false, false}, {true, false}, {false, true}, {true, true}}) {
      if (has_taps && !fits_taps) continue;
      SCOPED_TRACE(fmt::format("taps {} indices {}", has_taps, has_indices));
      MaxPoolOptions options = plain;
      std::vector outputs{maxima};
      if (has_taps) options.taps = taps.on_device(), outputs.push_back(right_taps);
      if (has_indices) options.indices = indices.on_device(), outputs.push_back(right_indices);
      if (has_taps || has_indices) {
        ran.merge(verify_every_way(ctx(), {&x}, outputs, [&] {
          max_pool(ctx(), x.on_device(), window, out.on_device(), options);
        }));
      }
      if (has_taps && has_indices) continue;
      ran.merge(verify_every_way(ctx(), {&x, &dout}, {gradient}, [&] {
        max_pool_backward(ctx(), x.on_device(), window, dout.on_device(), dx.on_device(), options);
      }));
    }
    return ran;
  }

  CandidateNames conform_average(const Images& images, const Dims& window,
                                 const AvgPoolOptions& options) {
    Array dx{ctx(), images.dtype, images.shape, images.dx, 1};
    Array dout{ctx(), images.dtype, avg_pool_shape(images.shape, window, options), images.out, 2};
    spread(dout, images.data);
    return verify_every_way(
        ctx(), {&dout},
        {{&dx, reference::avg_pool_backward(window, dout.initial(), images.shape, options)}},
        [&] { avg_pool_backward(ctx(), window, dout.on_device(), dx.on_device(), options); });
  }

  CandidateNames conform_resize(const Images& images, const Dims& size,
                                const ResizeOptions& options) {
    const Dims shape = resize_shape(images.shape, size);
    Array x{ctx(), images.dtype, images.shape, images.x, 1};
    Array dx{ctx(), images.dtype, images.shape, images.dx, 2};
    Array out{ctx(), images.dtype, shape, images.out, 3};
    Array dout{ctx(), images.dtype, shape, images.out, 4};
    spread(x, images.data);
    spread(dout, images.data);
    CandidateNames ran =
        verify_every_way(ctx(), {&x}, {{&out, reference::resize(x.initial(), shape, options)}},
                         [&] { resize(ctx(), x.on_device(), out.on_device(), options); });
    ran.merge(verify_every_way(
        ctx(), {&dout}, {{&dx, reference::resize_backward(dout.initial(), images.shape, options)}},
        [&] { resize_backward(ctx(), dout.on_device(), dx.on_device(), options); }));
    return ran;
  }

  static Images dense(DType dtype, const Dims& shape, bool is_last, Data data = Data::integers) {
    const Placement layout = is_last ? channels_last(shape.size()) : Placement{};
    return {dtype, shape, layout, layout, layout, data};
  }
};

TEST_P(Resample, RandomWindows) {
  Draw draw{41};
  for (unsigned done = 0; done < draw_count() && !HasFailure();) {
    const Images images = draw_images(draw);
    const bool is_max = draw.one_in(2);
    const bool is_dilated = is_max && draw.one_in(4);
    MaxPoolOptions options{.dilation = {}, .ceil_mode = draw.one_in(3)};
    Dims window;
    Dims before;
    Dims after;
    for (int dim = 2; dim < images.shape.size(); ++dim) {
      window.push_back(draw.between(1, 5));
      options.stride.push_back(draw.between(1, 4));
      options.dilation.push_back(is_dilated ? draw.between(1, 3) : 1);
      before.push_back(draw.between(0, window[-1] - 1));
      after.push_back(draw.between(0, window[-1] - 1));
    }
    options.padding = draw.one_in(6) ? Padding::same() : Padding::before_after(before, after);
    try {
      max_pool_shape(images.shape, window, options);
    } catch (const InvalidArgument&) {
      continue;
    }
    SCOPED_TRACE(fmt::format("draw {}: window {} stride {} padding {} {} dilation {} ceil {}",
                             done++, to_string(window), to_string(options.stride),
                             to_string(before), to_string(after), to_string(options.dilation),
                             options.ceil_mode));
    if (is_max) {
      conform_max(images, window, options, draw.among({DType::i32, DType::i64}));
    } else {
      conform_average(images, window,
                      {options.stride, options.padding, options.ceil_mode, draw.one_in(2)});
    }
  }
}

TEST_P(Resample, RandomSizes) {
  Draw draw{42};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    const Images images = draw_images(draw);
    Dims size;
    for (int dim = 2; dim < images.shape.size(); ++dim) {
      const std::int64_t own = images.shape[dim];
      size.push_back(
          draw.among({own, 2 * own, (own + 1) / 2, draw.between(1, 9), draw.between(1, 2 * own)}));
    }
    const std::int64_t kind = draw.between(0, 2);
    SCOPED_TRACE(fmt::format("draw {}: kind {} to {}", done, kind, to_string(size)));
    conform_resize(images, size, {kind == 0 ? ResizeMode::nearest : ResizeMode::linear, kind == 2});
  }
}

TEST_P(Resample, TheLayersOfRealNetworks) {
  CandidateNames ran;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    for (const bool is_last : {false, true}) {
      const Images images = dense(dtype, {2, 24, 10, 12}, is_last);
      ran.merge(conform_max(images, {3, 3}, {.stride = 2, .padding = 1}));
      ran.merge(conform_max(images, {2, 2}, {}));
      ran.merge(conform_average(images, {2, 2}, {}));
      ran.merge(conform_resize(images, {20, 24}, {ResizeMode::linear}));
    }
  }
  const CandidateNames expected =
      GetParam() == Device::cpu()
          ? CandidateNames{"along_channels", "along_rows", "by_vectors",
                           "naive",          "pool_again", "transposed"}
          : CandidateNames{"any_windows", "argmax", "blocks", "cells", "elements", "pool_again"};
  EXPECT_EQ(ran, expected);
}

TEST_P(Resample, PlanesAtAStrideOfOne) {
  int turn = 0;
  for (const auto& [shape, window] : {std::pair<Dims, Dims>{{3, 37, 7, 7}, {3, 3}},
                                      {{2, 5, 20, 19}, {5, 5}},
                                      {{1, 3, 11, 12}, {13, 13}},
                                      {{1, 2, 50, 51}, {2, 3}},
                                      {{2, 3, 1, 40}, {1, 4}}}) {
    for (const Data data : {Data::integers, Data::odd}) {
      Images images =
          dense(std::array{DType::f16, DType::bf16, DType::f32}[turn++ % 3], shape, false);
      images.data = data;
      const Dims padding = turn % 4 == 0 ? Dims{0, 0} : Dims{window[0] / 2, window[1] / 2};
      const CandidateNames ran = conform_max(images, window, {.stride = 1, .padding = padding});
      EXPECT_EQ(ran.contains("unit_stride"), GetParam() != Device::cpu());
    }
  }
}

TEST_P(Resample, DoutAloneHasPlanes) {
  Array dx{ctx(), DType::bf16, {2, 16, 9, 8}, channels_last(), 1};
  Array dout{ctx(), DType::bf16, {2, 16, 7, 6}, {}, 2};
  const AvgPoolOptions options{.stride = 1};
  const CandidateNames ran = verify_every_way(
      ctx(), {&dout},
      {{&dx, reference::avg_pool_backward({3, 3}, dout.initial(), {2, 16, 9, 8}, options)}},
      [&] { avg_pool_backward(ctx(), 3, dout.on_device(), dx.on_device(), options); });
  EXPECT_EQ(ran.contains("channels_last"), GetParam() != Device::cpu());
}

TEST_P(Resample, AlignedRowsThatAreHalved) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const Data data : {Data::integers, Data::odd}) {
      const Images images = dense(dtype, {2, 3, 11, 24}, false, data);
      for (const CandidateNames& ran :
           {conform_max(images, {3, 3}, {.stride = 2, .padding = 1}),
            conform_max(images, {3, 3}, {.stride = 2, .ceil_mode = true}),
            conform_max(images, {2, 2}, {}),
            conform_max(images, {5, 3}, {.stride = {1, 2}, .padding = {3, 1}}),
            conform_max(images, {1, 2}, {.stride = {4, 2}})}) {
        EXPECT_EQ(ran.contains("halving"), GetParam() != Device::cpu());
      }
    }
  }
  // A window of nothing but minus infinity still names a pixel.
  const Tensor x = full(-INFINITY, {1, 1, 2, 8}, DType::bf16);
  Tensor out = full(0, {1, 1, 1, 4}, DType::bf16);
  Tensor taps = ctx().empty(DType::u8, out.shape());
  max_pool(ctx(), x, 3, out, {.stride = 2, .padding = 1, .taps = taps});
  EXPECT_THAT(values(taps), ElementsAre(4, 3, 3, 3));
}

TEST_P(Resample, ImagesAndWindowsThatOutgrowEveryBuffer) {
  for (const bool is_last : {false, true}) {
    conform_max(dense(DType::bf16, {1, 8, 17, 18}, is_last), {16, 16}, {.stride = 1});
    conform_max(dense(DType::f16, {1, 8, 310}, is_last), 300, {.stride = 5});
    conform_max(dense(DType::f32, {1, 530, 2, 3}, is_last), {2, 2}, {.stride = 1});
    conform_max(dense(DType::f32, {1, 2, 2, 1300}, is_last), {2, 3}, {.stride = 2});
    conform_average(dense(DType::f32, {1, 2, 1300}, is_last), 9, {.stride = 1});
    conform_resize(dense(DType::f32, {1, 2, 1500}, is_last), 7, {ResizeMode::linear});
    conform_resize(dense(DType::bf16, {1, 2, 3}, is_last), 1700, {ResizeMode::linear});
    conform_resize(dense(DType::f16, {11, 1, 5, 6}, is_last), {9, 12}, {ResizeMode::linear});
    conform_max(dense(DType::bf16, {16, 1, 1, 1}, is_last), {1, 1}, {});
    conform_resize(dense(DType::f32, {1, 2, 1, 2}, is_last), {50, 60}, {});
  }
}

TEST_P(Resample, GlobalForms) {
  const Tensor x = tensor({1, 2, 9, 9, 5, NAN, 7, NAN}, {1, 2, 2, 2});
  const Tensor dout = tensor({4, 8}, {1, 2});
  Tensor dx = full(NAN, x.shape());
  global_avg_pool_backward(ctx(), dout, dx);
  EXPECT_THAT(values(dx), ElementsAre(1, 1, 1, 1, 2, 2, 2, 2));
  global_max_pool_backward(ctx(), x, dout.reshape({1, 2, 1, 1}), dx);
  EXPECT_THAT(values(dx), ElementsAre(0, 0, 4, 0, 0, 8, 0, 0));
  const std::vector<std::int64_t> places{3, 0};
  Tensor indices = ctx().upload(ConstView{places, {1, 2}});
  global_max_pool_backward(ctx(), x, dout, dx, {indices});
  EXPECT_THAT(values(dx), ElementsAre(0, 0, 0, 4, 8, 0, 0, 0));
}

TEST_P(Resample, ResizesAsPyTorchDoes) {
  const Tensor x = tensor({0, 12, 24}, {1, 1, 3});
  Tensor six = full(7, {1, 1, 6});
  Tensor five = full(7, {1, 1, 5});
  resize(ctx(), x, five);
  EXPECT_THAT(values(five), ElementsAre(0, 0, 12, 12, 24));
  resize(ctx(), x, six, {ResizeMode::linear});
  EXPECT_THAT(values(six), ElementsAre(0, 3, 9, 15, 21, 24));
  const Tensor spoilt = tensor({0, 12, NAN}, {1, 1, 3});
  resize(ctx(), spoilt, five, {ResizeMode::linear, true});
  EXPECT_THAT(values(five), ElementsAre(0, 6, 12, IsNan(), IsNan()));
  const Tensor zeros = full(-0.0F, {1, 1, 3});
  resize(ctx(), zeros, five);
  EXPECT_THAT(values(five), Each(testing::Truly([](float zero) { return std::signbit(zero); })));
}

TEST_P(Resample, NeedsNoWorkspace) {
  const Tensor x = tensor({1, 5, 2, 0, 3}, {1, 1, 5});
  Tensor dx = full(NAN, x.shape());
  const Tensor dout = tensor({1, 2, 4}, {1, 1, 3});
  ctx().synchronize();
  Context tight{GetParam(), {.workspace_limit = 0}};
  max_pool_backward(tight, x, 3, dout, dx, {.stride = 1});
  tight.synchronize();
  EXPECT_THAT(values(dx), ElementsAre(0, 3, 0, 0, 4));
}

TEST_P(Resample, ATapOrAnIndexOutOfRangeIsReported) {
  for (const auto& [is_last, stride] : {std::pair{false, 2}, {true, 2}, {false, 1}}) {
    const Dims shape{1, 8, 2 + stride, 2 + (3 * stride)};
    for (const auto& [dtype, bad] : {std::pair{DType::u8, 4.0},
                                     {DType::u8, 131.0},
                                     {DType::i32, -1.0},
                                     {DType::i32, 32.0},
                                     {DType::i64, 0x1p32}}) {
      const Placement layout = is_last ? channels_last() : Placement{};
      Array dx{ctx(), DType::bf16, shape, layout, 1};
      Array dout{ctx(), DType::bf16, {1, 8, 2, 4}, layout, 2};
      Array marks{ctx(), dtype, {1, 8, 2, 4}, layout, 3};
      marks.edit([](auto /*value*/) { return 0; });
      write(marks.initial(), {0, 5, 1, 0}, bad);
      for (Array* array : {&dx, &dout, &marks}) array->reset();
      const Tensor x = full(0, shape, DType::bf16);
      MaxPoolOptions options{.stride = stride};
      (dtype == DType::u8 ? options.taps : options.indices) = marks.on_device();
      const auto call = [&] {
        max_pool_backward(ctx(), x, 2, dout.on_device(), dx.on_device(), options);
        ctx().synchronize();
      };
      const bool is_cpu = GetParam() == Device::cpu();
      EXPECT_THAT(call, refuses(dtype == DType::u8 ? "taps" : "indices",
                                is_cpu ? "entry 44 " : "out of range"));
      dx.fetch();
      EXPECT_TRUE(is_cpu ? dx.is_unchanged() : dx.guards_are_intact());
    }
  }
}

TEST_P(Resample, RefusesBadCalls) {
  Tensor x = full(1, {1, 1, 300});
  Tensor dx = full(7, {1, 1, 300});
  Tensor out = full(7, {1, 1, 1});
  Tensor taps = ctx().empty(DType::u8, {1, 1, 1});
  Tensor floats = full(7, {1, 1, 1});
  EXPECT_THAT([&] { max_pool(ctx(), x, 300, out, {.taps = taps}); }, refuses("taps", "indices"));
  EXPECT_THAT([&] { max_pool(ctx(), x, 200, out, {.taps = floats}); }, refuses("taps", "u8"));
  EXPECT_THAT([&] { max_pool_backward(ctx(), x, 2, out, dx); }, refuses("dout", "shape"));
  EXPECT_THAT([&] { avg_pool_backward(ctx(), 301, out, dx); }, refuses("window"));
  EXPECT_THAT([&] { resize(ctx(), x, out, {.align_corners = true}); }, refuses("align_corners"));
  EXPECT_THAT([&] { resize(ctx(), x.slice(2, 0, 0), out); }, refuses("x", "empty"));
  EXPECT_THAT([&] { resize_shape(x.shape(), {2, 2}); }, refuses("size"));
  EXPECT_THAT(values(out), Each(7));
  EXPECT_THAT(values(dx), Each(7));
  resize_backward(ctx(), out.slice(2, 0, 0), dx);
  EXPECT_THAT(values(dx), Each(0));
}

GEMMET_ON_CPU_AND_CUDA(Resample);

}  // namespace
}  // namespace gemmet::test
