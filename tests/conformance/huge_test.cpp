// Sizes and offsets that do not fit 32 bits.

#include <unistd.h>

#include <gemmet/backward/channel_norm.hpp>
#include <gemmet/backward/conv.hpp>
#include <gemmet/backward/norm.hpp>
#include <gemmet/backward/pool.hpp>
#include <gemmet/backward/softmax.hpp>

#include "support/candidates.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::int64_t two_to_31 = std::int64_t{1} << 31U;

class Huge : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    constexpr std::int64_t needed = 5 * two_to_31;
    if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < needed + two_to_31 &&
        GetParam() == Device::cpu()) {
      GTEST_SKIP() << "these need 12 GiB of memory";
    }
    try {
      ctx().empty(DType::u8, {needed});
    } catch (const OutOfMemory& shortage) {
      GTEST_SKIP() << shortage.what();
    }
  }
};

TEST_P(Huge, ProductWithTwoTo31Outputs) {
  const Tensor a = full(1, {65536, 1}, DType::f16);
  const Tensor b = full(1, {1, 32768}, DType::f16);
  Tensor out = full(0, {65536, 32768}, DType::f16);
  matmul(ctx(), a, b, out);
  EXPECT_THAT(values(out.slice(0, 0, 65536, 21845)), Each(1));
  EXPECT_LE(ctx().workspace_size(), ctx().workspace_limit());
}

TEST_P(Huge, RowGradientsOfTwoTo31Elements) {
  constexpr std::int64_t rows = 524'289;
  const Dims shape{rows, 4096};
  Tensor data = full(0, shape, DType::f16);
  const auto last_row = [&] { return values(data.select(0, rows - 1)); };
  const Tensor targets = full(4095, {rows}, DType::i32);
  Tensor loss = full(7, {});
  cross_entropy(ctx(), data, targets, loss, {.reduction = LossReduction::sum, .dlogits = data});
  EXPECT_NEAR(values(loss)[0] / rows, std::log(4096), 1e-5);
  EXPECT_EQ(last_row().front(), 0x1p-12);
  EXPECT_NEAR(last_row().back(), -1, 1e-3);

  fill(ctx(), 1, data);
  const Tensor ones = full(1, {4096}, DType::f16);
  softmax_backward(ctx(), ones.broadcast_to(shape), data, data, {.scale = 1.0 / 4095});
  EXPECT_THAT(last_row(), Each(-1));

  Tensor dbias = full(7, {4096});
  layer_norm_backward(ctx(), ones.broadcast_to(shape), data, {.dx = data, .dbias = dbias},
                      {.bias = ones});
  EXPECT_THAT(values(dbias), Each(-rows));
  EXPECT_THAT(last_row(), Each(0));
}

TEST_P(Huge, ChannelNormsOfTwoTo31Elements) {
  GEMMET_SKIP_ON_AMD("norms");
  constexpr std::int64_t images = 32'769;
  const Dims shape{images, 8, 8192};
  Tensor image = full(1, {1, 8, 8192}, DType::f16);
  fill(ctx(), 5, image.slice(2, 4096, 8192));
  Tensor data = full(7, shape, DType::f16);
  const auto last_plane = [&] { return values(data.select(0, images - 1).select(0, 7)); };
  batch_norm_training(ctx(), image.broadcast_to(shape), data, {.epsilon = 0});
  EXPECT_EQ(last_plane().front(), -1);
  EXPECT_EQ(last_plane().back(), 1);

  // The CPU's backward passes find their addresses as its forward ones do, and take seconds.
  if (GetParam() == Device::cpu()) return;
  const Tensor scale = full(1, {8});
  Tensor dscale = full(7, {8});
  group_norm_backward(ctx(), image.broadcast_to(shape), 2, data, {data, dscale},
                      {.scale = scale, .epsilon = 0});
  EXPECT_THAT(values(dscale), Each(images * 8192));
  EXPECT_THAT(last_plane(), Each(0));
}

