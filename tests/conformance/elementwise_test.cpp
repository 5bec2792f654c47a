#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "reference/layers.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

constexpr std::array all_dtypes{DType::f16,  DType::bf16, DType::f32, DType::f64, DType::c64,
                                DType::c128, DType::i8,   DType::u8,  DType::i32, DType::i64};
constexpr double infinity = std::numeric_limits<double>::infinity();

class Elementwise : public DeviceTest {
 protected:
  std::set<std::string> conform_copy(DType from, DType to, const Dims& shape,
                                     const Placement& source, const Placement& destination) {
    Array x{ctx(), from, shape, source, 1};
    Array out{ctx(), to, shape, destination, 2};
    constexpr std::array sizes{1.0, 300.0, 1e5, 1e-6, 1e10, 1e39, infinity, 7.0};
    std::size_t turn = 0;
    x.edit([&](auto value) { return value * sizes[turn++ % sizes.size()]; });
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::converted(reference::read(x.initial(), index), to);
    });
    const View given = detail::is_complex(to) ? x.on_device() : x.on_device().real();
    return verify_every_way(ctx(), {&x}, {expected}, [&] { copy(ctx(), given, out.on_device()); });
  }

  template <class To, class From>
  std::vector<To> converted(const std::vector<From>& values) {
    const Tensor x = ctx().upload(ConstView{values});
    Tensor out = ctx().empty(dtype_of<To>, {values.size()});
    copy(ctx(), x, out);
    std::vector<To> result(values.size());
    ctx().download(out, View{result});
    return result;
  }
};

TEST_P(Elementwise, ActivatesRandomLayouts) {
  Draw draw{11};
  const std::vector<Activation> activations = every_activation();
  for (unsigned done = 0; done < draw_count(); ++done) {
    const DType dtype = real_dtypes[draw.between(0, 3)];
    const Dims shape = draw.shape(static_cast<int>(draw.between(0, 4)));
    const bool in_place = draw.one_in(3);
    Array x{ctx(), dtype, shape, draw.placement(shape.size(), {}, !in_place), 1};
    Array separate{ctx(), dtype, shape, draw.placement(shape.size(), {}, false), 2};
    Array& out = in_place ? x : separate;
    x.edit([](auto value) { return value * 6.0; });
    const Activation activation = activations[draw.between(0, std::ssize(activations) - 1)];
    const double alpha = draw.among({1.0, 1.0, -0.5, 0.0});
    const double beta = draw.among({0.0, 0.0, 1.0, 0.25});
    if (beta == 0 && !in_place) out.edit([](auto) { return std::nan(""); });
    const Tensor scalars = tensor({static_cast<float>(alpha), static_cast<float>(beta)}, {2});
    const ActivateOptions options =
        draw.one_in(4) ? ActivateOptions{scalars.slice(0, 0, 1), scalars.slice(0, 1, 2)}
                       : ActivateOptions{alpha, beta};
    SCOPED_TRACE(fmt::format("{} alpha {} beta {}", to_string(activation.kind()), alpha, beta));
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::activate(x.initial(), activation, out.initial(), {alpha, beta}, index);
    });
    verify_every_way(ctx(), {&x}, {expected},
                     [&] { activate(ctx(), x.on_device(), activation, out.on_device(), options); });
    if (HasFailure()) return;
  }
}

TEST_P(Elementwise, ActivationsKeepNanAndBlendAfterwards) {
  for (const DType dtype : real_dtypes) {
    Tensor x = tensor({NAN, -1, 2}, {3}, dtype);
    Tensor out = full(10, {3}, dtype);
    activate(ctx(), x, Activation::relu(), out, {.alpha = -2, .beta = 0.5});
    EXPECT_THAT(values(out), ElementsAre(IsNan(), 5, 1));
    activate(ctx(), x, Activation::relu(), x);
    EXPECT_THAT(values(x), ElementsAre(IsNan(), 0, 2));
    for (const Activation activation : every_activation()) {
      activate(ctx(), x, activation, out);
      EXPECT_THAT(values(out).front(), IsNan()) << to_string(activation.kind());
    }
  }
  Tensor zeros = full(0, {1, 2, 2, 2});
  activate(ctx(), zeros, Activation::sigmoid(), zeros);
  EXPECT_EQ(values(zeros), Floats(8, 0.5));
}

TEST_P(Elementwise, CopiesBetweenEveryPairOfDtypes) {
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) {
      conform_copy(from, to, {4501}, {}, {});
      conform_copy(from, to, {2, 37, 9, 8}, {}, channels_last());
      if (HasFailure()) return;
    }
  }
}

