// Packing weights from each source, and unpacking them.

#include <numeric>

#include "core/strides.hpp"
#include "ops/packed_state.hpp"
#include "support/device_test.hpp"
#include "support/packed.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using Bytes = std::vector<std::uint8_t>;
using Words = std::vector<std::int32_t>;

class Packing : public DeviceTest {
 protected:
  std::vector<double> unpacked(const PackedWeights& weights) {
    std::vector<double> all(detail::count_of(weights.shape()));
    unpack_weights(ctx(), weights, View{all, weights.shape()});
    return all;
  }

  Floats product(const Floats& x, const PackedWeights& weights) {
    const Tensor row = tensor(x, {x.size()}, DType::bf16);
    Tensor out = full(0, {weights.shape()[0]});
    matmul(ctx(), row, weights, out);
    return values(out);
  }

  void expect_plain(RandomWeights& plain, const PackedWeights& packed) {
    const Dims& shape = plain.spec.shape;
    ASSERT_EQ(packed.shape(), shape);
    const std::vector<double> all = unpacked(packed);
    const std::int64_t k = shape[-1];
    for (std::int64_t row = 0; row * k < std::ssize(all); ++row) {
      const auto expected = plain.row(row / shape[-2], row % shape[-2], Device::cpu(), DType::f32);
      for (std::int64_t i = 0; i < k; ++i) {
        ASSERT_EQ(all[(row * k) + i], expected[i].value.real())
            << row << ", " << i << " of " << to_text(plain.spec);
      }
    }
  }
};

const detail::PackedFormat& format_in(const PackedWeights& weights) {
  return detail::PackedState::of(weights, "weights").format;
}

TEST_P(Packing, RandomWeightsUnpackToThemselvesOnEitherDevice) {
  Draw draw{311};
  Context host{Device::cpu()};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    Dims shape{draw.between(1, 40), draw.among({draw.between(1, 70), 8 * draw.between(1, 40),
                                                32 * draw.between(1, 12)})};
    if (draw.one_in(3)) shape = detail::joined({draw.between(1, 3)}, shape);
    RandomWeights plain{draw_weights(draw, shape)};
    const PackedWeights packed = plain.pack(ctx());
    EXPECT_EQ(packed.bits(), plain.spec.bits);
    EXPECT_EQ(packed.device(), ctx().device());
    expect_plain(plain, packed);
    expect_plain(plain, packed.copy_to(host).copy_to(ctx()).copy_to(ctx()));
  }
}

TEST_P(Packing, TakesAnyStridesOnTheDevice) {
  Draw draw{312};
  for (int done = 0; done < 40; ++done) {
    Array codes{ctx(), DType::u8, {2, 19, 96}, draw.placement(3, {}, true), 1};
    Array scales{ctx(), real_dtypes[done % 4], {2, 19, 3}, draw.placement(3, {}, true), 2};
    Array zeros{ctx(), real_dtypes[done / 4 % 4], {2, 19, 3}, draw.placement(3, {}, true), 3};
    Array out{ctx(), real_dtypes[done % 3], {2, 19, 96}, draw.placement(3, {}, false), 4};
    // Any dtype holds these.
    for (Array* const array : {&scales, &zeros}) array->make_integers(100);
    for (Array* const array : {&codes, &scales, &zeros, &out}) array->reset();
    unpack_weights(
        ctx(), pack_weights(ctx(), codes.on_device(), scales.on_device(), {zeros.on_device(), 8}),
        out.on_device());
    const View result = out.fetch();
    EXPECT_TRUE(out.guards_are_intact());
    for (std::int64_t i = 0; i < result.layout().element_count(); i += 5) {
      const Dims at = detail::index_at(i, result.shape());
      const Dims group{at[0], at[1], at[2] / 32};
      const reference::Value weight =
          (reference::read(codes.initial(), at) - reference::read(zeros.initial(), group)) *
          reference::read(scales.initial(), group);
      ASSERT_EQ(reference::read(result, at), reference::exactly(weight, result.dtype()).value);
    }
  }
}