TEST_P(Huge, RowsMoreThanTwoTo31Apart) {
  Tensor storage = ctx().empty(DType::f32, {two_to_31 + 64});
  const auto rows = [&](std::int64_t offset) {
    return View{ctx().device(), storage.data(), storage.layout().span_bytes(),
                Layout{DType::f32, {2, 2}, {two_to_31 + 8, 1}}, offset};
  };
  const Tensor small = tensor({1, 2, 3, 4}, {2, 2});
  ctx().copy(small, rows(0));
  matmul(ctx(), rows(0), rows(0), rows(4));
  EXPECT_THAT(values(rows(4)), ElementsAre(7, 10, 15, 22));
}

TEST_P(Huge, SixteenBitRowsMoreThanTwoTo31BytesApart) {
  // 24 rows span 48 GiB, which the host cannot spare.
  const std::int64_t rows = GetParam().kind() == DeviceKind::cuda ? 24 : 4;
  constexpr std::int64_t stride = (std::int64_t{1} << 30U) + 64;
  Tensor spread;
  try {
    spread = ctx().empty(Layout{DType::f16, {rows, 256}, {stride, 1}});
  } catch (const OutOfMemory& shortage) {
    GTEST_SKIP() << shortage.what();
  }
  const Tensor ones = full(1, {256, 256}, DType::f16);
  Tensor dense = ctx().empty(DType::f16, {rows, 256});
  for (auto [a, out] : {std::pair{spread.view(), dense.view()}, {dense.view(), spread.view()}}) {
    Floats right;
    for (std::int64_t row = 1; row <= rows; ++row) {
      fill(ctx(), row, a.slice(0, row - 1, row));
      right.insert(right.end(), 256, static_cast<float>(256 * row));
    }
    const detail::Call call = watched(ctx(), [&] { matmul(ctx(), a, ones, out); });
    EXPECT_EQ(values(out), right);
    for (const Way& way : ways_to_run(ctx(), call, false)) {
      fill(ctx(), 0, out);
      way.run(nullptr);
      EXPECT_EQ(values(out), right) << way.plan->name();
    }
  }
}

TEST_P(Huge, GroupsAndTokensMoreThanTwoTo31Apart) {
  GEMMET_SKIP_ON_AMD("grouped products");
  Tensor storage = ctx().empty(DType::bf16, {two_to_31 + 4096});
  const auto spread = [&](const Dims& shape, Dims strides, std::int64_t offset) {
    strides[0] = two_to_31 + 64;
    return View{ctx().device(), storage.data(), storage.layout().span_bytes(),
                Layout{DType::bf16, shape, strides}, offset};
  };
  const View x = spread({2, 64}, {0, 1}, 0);
  const View w = spread({2, 64, 16}, {0, 1, 64}, 256);
  const View out = spread({2, 16}, {0, 1}, 2048);
  for (const int at : {0, 1}) {
    fill(ctx(), 1 + at, x.select(0, at));
    fill(ctx(), 3 + (2 * at), w.select(0, at));
  }
  const Tensor ends = tensor({1, 2}, {2}, DType::i32);
  const Tensor swapped = tensor({1, 0}, {2}, DType::i32);
  for (const auto& [options, right] : {std::pair<GroupedMatmulOptions, Floats>{{}, {192, 640}},
                                       {{.take = swapped}, {384, 320}},
                                       {{.put = swapped}, {640, 192}}}) {
    const detail::Call call =
        watched(ctx(), [&] { grouped_matmul(ctx(), x, w, ends, out, options); });
    for (const Way& way : ways_to_run(ctx(), call, false)) {
      fill(ctx(), 0, out);
      way.run(nullptr);
      EXPECT_EQ(values(out.select(1, 15)), right) << way.plan->name();
    }
  }
}

TEST_P(Huge, AVolumeOfOverTwoTo31Bytes) {
  if (GetParam().kind() != DeviceKind::cuda) GTEST_SKIP() << "the fault is cuDNN's";
  const Dims shape{1, 16, 124, 1282, 722};
  Tensor x = ctx().empty(DType::bf16, shape);
  fill(ctx(), 1, x);
  fill(ctx(), 2, x.slice(1, 12, 16));
  const Tensor w = full(1, {16, 16, 1, 3, 3}, DType::bf16);
  Tensor out = ctx().empty(DType::bf16, conv_shape(shape, w.shape()));
  fill(ctx(), 0, out);
  conv(ctx(), x, w, out);
  EXPECT_THAT(values(out.slice(2, 0, 124, 41).slice(3, 0, 1280, 1279)), Each(180));
}

