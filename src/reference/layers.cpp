#include "reference/layers.hpp"

#include <algorithm>

#include "reference/fused_norm.hpp"
#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

/// Its range holds the square of any f64, and it is precise enough to measure f64's errors.
using Long = long double;
constexpr double infinity = std::numeric_limits<double>::infinity();

double real_at(const ConstView& view, const Dims& index) { return read(view, index).real(); }

double working_roundoff(DType dtype) { return std::min(format_of(dtype).roundoff, 0x1p-24); }

/// A value that was computed to within `error`, and then stored.
Expected stored(Long value, Long error, DType dtype) {
  const Format format = format_of(dtype);
  return {static_cast<double>(value),
          static_cast<double>(error +
                              (format.roundoff * (std::abs(value) + error + format.least_normal)))};
}

/// Calls `visit(index)` for each index that differs from `index` only from dimension `first` on.
template <class Visit>
void for_each_from(int first, const Dims& sizes, Dims index, const Visit& visit) {
  if (first == sizes.size()) return visit(index);
  for (index[first] = 0; index[first] < sizes[first]; ++index[first]) {
    for_each_from(first + 1, sizes, index, visit);
  }
}

/// Calls `visit(pixel, is_image)` for each tap that lies on the image or on its padding.
template <class Visit>
void for_each_tap(const ConstView& x, const Dims& window, const MaxPoolOptions& options,
                  const Dims& index, const Visit& visit) {
  Dims sizes = index;
  for (int dim = 2; dim < x.rank(); ++dim) sizes[dim] = per_axis(window, dim - 2);
  for_each_from(2, sizes, index, [&](Dims at) {
    bool is_image = true;
    for (int dim = 2; dim < x.rank(); ++dim) {
      const std::int64_t stride =
          per_axis(options.stride.empty() ? window : options.stride, dim - 2);
      const std::int64_t dilation = per_axis(options.dilation, dim - 2);
      const Sides padding =
          padding_of(options.padding, dim - 2, x.shape()[dim], sizes[dim], stride, dilation);
      at[dim] = (index[dim] * stride) + (at[dim] * dilation) - padding.before;
      if (at[dim] >= x.shape()[dim] + padding.after) return;
      is_image = is_image && at[dim] >= 0 && at[dim] < x.shape()[dim];
    }
    visit(at, is_image);
  });
}

}  // namespace

Expected converted(Value value, DType to) {
  const auto integer = [&](double least, double most) -> Expected {
    return {std::isnan(value.real()) ? 0 : std::clamp(std::nearbyint(value.real()), least, most)};
  };
  switch (to) {
    case DType::i8: return integer(-128, 127);
    case DType::u8: return integer(0, 255);
    case DType::i32: return integer(-0x1p31, 0x1p31 - 1);
    case DType::i64: return integer(-0x1p63, 0x1p63);
    case DType::f8_e4m3: return {rounded(std::clamp(value.real(), -448.0, 448.0), format_of(to))};
    case DType::c64:
    case DType::c128: return exactly(value, to);
    default: return {rounded(value.real(), format_of(to))};
  }
}

Expected activate(const ConstView& x, Activation activation, const ConstView& out,
                  const ActivateOptions& options, const Dims& index) {
  const double input = real_at(x, index);
  const double alpha = value_of(options.alpha).real();
  const double beta = value_of(options.beta).real();
  const double result = alpha * activate(activation, input);
  const double kept = beta == 0 ? 0 : beta * real_at(out, index);
  const double curve = activation.kind() <= ActivationKind::relu || std::isinf(input)
                           ? 0
                           : std::abs(alpha) * (1 + std::abs(input));
  return stored(result + kept,
                4 * working_roundoff(x.dtype()) * (curve + std::abs(result) + std::abs(kept)),
                x.dtype());
}

Maximum max_pool(const ConstView& x, const Dims& window, const MaxPoolOptions& options,
                 const Dims& index) {
  Maximum best;
  for_each_tap(x, window, options, index, [&](const Dims& pixel, bool is_image) {
    if (!is_image || std::isnan(best.value.value.real())) return;
    const double value = real_at(x, pixel);
    if (best.index >= 0 && value <= best.value.value.real()) return;
    best = {{value}, 0};
    for (int dim = 2; dim < x.rank(); ++dim) {
      best.index = (best.index * x.shape()[dim]) + pixel[dim];
    }
  });
  return best;
}

Expected avg_pool(const ConstView& x, const Dims& window, const AvgPoolOptions& options,
                  const Dims& index) {
  Long sum = 0;
  Long size = 0;
  Long divisor = 0;
  bool is_whole = true;
  for_each_tap(x, window, {.stride = options.stride, .padding = options.padding}, index,
               [&](const Dims& pixel, bool is_image) {
                 const double value = is_image ? real_at(x, pixel) : 0;
                 sum += value;
                 size += std::abs(value);
                 is_whole = is_whole && is_small_integer(value);
                 if (is_image || options.count_padding) divisor += 1;
               });
  // With a larger divisor, a quotient in f32 could fall on a tie between two 16-bit numbers.
  if (is_whole && divisor <= 2048) {
    return exactly(static_cast<double>(sum) / static_cast<double>(divisor), x.dtype());
  }
  return stored(sum / divisor,
                (8 + (2 * std::sqrt(divisor))) * working_roundoff(x.dtype()) * size / divisor,
                x.dtype());
}