TEST_P(Packing, AMatrixOfSeveralSlabs) {
  // Only the rows differ, so the inputs take no memory.
  constexpr std::int64_t n = 8200;
  constexpr std::int64_t k = 4096;
  Bytes codes(n);
  Floats scales(n);
  for (std::int64_t row = 0; row < n; ++row) {
    codes[row] = static_cast<std::uint8_t>(row % 13);
    scales[row] = static_cast<float>(1 + (row % 7));
  }
  const PackedWeights weights = pack_weights(ctx(), ConstView{codes, {n, k}, {1, 0}},
                                             ConstView{scales, {n, k / 128}, {1, 0}});
  const Floats sums = product(Floats(k, 1), weights.copy_to(ctx()));
  Tensor all = ctx().empty(DType::bf16, {n, k});
  unpack_weights(ctx(), weights, all);
  const Floats last = values(all.select(1, k - 1));
  for (std::int64_t row = 0; row < n; ++row) {
    ASSERT_EQ(last[row], static_cast<float>(codes[row] - 8) * scales[row]) << row;
    ASSERT_EQ(sums[row], k * last[row]) << row;
  }
}

TEST_P(Packing, TakesAtMostFivePercentMoreThanItsInputsAtRealSizes) {
  for (const Dims& shape : {Dims{1024, 4096}, Dims{576, 1536}, Dims{1536, 576}}) {
    for (const WeightsCase& spec : {WeightsCase{shape, 4, 32},
                                    {shape, 4, 64, Zeros::codes},
                                    {shape, 8, 0, Zeros::floats, DType::f32},
                                    {shape, 4, 32, Zeros::offsets, DType::f16}}) {
      const RandomWeights plain{spec};
      const auto bytes = static_cast<std::size_t>(size_in_bits(spec.scale_dtype) / 8);
      const std::size_t zero_bits = spec.zeros == Zeros::codes ? spec.bits : 8 * bytes;
      const std::size_t given =
          (plain.codes.size() * spec.bits / 8) + (plain.scales.size() * bytes) +
          (spec.zeros == Zeros::middle ? 0 : plain.zeros.size() * zero_bits / 8);
      EXPECT_LE(plain.pack(ctx()).size_bytes(), given * 105 / 100) << to_text(spec);
    }
  }
  // GPTQ's reordering keeps the groups' size.
  RandomWeights reordered{{{1024, 4096}, 4, 128, Zeros::codes, DType::f16, true}};
  for (int i = 0; i < 4096; ++i) reordered.group_of[i] = i * 7 % 32;
  EXPECT_LE(reordered.pack(ctx()).size_bytes(), 1024 * (2048 + 64) * 105 / 100);
}

TEST_P(Packing, ZerosAreStoredAsCompactlyAsTheirValuesAllow) {
  const Bytes codes{3};
  const std::array scale{BFloat16{2}};
  for (const auto& [zero, kind, dtype] : {std::tuple{8.0F, Zeros::middle, DType::bf16},
                                          {15, Zeros::codes, DType::bf16},
                                          {16, Zeros::floats, DType::bf16},
                                          {-0.5F, Zeros::floats, DType::bf16},
                                          {1 + 0x1p-10F, Zeros::floats, DType::f32}}) {
    const Floats zeros{zero};
    const PackedWeights weights = pack_weights(
        ctx(), ConstView{codes, {1, 1}}, ConstView{scale, {1, 1}}, {ConstView{zeros, {1, 1}}});
    EXPECT_EQ(format_in(weights).zeros, kind);
    EXPECT_EQ(format_in(weights).scale_dtype, dtype);
    EXPECT_THAT(unpacked(weights), ElementsAre((3 - zero) * 2));
  }
}

TEST_P(Packing, EmptyMatricesAndStacks) {
  for (const Dims& shape : {Dims{0, 96}, Dims{5, 0}, Dims{0, 5, 96}, Dims{2, 0, 96}}) {
    for (const bool is_shuffled : {false, true}) {
      RandomWeights plain{{shape, 4, 48, Zeros::codes, DType::f16, is_shuffled}};
      expect_plain(plain, plain.pack(ctx()).copy_to(ctx()));
    }
    const Tensor none = ctx().empty(DType::f32, shape);
    EXPECT_EQ(quantise_weights(ctx(), none, {.group_size = 0}).shape(), shape);
  }
}

