// Round-to-nearest quantisation.

#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/common/simd.hpp"
#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "ops/packing/packer.hpp"

namespace gemmet {
namespace detail {
namespace {

struct Quantiser {
  std::int64_t k;
  std::int64_t group;
  /// The largest code.
  int top;
  bool symmetric;
  DType scale_dtype;
};

/// The least T that is no less than `value`, which is not negative.
template <class T>
GEMMET_INLINE float rounded_up(double value) {
  using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
  const T nearest{static_cast<float>(value)};
  const int step = float{nearest} < value ? 1 : 0;
  return std::bit_cast<T>(static_cast<Bits>(std::bit_cast<Bits>(nearest) + step));
}

struct Span {
  float least;
  float largest;
};

/// It includes 0, and is not finite if a weight is not. Floats of one sign are ordered as their
/// bits are, and integers' maxima are vectorised.
GEMMET_INLINE Span span_of(const float* weights, std::int64_t count) {
  std::uint32_t negative = std::bit_cast<std::uint32_t>(-0.0F);
  std::int32_t positive = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    negative = std::max(negative, std::bit_cast<std::uint32_t>(weights[i]));
    positive = std::max(positive, std::bit_cast<std::int32_t>(weights[i]));
  }
  return {std::bit_cast<float>(negative), std::bit_cast<float>(positive)};
}

/// Rounded up, so that the codes still span the weights.
GEMMET_INLINE float scale_for(Span span, const Quantiser& with) {
  const int middle = (with.top + 1) / 2;
  const double least = span.least;
  const double largest = span.largest;
  if (!std::isfinite(largest - least)) return std::numeric_limits<float>::quiet_NaN();
  const double step = with.symmetric ? std::max(largest / (middle - 1), -least / middle)
                                     : (largest - least) / with.top;
  if (with.scale_dtype == DType::f32) return rounded_up<float>(step);
  return with.scale_dtype == DType::f16 ? rounded_up<Float16>(step) : rounded_up<BFloat16>(step);
}

GEMMET_INLINE void quantise_row(Quantiser with, const float* weights, std::uint8_t* codes,
                                float* scales, float* zeros) {
  const auto top = static_cast<float>(with.top);
  for (std::int64_t first = 0; first < with.k; first += with.group) {
    const Span span = span_of(weights + first, with.group);
    const float scale = scale_for(span, with);
    const bool has_steps = scale > 0;
    const float zero = with.symmetric || !has_steps
                           ? (top + 1) / 2
                           : std::min(std::nearbyint(-span.least / scale), top);
    *scales++ = scale;
    *zeros++ = zero;
    if (!has_steps) {
      std::fill_n(codes + first, with.group, static_cast<std::uint8_t>(zero));
      continue;
    }
    for (std::int64_t i = first; i < first + with.group; ++i) {
      const auto code = static_cast<int>(std::nearbyint(weights[i] / scale) + zero);
      codes[i] = static_cast<std::uint8_t>(std::min(std::max(code, 0), with.top));
    }
  }
}

}  // namespace
}  // namespace detail

PackedWeights quantise_weights(Context& ctx, const ConstView& weights,
                               const QuantiseOptions& options) {
  using namespace detail;
  check_bits(options.bits);
  check_matrices(ctx, weights, "weights", "n, k");
  check_floats(weights, "weights");
  const std::int64_t k = weights.shape()[-1];
  if (options.group_size < 0 || (options.group_size > 0 && k % options.group_size != 0)) {
    refuse("group_size", "must divide the {} weights of a row, or be 0, but is {}", k,
           options.group_size);
  }
  begin_packing(ctx);
  const Quantiser with{k, options.group_size == 0 ? k : options.group_size, (1 << options.bits) - 1,
                       options.symmetric,
                       is_16_bit_float(weights.dtype()) ? weights.dtype() : DType::f32};
  const auto decode = [&, quantise = cpu::dispatch_avx2<quantise_row>()](const TileRequest& request,
                                                                         PlainTile& tile) {
    for (int row = 0; row < request.rows; ++row) {
      request.slab.read(0, request.first + row, request.scratch);
      quantise(with, request.scratch, tile.codes(row), tile.scales(row), tile.zeros(row));
    }
  };
  return pack(ctx, {.shape = weights.shape(),
                    .bits = options.bits,
                    .groups = k == 0 ? 0 : k / with.group,
                    .bulk = weights,
                    .decode = decode,
                    .scale_dtype = with.scale_dtype,
                    .zero_kind = options.symmetric ? Zeros::middle : Zeros::codes});
}

}  // namespace gemmet