std::int64_t unmasked(const ConstView& x, const SoftmaxOptions& options, int axis,
                      const Dims& index) {
  std::int64_t length = x.shape()[axis];
  if (options.lengths) {
    Dims row;
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (dim != axis || options.lengths->rank() == x.rank()) row.push_back(index[dim]);
    }
    length = static_cast<std::int64_t>(
        std::clamp(real_at(*options.lengths, row), 0.0, static_cast<double>(length)));
  }
  if (options.causal == Causal::none) return length;
  const std::int64_t shift = options.causal == Causal::top_left ? 0 : length - x.shape()[axis - 1];
  return std::clamp<std::int64_t>(index[axis - 1] + shift + 1, 0, length);
}

std::vector<Expected> softmax(const ConstView& x, const SoftmaxOptions& options, bool is_log,
                              const Dims& index) {
  const int axis = (options.axis + x.rank()) % x.rank();
  const Long scale = value_of(options.scale).real();
  std::vector<Long> exponents;
  Long top = -infinity;
  const std::int64_t length = unmasked(x, options, axis, index);
  Dims at = index;
  for (at[axis] = 0; at[axis] < length; ++at[axis]) {
    exponents.push_back(scale * real_at(x, at));
    top = std::max(top, exponents.back());
  }
  Long sum = 0;
  for (const Long exponent : exponents) sum += std::exp(exponent - top);

  std::vector<Expected> row;
  // Results below the least normal number of the working precision may be flushed.
  const double flushed = x.dtype() == DType::f64 ? 0x1p-1021 : 0x1p-125;
  for (const Long exponent : exponents) {
    const Long log = exponent - top - std::log(sum);
    const Long error =
        std::isinf(log) ? 0
                        : working_roundoff(x.dtype()) * (32 - (4 * log) + (2 * std::sqrt(length)));
    row.push_back(is_log ? stored(log, error, x.dtype())
                         : stored(std::exp(log), (std::exp(log) * error) + flushed, x.dtype()));
  }
  row.resize(static_cast<std::size_t>(x.shape()[axis]), {is_log ? -infinity : 0});
  return row;
}

RowMoments centre_row(std::vector<Long>& values, bool is_centred) {
  const auto count = static_cast<Long>(values.size());
  const Long origin = is_centred ? values.front() : 0;
  Long shift = 0;
  for (const Long value : values) shift += is_centred ? (value - origin) / count : 0;
  Long variance = 0;
  for (Long& value : values) {
    value = value - origin - shift;
    variance += value * value / count;
  }
  return {origin + shift, variance};
}

NormalisedRow norm(const ConstView& x, const LayerNormOptions& options, bool is_centred,
                   const Dims& index) {
  FusedRow row = fused_norm(x, options, is_centred, x.dtype(), index);
  return {std::move(row.values), row.mean, row.inverse_deviation};
}

FusedRow fused_norm(const ConstView& x, const LayerNormOptions& options, bool is_centred, DType out,
                    const Dims& index) {
  const int axis = (options.axis + x.rank()) % x.rank();
  const DType wide = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  std::vector<Long> values;
  std::vector<Expected> sums;
  for_each_from(axis, x.shape(), index, [&](const Dims& at) {
    Expected input{real_at(x, at)};
    if (options.residual) {
      input = converted(input.value + real_at(*options.residual, at), wide);
      if (options.sum) input = converted(input.value, options.sum->dtype());
      sums.push_back(input);
      // Without a `sum`, nothing need hold x + residual.
      if (!options.sum && std::isinf(input.value.real())) {
        const Expected half =
            converted((real_at(x, at) / 2) + (real_at(*options.residual, at) / 2), wide);
        values.push_back(2 * Long{half.value.real()});
        return;
      }
    }
    values.push_back(input.value.real());
  });
  if (values.empty()) return {{{}, {std::nan("")}, {std::nan("")}}, {}};
  const auto count = static_cast<Long>(values.size());
  const auto [mean, variance] = centre_row(values, is_centred);
  const Long inverse = 1 / std::sqrt(variance + options.epsilon);

  // The bound does not grow with the mean.
  const double roundoff = working_roundoff(x.dtype());
  const Long error = (16 + (2 * std::sqrt(count))) * roundoff;
  const auto dtype_of = [&](const std::optional<View>& view) {
    return view ? view->dtype() : x.dtype();
  };
  NormalisedRow row{{},
                    stored(mean, (roundoff * std::abs(mean)) + (error * std::sqrt(variance)),
                           dtype_of(options.mean)),
                    stored(inverse, error * inverse, dtype_of(options.inverse_deviation))};
  for_each_from(axis, x.shape(), index, [&](const Dims& at) {
    const Long score = values[row.values.size()] * inverse;
    const double scale = options.scale ? real_at(*options.scale, at) : 1;
    const double bias = options.bias ? real_at(*options.bias, at) : 0;
    row.values.push_back(
        stored((score * scale) + bias,
               (error * (std::abs(score) + (is_centred ? 1 : 0)) * std::abs(scale)) +
                   (roundoff * std::abs(bias)),
               out));
  });
  return {std::move(row), std::move(sums)};
}

Expected batch_norm(const ConstView& x, const ConstView& mean, const ConstView& variance,
                    const BatchNormOptions& options, const Dims& index) {
  const Dims channel{index[1]};
  const Long scaled = (Long{real_at(x, index)} - real_at(mean, channel)) /
                      std::sqrt(Long{real_at(variance, channel)} + options.epsilon) *
                      (options.scale ? real_at(*options.scale, channel) : 1);
  const double bias = options.bias ? real_at(*options.bias, channel) : 0;
  return stored(scaled + bias,
                12 * working_roundoff(x.dtype()) * (std::abs(scaled) + std::abs(bias)), x.dtype());
}

}  // namespace gemmet::reference