TEST_P(Packing, GroupsThatAreRunsNeedNoOrder) {
  const PackedWeights weights = RandomWeights{{{8, 328}, 4, 128, Zeros::codes}}.pack(ctx());
  EXPECT_FALSE(detail::PackedState::of(weights, "weights").order);
  EXPECT_EQ(weights.group_size(), 128);
}

TEST_P(Packing, GptqVersion1StoresEachZeroLess1) {
  const Words qweight{0x76543210};
  const Floats scale{1};
  const auto sum = [&](std::int32_t zeros, int version) {
    const Words qzeros{zeros};
    return product(Floats(8, 1),
                   pack_gptq(ctx(), ConstView{qweight, {1, 1}}, ConstView{qzeros, {1, 1}},
                             ConstView{scale, {1, 1}}, {.version = version}));
  };
  EXPECT_THAT(sum(0x77777777, 1), ElementsAre(-36));
  EXPECT_THAT(sum(0x77777777, 2), ElementsAre(-28));
  EXPECT_THAT(sum(0xf, 1), ElementsAre(28));
}

TEST_P(Packing, GptqFollowsItsGroupIndices) {
  const Words qweight{0x11111111, 0x11111111};
  const Words qzeros{0, 0, 0};
  const Floats scales{1, std::nanf(""), 10};
  std::vector<std::int64_t> g_idx(16);
  Floats x(16);
  for (int i = 0; i < 16; ++i) {
    g_idx[i] = i % 2 == 0 ? 0 : 2;
    x[i] = i < 8 ? 1 : 0;
  }
  const PackedWeights weights =
      pack_gptq(ctx(), ConstView{qweight, {2, 1}}, ConstView{qzeros, {3, 1}},
                ConstView{scales, {3, 1}}, {.g_idx = ConstView{g_idx}, .version = 2});
  EXPECT_THAT(product(x, weights), ElementsAre(44));
}

TEST_P(Packing, AwqInterleavesTheOutputsOfAWord) {
  const Words word{0x75316420};
  const Words none{0};
  const Floats scales(8, 1);
  const auto column = [&](const Words& qweight, const Words& qzeros) {
    return product({1}, pack_awq(ctx(), ConstView{qweight, {1, 1}}, ConstView{qzeros, {1, 1}},
                                 ConstView{scales, {1, 8}}));
  };
  EXPECT_THAT(column(word, none), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(column(none, word), ElementsAre(0, -1, -2, -3, -4, -5, -6, -7));
}

TEST_P(Packing, AwqOfAStack) {
  constexpr std::int64_t n = 40;
  RandomWeights plain{{{2, n, 128}, 4, 64, Zeros::codes, DType::f32}};
  const auto words_of = [&](const auto& values, std::int64_t length) {
    constexpr std::array field_of{0, 4, 1, 5, 2, 6, 3, 7};
    Words words(values.size() / 8);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const Dims at = detail::index_at(i, {2, n, length});
      words[((((at[0] * length) + at[2]) * n) + at[1]) / 8] |=
          static_cast<std::int32_t>(static_cast<unsigned>(values[i]) << (4 * field_of[at[1] % 8]));
    }
    return ctx().upload(ConstView{words, {2, length, n / 8}});
  };
  const Tensor qweight = words_of(plain.codes, 128);
  const Tensor qzeros = words_of(plain.zeros, 2);
  expect_plain(plain, pack_awq(ctx(), qweight, qzeros, ConstView{plain.scales, {2, n, 2}}.t()));
}