TEST_P(Elementwise, ConvertsFp8) {
  for (const DType narrow : {DType::f8_e4m3, DType::f8_e5m2}) {
    conform_copy(narrow, narrow, {2, 37, 9, 8}, {}, channels_last());
    conform_copy(narrow, narrow == DType::f8_e4m3 ? DType::f8_e5m2 : DType::f8_e4m3, {999}, {}, {});
    for (const DType other : all_dtypes) {
      conform_copy(narrow, other, {2, 37, 9, 8}, {}, channels_last());
      conform_copy(other, narrow, {4501}, {}, {});
    }
  }
}

TEST_P(Elementwise, ChangesLayoutWithAnyNumberOfChannels) {
  std::set<std::string> ran;
  for (const auto& [from, to] : {std::pair{DType::u8, DType::u8},
                                 {DType::u8, DType::f16},
                                 {DType::f16, DType::f16},
                                 {DType::f32, DType::f32},
                                 {DType::f32, DType::bf16},
                                 {DType::f64, DType::f64}}) {
    for (const Dims& shape :
         {Dims{2, 3, 52, 60}, {1, 4, 33, 47}, {2, 32, 12, 12}, {1, 200, 9, 11}}) {
      ran.merge(conform_copy(from, to, shape, {}, channels_last()));
      ran.merge(conform_copy(from, to, shape, channels_last(), {}));
    }
  }
  ran.merge(conform_copy(DType::bf16, DType::bf16, {3, 72, 8, 35}, {}, channels_last()));
  ran.merge(conform_copy(DType::bf16, DType::bf16, {3, 72, 8, 35}, channels_last(), {}));
  // Large enough for the CPU to fetch each tile ahead.
  ran.merge(conform_copy(DType::f32, DType::f16, {2, 70, 33, 35}, {}, channels_last()));
  EXPECT_EQ(ran.contains("squares"), GetParam() != Device::cpu());
  EXPECT_TRUE(ran.contains(GetParam() == Device::cpu() ? "transposing" : "convert_tiles"));
}

TEST_P(Elementwise, ConvertsRandomLayouts) {
  Draw draw{12};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    const Dims shape = draw.shape(static_cast<int>(draw.between(0, 4)));
    Placement source = draw.placement(shape.size(), {}, true);
    Placement destination = draw.placement(shape.size(), {}, false);
    source.conjugate = draw.one_in(3);
    destination.conjugate = draw.one_in(3);
    const DType from = all_dtypes[draw.between(0, 9)];
    conform_copy(from, all_dtypes[draw.between(0, 9)], shape, source, destination);
  }
}

TEST_P(Elementwise, RoundsToEvenAndSaturates) {
  const std::vector<float> floats{0.5, 1.5, 2.5, -2.5, 127.5, 300, -300, NAN, INFINITY, 3e9};
  EXPECT_THAT(converted<std::int8_t>(floats),
              ElementsAre(0, 2, 2, -2, 127, 127, -128, 0, 127, 127));
  EXPECT_THAT(converted<std::uint8_t>(floats), ElementsAre(0, 2, 2, 0, 128, 255, 0, 0, 255, 255));
  EXPECT_THAT(converted<std::int32_t>(floats),
              ElementsAre(0, 2, 2, -2, 128, 300, -300, 0, INT32_MAX, INT32_MAX));
  EXPECT_THAT(converted<std::int64_t>(std::vector{1e19, -1e19, std::nan("")}),
              ElementsAre(INT64_MAX, INT64_MIN, 0));
  const std::vector<std::int64_t> integers{INT64_MAX, INT64_MIN, (std::int64_t{1} << 53) + 1};
  EXPECT_EQ(converted<std::int64_t>(integers), integers);
  EXPECT_THAT(converted<std::int32_t>(integers), ElementsAre(INT32_MAX, INT32_MIN, INT32_MAX));
}

TEST_P(Elementwise, RoundsOnlyOnce) {
  // By way of f32 or f64 each of these would become a tie, and go down to the even side.
  EXPECT_THAT(converted<Float16>(std::vector{1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-11}),
              ElementsAre(1 + 0x1p-10F, 1.0F));
  constexpr std::int64_t big = std::int64_t{1} << 60;
  EXPECT_THAT(converted<BFloat16>(
                  std::vector{big + (big >> 8) + 1, -big - (big >> 8) - 1, big + (big >> 8)}),
              ElementsAre(0x1.02p60F, -0x1.02p60F, 0x1p60F));
  EXPECT_THAT(converted<float>(std::vector{big + (big >> 24) + 1}), ElementsAre(0x1.000002p60F));
}

TEST_P(Elementwise, ConvertsOnTheWayToAndFromTheHost) {
  const std::vector<double> from{1, 2, 3, 4, 5, 6};
  Tensor on_device = ctx().empty(DType::f16, {3});
  std::vector<std::int32_t> to(6);
  copy(ctx(), ConstView{from}.slice(0, 0, 6, 2), on_device);
  copy(ctx(), on_device, View{to}.slice(0, 1, 6, 2));
  copy(ctx(), ConstView{from}.slice(0, 3, 6), on_device);
  copy(ctx(), on_device.slice(0, 0, 1), View{to}.slice(0, 0, 1));
  ctx().synchronize();
  EXPECT_THAT(to, ElementsAre(4, 1, 0, 3, 0, 5));
}

