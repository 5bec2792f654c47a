#include "support/packed.hpp"

#include <fmt/core.h>

#include <bit>

#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::test {
namespace {

Dims with_last(const Dims& shape, const Dims& last) {
  return detail::joined(detail::part_of(shape, 0, shape.size() - last.size()), last);
}

/// Scale and zero.
std::pair<double, double> draw_group(const WeightsCase& spec, std::minstd_rand& generator) {
  const int codes = 1 << spec.bits;
  const auto whole = [&](int least, int most) -> double {
    return std::uniform_int_distribution{least, most}(generator);
  };
  const double sign = whole(0, 3) == 0 ? -1 : 1;
  const double zero = spec.zeros == Zeros::middle ? codes / 2.0 : whole(0, codes - 1);
  if (spec.is_exact) {
    const double scale = sign * whole(1, spec.bits == 4 ? 2 : 1);
    if (spec.zeros == Zeros::offsets) return {whole(-1, 2), whole(-16, 16)};
    if (spec.zeros != Zeros::floats) return {scale, zero};
    return spec.bits == 4 ? std::pair{2 * scale, zero + 0.5}
                          : std::pair{scale, zero < 64 ? -1 : zero};
  }
  std::uniform_real_distribution<double> uniform{0.1, 1};
  const double scale = sign * uniform(generator) * spec.size / codes;
  const double number = zero + uniform(generator);
  if (spec.zeros == Zeros::offsets) return {scale, -number * scale};
  return {scale, spec.zeros == Zeros::floats ? number : zero};
}

}  // namespace

WeightsCase draw_weights(Draw& draw, const Dims& shape) {
  const std::int64_t k = shape[-1];
  WeightsCase weights{.shape = shape,
                      .bits = draw.among({4, 4, 8}),
                      .group = draw.among<std::int64_t>({32, 64, 96, 128, 128, 256, 0, 8, 48}),
                      .zeros = draw.among({Zeros::middle, Zeros::codes, Zeros::floats}),
                      .scale_dtype = draw.among({DType::f16, DType::bf16, DType::f32}),
                      .is_shuffled = k % 8 == 0 && draw.one_in(5),
                      .seed = static_cast<unsigned>(draw.between(1, 1000))};
  if (k % 32 == 0 && draw.one_in(8)) return {shape, 4, 32, Zeros::offsets, DType::f16};
  if (k % 8 != 0) weights.group = 0;
  const bool is_gptq = weights.is_shuffled || (weights.group > 0 && k % weights.group != 0);
  if (is_gptq) weights.zeros = std::min(weights.zeros, Zeros::codes);
  return weights;
}

std::string to_text(const WeightsCase& weights) {
  static constexpr std::array zeros{"middle", "codes", "floats", "offsets"};
  return fmt::format("{} of {} bits in groups of {}{}, zeros {}, scales {}, size {}, seed {}",
                     to_string(weights.shape), weights.bits, weights.group,
                     weights.is_shuffled ? " shuffled" : "",
                     zeros[static_cast<std::size_t>(weights.zeros)], to_string(weights.scale_dtype),
                     weights.is_exact ? 0 : weights.size, weights.seed);
}

RandomWeights::RandomWeights(const WeightsCase& given)
    : spec(given),
      groups(given.group == 0 ? 1 : detail::divide_up(given.shape[-1], given.group)),
      codes(detail::count_of(given.shape)),
      scales(detail::count_of(with_last(given.shape, {groups}))),
      zeros(scales.size()),
      group_of(detail::count_of(with_last(given.shape, {1, given.shape[-1]}))) {
  std::minstd_rand generator{spec.seed};
  for (std::uint8_t& code : codes) {
    code = static_cast<std::uint8_t>((generator() >> 8U) & ((1U << spec.bits) - 1));
  }
  const reference::Format format = reference::format_of(spec.scale_dtype);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const auto [scale, zero] = draw_group(spec, generator);
    scales[i] = static_cast<float>(reference::rounded(scale, format));
    zeros[i] = static_cast<float>(reference::rounded(zero, format));
  }
  std::minstd_rand shuffler{1};
  for (std::int64_t i = 0; i < std::ssize(group_of); ++i) {
    const std::int64_t in_runs = spec.group == 0 ? 0 : i % spec.shape[-1] / spec.group;
    group_of[i] = static_cast<std::int32_t>(spec.is_shuffled ? shuffler() % groups : in_runs);
  }
}