TEST_P(Packing, GgufBlocks) {
  const auto packed = [&](Bytes block, std::size_t size, std::uint8_t rest, GgufType type) {
    block.resize(size, rest);
    if (type == GgufType::q4_1) block.back() = 0xf6;
    return pack_gguf(ctx(), ConstView{block, {1, size}}, type);
  };
  Floats x(32);
  std::iota(x.begin(), x.end(), 1);
  EXPECT_THAT(product(x, packed({0, 0x38, 0xf0}, 18, 0x88, GgufType::q4_0)), ElementsAre(55.5));
  std::vector<double> weights(32);
  weights[15] = 1;
  weights[31] = 5.5;
  EXPECT_EQ(unpacked(packed({0, 0x38, 0, 0xc0}, 20, 0x44, GgufType::q4_1)), weights);
  EXPECT_THAT(unpacked(packed({0, 0, 0, 0xc0}, 20, 0x44, GgufType::q4_1)), Each(-2));
  EXPECT_THAT(product(x, packed({0, 0x38, 0x80, 0x7f, 0xff}, 34, 0, GgufType::q8_0)),
              ElementsAre((-128 + (2 * 127) - 3) * 0.5));
}

TEST_P(Packing, QuantisingIsWithinHalfAStep) {
  Draw draw{313};
  for (int done = 0; done < 64; ++done) {
    const QuantiseOptions options{draw.among({4, 8}), draw.among<std::int64_t>({0, 12, 32, 96}),
                                  draw.one_in(2)};
    Array given{ctx(), real_dtypes[done % 4], {2, 9, 192}, draw.placement(3, {}, true), 1};
    const auto [size, shift] = std::pair{draw.among({1e-2, 1.0, 2e4}), draw.among({0, 0, 1, -2})};
    given.edit([&](auto value) { return (value.real() + shift) * size; });
    given.reset();
    const std::vector<double> result =
        unpacked(quantise_weights(ctx(), given.on_device(), options));
    const std::int64_t group = options.group_size == 0 ? 192 : options.group_size;
    const auto at = [&](std::int64_t i) {
      return reference::read(given.initial(), detail::index_at(i, {2, 9, 192})).real();
    };
    for (std::int64_t first = 0; first < std::ssize(result); first += group) {
      double least = 0;
      double largest = 0;
      for (std::int64_t i = first; i < first + group; ++i) {
        least = std::min(least, at(i));
        largest = std::max(largest, at(i));
      }
      const int half = 1 << (options.bits - 1);
      const double step = options.symmetric ? std::max(largest / (half - 1), -least / half)
                                            : (largest - least) / ((2 * half) - 1);
      // The scale is rounded up to the weights' dtype.
      const double most = ((step * 1.008) + 0x1p-24) / 2;
      for (std::int64_t i = first; i < first + group; ++i) ASSERT_NEAR(result[i], at(i), most);
    }
  }
}

TEST_P(Packing, QuantisingKeepsZerosAndExtremesAndMarksWhatIsNotFinite) {
  constexpr float most = std::numeric_limits<float>::max();
  const Floats given{0, 0, -most, most, 1, std::nanf(""), -most * 2, 1, 0x1p-149F, 0};
  for (const bool symmetric : {false, true}) {
    const auto is_nan = testing::IsNan();
    EXPECT_THAT(unpacked(quantise_weights(ctx(), ConstView{given, {1, 10}}, {8, 2, symmetric})),
                ElementsAre(0, 0, testing::DoubleNear(-most, most / 100),
                            testing::DoubleNear(most, most / 100), is_nan, is_nan, is_nan, is_nan,
                            0x1p-149, 0));
  }
}