TEST_P(Elementwise, FillsEveryDtypeAndLayout) {
  Draw draw{13};
  const Tensor element = full(-2.5, {1}, DType::f16);
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    const DType dtype = all_dtypes[done % all_dtypes.size()];
    const Dims shape = draw.shape(static_cast<int>(draw.between(0, 4)));
    Placement placement = draw.placement(shape.size(), {}, false);
    placement.conjugate = draw.one_in(2);
    Array out{ctx(), dtype, shape, placement, 1};
    out.edit([](auto) { return std::nan(""); });
    const bool is_on_device = draw.one_in(3);
    const std::complex<double> value{is_on_device ? -2.5 : draw.among({0.0, 0.1, 1000.0}),
                                     !is_on_device && detail::is_complex(dtype) ? 3.0 : 0.0};
    verify_every_way(
        ctx(), {},
        {expecting(out, [&](const Dims&) { return reference::converted(value, dtype); })},
        [&] { fill(ctx(), is_on_device ? Scalar{element} : Scalar{value}, out.on_device()); });
  }
}

TEST_P(Elementwise, PacksAndUnpacksChannels) {
  EXPECT_EQ(packed_channels_shape({2, 33, 5, 7}, 32), (Dims{2, 2, 5, 7, 32}));
  for (const int width : {4, 32}) {
    for (const int channels : {3, 32, 70}) {
      const Dims shape{2, channels, 9, 12};
      Array x{ctx(), DType::f16, shape, channels == 3 ? channels_last() : Placement{}, 1};
      x.edit([](auto value) { return value * 200.0; });
      x.reset();
      Array packed{ctx(), DType::i8, packed_channels_shape(shape, width), {}, 2};
      const auto plain = [&](const Dims& index) {
        return reference::converted(index[1] < channels ? reference::read(x.initial(), index) : 0,
                                    DType::i8);
      };
      verify({expecting(packed,
                        [&](const Dims& at) {
                          return plain({at[0], (at[1] * width) + at[4], at[2], at[3]});
                        })},
             "packing", [&] { pack_channels(ctx(), x.on_device(), packed.on_device()); });
      Array back{ctx(), DType::i8, shape, {}, 3};
      verify({expecting(back, plain)}, "unpacking",
             [&] { unpack_channels(ctx(), packed.on_device(), back.on_device()); });
    }
  }
}

TEST_P(Elementwise, RefusesBadCalls) {
  Tensor x = full(1, {2, 4});
  Tensor out = full(7, {2, 4});
  Tensor halves = full(7, {2, 4}, DType::f16);
  Tensor bytes = ctx().empty(DType::i8, {2, 4});
  const Activation relu = Activation::relu();
  EXPECT_THAT([&] { activate(ctx(), x, relu, out.t()); }, refuses("out", "shape"));
  EXPECT_THAT([&] { activate(ctx(), x, relu, halves); }, refuses("out", "f16"));
  EXPECT_THROW(activate(ctx(), bytes, relu, bytes), Unsupported);
  EXPECT_THAT([&] { activate(ctx(), out.slice(1, 0, 3), relu, out.slice(1, 1, 4)); },
              refuses("out", "overlaps x"));
  EXPECT_THAT([&] { activate(ctx(), x, relu, out, {.beta = std::complex{0.0, 1.0}}); },
              refuses("beta"));
  EXPECT_THAT([&] { copy(ctx(), x.t(), out); }, refuses("out", "shape"));
  const View same_bytes{ctx().device(), out.data(), 32, Layout{DType::i32, {2, 4}}};
  EXPECT_THAT([&] { copy(ctx(), out, same_bytes); }, refuses("out", "overlaps x"));
  EXPECT_THAT([&] { fill(ctx(), 0, out.slice(0, 0, 1).broadcast_to({2, 4})); },
              refuses("out", "repeats"));
  EXPECT_THAT([&] { fill(ctx(), std::complex{0.0, 1.0}, out); }, refuses("value"));
  EXPECT_THAT([&] { pack_channels(ctx(), x, out); }, refuses("out", "packs"));
  EXPECT_THAT([&] { unpack_channels(ctx(), x, out); }, refuses("x", "packs"));
  EXPECT_THAT([] { packed_channels_shape({2, 4}, 0); }, refuses("width"));
  EXPECT_EQ(values(out), Floats(8, 7));
}

GEMMET_ON_CPU_AND_CUDA(Elementwise);

}  // namespace
}  // namespace gemmet::test