PackedWeights RandomWeights::pack(Context& ctx) const {
  if (spec.zeros == Zeros::offsets) return pack_as_gguf(ctx);
  const Dims shape = with_last(spec.shape, {groups});
  const Tensor typed = ctx.upload(ConstView{scales, shape}, {spec.scale_dtype, shape});
  if (spec.is_shuffled || (spec.group > 0 && spec.shape[-1] % spec.group != 0)) {
    return pack_as_gptq(ctx, typed);
  }
  PackOptions options{.bits = spec.bits};
  if (spec.zeros != Zeros::middle) options.zeros = ConstView{zeros, shape};
  return pack_weights(ctx, ConstView{codes, spec.shape}, typed, options);
}

PackedWeights RandomWeights::pack_as_gptq(Context& ctx, const ConstView& typed_scales) const {
  const std::int64_t n = spec.shape[-2];
  const std::int64_t k = spec.shape[-1];
  const std::int64_t per_word = 32 / spec.bits;
  const Dims weight_shape = with_last(spec.shape, {k / per_word, n});
  const Dims zero_shape = with_last(spec.shape, {groups, detail::divide_up(n, per_word)});
  std::vector<std::int32_t> qweight(detail::count_of(weight_shape));
  std::vector<std::int32_t> qzeros(detail::count_of(zero_shape));
  const auto put = [&](std::int32_t& word, std::int64_t index, unsigned value) {
    word |= static_cast<std::int32_t>(value << (index % per_word * spec.bits));
  };
  for (std::int64_t row = 0; row < detail::count_of(with_last(spec.shape, {1})); ++row) {
    for (std::int64_t i = 0; i < k; ++i) {
      put(qweight[((((row / n * k) + i) / per_word) * n) + (row % n)], i, codes[(row * k) + i]);
    }
    for (std::int64_t i = 0; i < groups; ++i) {
      put(qzeros[(((row / n * groups) + i) * zero_shape[-1]) + (row % n / per_word)], row % n,
          static_cast<unsigned>(zeros[(row * groups) + i]));
    }
  }
  const ConstView g_idx{group_of, detail::without(spec.shape, spec.shape.size() - 2)};
  return pack_gptq(ctx, ConstView{qweight, weight_shape}, ConstView{qzeros, zero_shape},
                   typed_scales.t(), {.g_idx = g_idx, .bits = spec.bits, .version = 2});
}

PackedWeights RandomWeights::pack_as_gguf(Context& ctx) const {
  std::vector<std::uint8_t> bytes;
  for (std::size_t block = 0; block < scales.size(); ++block) {
    for (const float number : {scales[block], zeros[block]}) {
      const auto halves = std::bit_cast<std::array<std::uint8_t, 2>>(Float16{number});
      bytes.insert(bytes.end(), halves.begin(), halves.end());
    }
    for (std::size_t i = 32 * block; i < (32 * block) + 16; ++i) {
      bytes.push_back(static_cast<std::uint8_t>(codes[i] | (codes[i + 16] << 4U)));
    }
  }
  return pack_gguf(ctx, ConstView{bytes, with_last(spec.shape, {20 * groups})}, GgufType::q4_1);
}

std::span<const reference::Expected> RandomWeights::row(std::int64_t expert, std::int64_t output,
                                                        Device device, DType dtype) {
  using reference::ZeroKind;
  if (std::exchange(rows_for_, {device, dtype}) != std::pair{device, dtype}) rows_.clear();
  const std::int64_t k = spec.shape[-1];
  const std::int64_t position = (expert * spec.shape[-2]) + output;
  const auto [known, is_new] = rows_.try_emplace(position);
  if (!is_new) return known->second;
  std::vector<reference::PackedWeight> plain(k);
  for (std::int64_t i = 0; i < k; ++i) {
    const std::int64_t group = (position * groups) + group_of[(expert * k) + i];
    plain[i] = {codes[(position * k) + i], scales[group], zeros[group]};
  }
  const ZeroKind other = spec.zeros == Zeros::floats ? ZeroKind::number : ZeroKind::offset;
  return known->second = reference::dequantised(
             plain, spec.bits, spec.zeros <= Zeros::codes ? ZeroKind::code : other, device, dtype);
}

}  // namespace gemmet::test