TEST_P(Packing, WrongInputsAreRefusedByName) {
  Bytes bytes(1024);
  Words words(1024);
  const Floats floats(1024, 1);
  const auto u8 = [&](const Dims& shape) { return ConstView{bytes, shape}; };
  const auto i32 = [&](const Dims& shape) { return ConstView{words, shape}; };
  const auto f32 = [&](const Dims& shape) { return ConstView{floats, shape}; };
  const auto plain = [&](const ConstView& codes, const ConstView& scales,
                         PackOptions options = {}) {
    return [=, this] { pack_weights(ctx(), codes, scales, options); };
  };
  EXPECT_THAT(plain(u8({4, 64}), f32({4, 2}), {.bits = 3}), refuses("bits"));
  EXPECT_THAT(plain(u8({64}), f32({2})), refuses("codes"));
  EXPECT_THAT(plain(i32({4, 64}), f32({4, 2})), refuses("codes", "u8"));
  EXPECT_THAT(plain(u8({4, 64}), i32({4, 2})), refuses("scales", "i32"));
  for (const Dims& shape : {Dims{5, 2}, Dims{4, 3}, Dims{4, 0}, Dims{1, 4, 2}, Dims{4, 128}}) {
    EXPECT_THAT(plain(u8({4, 64}), f32(shape)), refuses("scales"));
  }
  EXPECT_THAT(plain(u8({4, 64}), f32({4, 2}), {f32({4, 1})}), refuses("zeros"));
  EXPECT_THAT(plain(u8({4, 64}), f32({4, 2}), {u8({4, 2})}), refuses("zeros"));
  EXPECT_THAT(plain({Device::cuda(63), bytes.data(), 1, {DType::u8, {1, 1}}}, f32({1, 1})),
              refuses("codes", "cuda:63"));
  bytes[900] = 200;
  bytes[709] = 16;
  EXPECT_THAT(plain(u8({2, 8, 64}), f32({2, 8, 1})), refuses("codes", "16 at (1, 3, 5)"));

  const auto gptq = [&](const Dims& qzeros, const Dims& scales, GptqOptions options = {}) {
    return [=, this] { pack_gptq(ctx(), i32({8, 16}), i32(qzeros), f32(scales), options); };
  };
  EXPECT_THAT(gptq({2, 2}, {2, 16}, {.version = 3}), refuses("version"));
  EXPECT_THAT(gptq({2, 2}, {2, 16}, {.bits = 8}), refuses("qzeros"));
  EXPECT_THAT(gptq({1, 2}, {2, 16}), refuses("qzeros"));
  EXPECT_THAT(gptq({2, 2}, {2, 15}), refuses("scales"));
  EXPECT_THAT(gptq({3, 2}, {3, 16}), refuses("scales", "divide"));
  EXPECT_THAT(gptq({2, 2}, {2, 16}, {i32({63})}), refuses("g_idx", "(64)"));
  EXPECT_THAT(gptq({2, 2}, {2, 16}, {f32({64})}), refuses("g_idx", "f32"));
  for (const int bad : {-1, 2}) {
    words[9] = bad;
    EXPECT_THAT(gptq({2, 2}, {2, 16}, {i32({64})}), refuses("g_idx", "at (9)"));
  }
  EXPECT_THAT([&] { pack_awq(ctx(), f32({8, 2}), i32({1, 2}), f32({1, 16})); }, refuses("qweight"));
  EXPECT_THAT([&] { pack_awq(ctx(), i32({8, 2}), i32({1, 2}), f32({1, 8})); }, refuses("scales"));
  EXPECT_THAT([&] { pack_gguf(ctx(), u8({2, 18}), GgufType::q4_1); }, refuses("blocks", "20"));
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_THAT([&] { pack_gguf(ctx(), u8({2, 18}), GgufType{3}); }, refuses("type"));
  EXPECT_THAT([&] { quantise_weights(ctx(), f32({2, 96})); }, refuses("group_size"));
  EXPECT_THAT([&] { quantise_weights(ctx(), u8({2, 128})); }, refuses("weights"));

  const PackedWeights weights = quantise_weights(ctx(), f32({2, 128}));
  Tensor out = full(7, {2, 128});
  EXPECT_THAT([&] { unpack_weights(ctx(), weights, out.t()); }, refuses("out", "shape"));
  EXPECT_THAT([&] { unpack_weights(ctx(), {}, out); }, refuses("weights"));
  EXPECT_THAT([&] { PackedWeights{}.shape(); }, refuses("weights"));
  EXPECT_THAT(values(out), Each(7));
}

TEST_P(Packing, IsRefusedUnderCapture) {
  if (GetParam() == Device::cpu()) GTEST_SKIP() << "the CPU has no streams";
  const Tensor weights = full(1, {2, 128});
  EXPECT_THAT([&] { return Graph(ctx(), [&] { quantise_weights(ctx(), weights); }); },
              testing::ThrowsMessage<Unsupported>(testing::HasSubstr("pack")));
}

GEMMET_ON_CPU_AND_CUDA(Packing);

}  // namespace
}  // namespace gemmet::test