TEST_P(Huge, ConvolutionOfTwoTo31Elements) {
  GEMMET_SKIP_ON_AMD("conv");
  const Dims shape{32, 256, 512, 512};
  const Tensor one = full(1, {1}, DType::f16);
  const Tensor two = full(2, {1}, DType::f16);
  for (const Layout& layout :
       {Layout{DType::f16, shape}, Layout::channels_last(DType::f16, shape)}) {
    Tensor x = ctx().empty(layout);
    ctx().copy(one.broadcast_to(shape), x);
    ctx().copy(two.broadcast_to({1, 256, 512, 512}), x.slice(0, 31, 32));
    const Tensor w = full(1, {8, 256, 2, 2}, DType::f16);
    Tensor out = full(0, {32, 8, 52, 52}, DType::f16);
    conv(ctx(), x, w, out, {.stride = 10});
    EXPECT_THAT(values(out.slice(0, 0, 31, 15)), Each(1024));
    EXPECT_THAT(values(out.slice(0, 31, 32)), Each(2048));
  }
}

TEST_P(Huge, ConvolutionGradientsOfTwoTo31Elements) {
  GEMMET_SKIP_ON_AMD("conv");
  // The host is slow to map so many pages, so there the images are small, and as far apart.
  const std::int64_t windows = GetParam().kind() == DeviceKind::cuda ? 52 : 2;
  const std::int64_t side = (10 * windows) - 8;
  Tensor storage = ctx().empty(Layout::channels_last(DType::f16, {33, 256, 512, 512}));
  const View image = storage.slice(2, 0, side).slice(3, 0, side);
  const Tensor w = full(1, {8, 256, 2, 2}, DType::f16);
  Tensor dout = full(1, {33, 8, windows, windows}, DType::f16);
  fill(ctx(), 2, dout.slice(0, 32, 33));
  conv_transpose(ctx(), dout, w, image, {.stride = 10});
  const View corner = image.slice(1, 255, 256).slice(2, side - 1, side).slice(3, side - 3, side);
  EXPECT_THAT(values(corner.slice(0, 31, 33)), ElementsAre(0, 8, 8, 0, 16, 16));
  Tensor dw = full(0, w.shape());
  conv_backward(ctx(), image, w, dout, {.dw = dw}, {.stride = 10});
  EXPECT_THAT(values(dw), Each(windows * windows * 8 * (32 + 4)));
}

TEST_P(Huge, PoolingOfTwoTo31Elements) {
  GEMMET_SKIP_ON_AMD("pooling");
  const Dims shape{32, 256, 512, 512};
  for (const Layout& layout :
       {Layout{DType::f16, shape}, Layout::channels_last(DType::f16, shape)}) {
    Tensor x = ctx().empty(layout);
    fill(ctx(), 1, x);
    fill(ctx(), 2, x.slice(0, 31, 32));
    Tensor out = full(0, {32, 256, 52, 52}, DType::f16);
    max_pool(ctx(), x, 2, out, {.stride = 10});
    EXPECT_THAT(values(out.slice(0, 0, 31, 15)), Each(1));
    EXPECT_THAT(values(out.slice(0, 31, 32)), Each(2));
    Tensor means = full(0, {32, 256}, DType::f16);
    global_avg_pool(ctx(), x, means);
    EXPECT_THAT(values(means.slice(0, 0, 31)), Each(1));
    EXPECT_THAT(values(means.slice(0, 31, 32)), Each(2));
  }
}

TEST_P(Huge, ResamplingBeyondTwoTo31) {
  GEMMET_SKIP_ON_AMD("resampling");
  const Dims shape{33, 256, 512, 512};
  for (const bool is_last : {false, true}) {
    const auto images = [&](DType dtype, const Dims& sizes) {
      return ctx().empty(is_last ? Layout::channels_last(dtype, sizes) : Layout{dtype, sizes});
    };
    Tensor all = images(DType::f16, shape);
    // The CPU has time only for the offsets.
    const View x = GetParam() == Device::cpu() ? all.slice(0, 0, 33, 32).slice(1, 0, 8) : View{all};
    const View last = all.slice(0, 32, 33).slice(1, 7, 8).slice(2, 510, 512).slice(3, 510, 512);
    Tensor small = images(DType::f16, resize_shape(x.shape(), 256));
    Tensor taps = images(DType::u8, small.shape());
    fill(ctx(), 3, small);
    resize(ctx(), small, x);
    EXPECT_THAT(values(last), Each(3));
    fill(ctx(), 5, last.slice(2, 1, 2));
    max_pool(ctx(), x, 2, small, {.taps = taps});
    const Tensor unread = full(0, {1, 1, 1, 1}, DType::f16);
    max_pool_backward(ctx(), unread.broadcast_to(x.shape()), 2, small, x, {.taps = taps});
    EXPECT_THAT(values(last), ElementsAre(0, 0, 5, 0));
  }
}

TEST_P(Huge, RowsAndElementsBeyondTwoTo31) {
  GEMMET_SKIP_ON_AMD("softmax");
  Tensor x = ctx().empty(DType::f16, {(two_to_31 / 4096) + 1, 4096});
  const View last = x.slice(0, two_to_31 / 4096, x.shape()[0]);
  fill(ctx(), -3, x);
  activate(ctx(), x, Activation::relu(), x);
  EXPECT_THAT(values(last), Each(0));
  softmax(ctx(), x, x);
  EXPECT_THAT(values(last), Each(0x1p-12));
  rms_norm(ctx(), x, x, {.epsilon = 0});
  Tensor bytes = ctx().empty(DType::u8, x.shape());
  copy(ctx(), x, bytes);
  EXPECT_THAT(values(bytes.slice(0, 0, x.shape()[0], 1 << 16)), Each(1));
}

TEST_P(Huge, AttentionBeyondTwoTo31) {
  GEMMET_SKIP_ON_AMD("attention");
  Tensor storage = ctx().empty(DType::f16, {131'073, 1, 128, 128});
  const auto expect_of_every_plan = [&](const View& out, float right, const auto& attend) {
    for (const Way& way : ways_to_run(ctx(), watched(ctx(), attend), false)) {
      fill(ctx(), 0, out);
      way.run(nullptr);
      EXPECT_THAT(values(out), Each(right)) << way.plan->name();
    }
  };
  fill(ctx(), 1, storage.slice(0, 0, 1));
  fill(ctx(), 7, storage.slice(0, 131'072, 131'073));
  const Tensor table = full(131'072, {1, 1}, DType::i32);
  const Tensor length = full(1, {1}, DType::i32);
  for (const std::int64_t queries : {1, 130}) {
    const Tensor q = full(0, {1, 1, queries, 128}, DType::f16);
    Tensor out = ctx().empty(q.layout());
    expect_of_every_plan(out, 7, [&] {
      attention(ctx(), q, storage, storage, out, {.lengths = length, .page_table = table});
    });
  }

  // Sequences, heads and then rows that are 2^31 elements apart, with out between them.
  const View ends = storage.slice(0, 0, 131'073, 131'072);
  fill(ctx(), 7, ends);
  for (const Dims& order : {Dims{0, 1, 2, 3}, Dims{1, 0, 2, 3}, Dims{1, 2, 0, 3}}) {
    const View x = ends.slice(2, 0, 64).permute(order);
    const View out = ends.slice(2, 64, 128).permute(order);
    expect_of_every_plan(out, 7, [&] { attention(ctx(), x, x, x, out); });
  }
}

TEST_P(Huge, ArithmeticBeyondTwoTo31) {
  GEMMET_SKIP_ON_AMD("arithmetic");
  Tensor x = ctx().empty(DType::f16, {(two_to_31 / 4099) + 2, 4099});
  const View last = x.slice(0, x.shape()[0] - 1, x.shape()[0]);
  Tensor column = full(2, {x.shape()[0], 1}, DType::f16);
  fill(ctx(), 5, column.slice(0, x.shape()[0] - 1, x.shape()[0]));
  fill(ctx(), 1, x);
  add(ctx(), x, column, x);
  multiply(ctx(), x, 3, x);
  EXPECT_THAT(values(x.slice(0, 0, x.shape()[0] - 1, 1 << 16)), Each(9));
  EXPECT_THAT(values(last), Each(18));
}

GEMMET_ON_EVERY_DEVICE(Huge);

}  // namespace
}  // namespace gemmet::test
