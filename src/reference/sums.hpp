#pragma once

// How the reference reads elements and accumulates, and its rounding-error bounds.

#include <array>
#include <cmath>
#include <cstring>
#include <gemmet/error.hpp>
#include <limits>
#include <numbers>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

template <class T>
T load(const void* data, std::int64_t offset) {
  T value{};
  std::memcpy(&value,
              static_cast<const char*>(data) + (offset * static_cast<std::int64_t>(sizeof value)),
              sizeof value);
  return value;
}

/// The value of every bit pattern of a 16-bit or FP8 format. With no infinity, its one NaN is all
/// ones.
inline std::vector<double> values_of_format(int exponent_bits, int fraction_bits,
                                            bool has_infinity = true) {
  const int sign = 1 << (exponent_bits + fraction_bits);
  const int top = (1 << exponent_bits) - 1;
  std::vector<double> values;
  for (int bits = 0; bits < 2 * sign; ++bits) {
    const int exponent = (bits >> fraction_bits) & top;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    double value = std::ldexp(significand, std::max(exponent, 1) - (top / 2) - fraction_bits);
    if (has_infinity ? exponent == top : bits % sign == sign - 1) {
      value = fraction == 0 ? std::numeric_limits<double>::infinity()
                            : std::numeric_limits<double>::quiet_NaN();
    }
    values.push_back(bits < sign ? value : -value);
  }
  return values;
}

template <int ExponentBits, int FractionBits, bool HasInfinity = true>
double decoded(unsigned bits) {
  static const std::vector<double> values =
      values_of_format(ExponentBits, FractionBits, HasInfinity);
  return values[bits];
}

/// Inlined, as a call for each addend would take most of the tests' time.
[[gnu::always_inline]] inline Value element(DType dtype, const void* data, std::int64_t offset,
                                            bool conjugate) {
  const auto oriented = [&](Value value) { return conjugate ? std::conj(value) : value; };
  switch (dtype) {
    case DType::f16: return decoded<5, 10>(load<std::uint16_t>(data, offset));
    case DType::bf16: return decoded<8, 7>(load<std::uint16_t>(data, offset));
    case DType::f8_e4m3: return decoded<4, 3, false>(load<std::uint8_t>(data, offset));
    case DType::f8_e5m2: return decoded<5, 2>(load<std::uint8_t>(data, offset));
    case DType::f32: return load<float>(data, offset);
    case DType::f64: return load<double>(data, offset);
    case DType::c64: return oriented(load<std::complex<float>>(data, offset));
    case DType::c128: return oriented(load<std::complex<double>>(data, offset));
    case DType::i64: return static_cast<double>(load<std::int64_t>(data, offset));
    case DType::i32: return load<std::int32_t>(data, offset);
    case DType::i8: return load<std::int8_t>(data, offset);
    case DType::u8: return load<std::uint8_t>(data, offset);
  }
  throw Unsupported("the reference reads no such dtype");
}

[[gnu::always_inline]] inline Value element(const ConstView& view, std::int64_t offset) {
  return element(view.dtype(), view.data(), offset, view.is_conjugate());
}

inline Value value_of(const Scalar& scalar) {
  if (scalar.address() == nullptr) return scalar.value();
  return element(scalar.dtype(), scalar.address(), 0, scalar.is_conjugate());
}

inline std::int64_t per_axis(const Dims& values, int axis) {
  return values[values.size() == 1 ? 0 : axis];
}

struct Sides {
  std::int64_t before;
  std::int64_t after;
};

/// The padding of one spatial axis of `size`, for a window of `taps`.
inline Sides padding_of(const Padding& padding, int axis, std::int64_t size, std::int64_t taps,
                        std::int64_t stride, std::int64_t dilation) {
  if (!padding.is_same()) {
    return {per_axis(padding.before(), axis), per_axis(padding.after(), axis)};
  }
  const std::int64_t last_start = (size - 1) / stride * stride;
  const std::int64_t total =
      std::max<std::int64_t>(last_start + ((taps - 1) * dilation) + 1 - size, 0);
  return {total / 2, total - (total / 2)};
}

/// It broadcasts: dimensions are matched from the end, and a size of 1 takes any index.
inline std::int64_t offset_in(const ConstView& view, const Dims& index) {
  std::int64_t offset = 0;
  for (int dim = 0; dim < view.rank(); ++dim) {
    if (view.shape()[dim] != 1) {
      offset += index[index.size() - view.rank() + dim] * view.strides()[dim];
    }
  }
  return offset;
}

struct Format {
  /// The unit roundoff: half the gap between 1 and the next number.
  double roundoff;
  double least_normal;
  double most;
};

inline Format format_of(DType dtype) {
  if (dtype == DType::f8_e4m3) return {0x1p-4, 0x1p-6, 448};
  if (dtype == DType::f8_e5m2) return {0x1p-3, 0x1p-14, 57344};
  if (dtype == DType::f16) return {0x1p-11, 0x1p-14, 65504};
  if (dtype == DType::bf16) return {0x1p-8, 0x1p-126, 0x1.fep127};
  if (dtype == DType::f32 || dtype == DType::c64) {
    return {0x1p-24, 0x1p-126, std::numeric_limits<float>::max()};
  }
  return {0x1p-53, 0x1p-1022, std::numeric_limits<double>::max()};
}

/// To nearest even.
inline double rounded(double value, const Format& format) {
  if (!std::isfinite(value)) return value;
  const double size = std::max(std::abs(value), format.least_normal);
  const double step = std::ldexp(2 * format.roundoff, std::ilogb(size));
  const double nearest = std::nearbyint(value / step) * step;
  return std::abs(nearest) > format.most
             ? std::copysign(std::numeric_limits<double>::infinity(), value)
             : nearest;
}

/// A result that has been rounded once, and no more.
inline Expected exactly(Value value, DType dtype) {
  return {{rounded(value.real(), format_of(dtype)), rounded(value.imag(), format_of(dtype))}};
}

inline bool is_whole(Value value) {
  return value.real() == std::trunc(value.real()) && value.imag() == std::trunc(value.imag());
}

/// A real factor leaves the other's imaginary part alone, even if it is infinite.
inline Value times(Value x, Value y) {
  if (x.imag() == 0 && y.imag() == 0) return x.real() * y.real();
  return {(x.real() * y.real()) - (x.imag() * y.imag()),
          (x.real() * y.imag()) + (x.imag() * y.real())};
}

inline double size_of(Value value) { return std::abs(value.real()) + std::abs(value.imag()); }

/// One that bf16 and TF32 hold too.
inline bool is_small_integer(Value value) {
  return size_of(value) <= 256 && value.real() == static_cast<int>(value.real()) &&
         value.imag() == static_cast<int>(value.imag());
}

/// Integers of any smaller magnitude add up exactly, in any order, in the accumulators' type.
inline double exact_limit(DType input) { return 1 / std::min(format_of(input).roundoff, 0x1p-24); }

struct Sum {
  Value value;
  /// The sum of the addends' magnitudes, which rounding errors are relative to.
  double size = 0;
  double terms = 0;
  /// The error of reduced-precision accumulation, beyond f32's rounding, relative to `size`.
  double accumulation_error = 0;
  bool has_small_integers = true;
  double largest_addend = 0;

  [[gnu::always_inline]] void add(Value x, Value y) {
    has_small_integers = has_small_integers && is_small_integer(x) && is_small_integer(y);
    largest_addend = std::max(largest_addend, size_of(x) * size_of(y));
    value += times(x, y);
    size += size_of(x) * size_of(y);
    terms += 1;
  }
};

inline double activate(Activation activation, double x) {
  if (std::isnan(x)) return x;
  const double parameter = activation.parameter();
  const auto gated = [x](double gate) { return gate == 0 ? 0 : x * gate; };
  switch (activation.kind()) {
    case ActivationKind::identity: return x;
    case ActivationKind::relu: return std::max(x, 0.0);
    case ActivationKind::clipped_relu: return std::min(std::max(x, 0.0), parameter);
    case ActivationKind::elu: return x > 0 ? x : parameter * (std::exp(x) - 1);
    case ActivationKind::sigmoid: return (1 + std::tanh(x / 2)) / 2;
    case ActivationKind::tanh: return std::tanh(x);
    case ActivationKind::swish: return gated((1 + std::tanh(parameter * x / 2)) / 2);
    case ActivationKind::gelu: return gated((1 + std::erf(x / std::numbers::sqrt2)) / 2);
    case ActivationKind::gelu_tanh:
      return gated((1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) /
                   2);
    case ActivationKind::leaky_relu: return x > 0 ? x : gated(parameter);
    case ActivationKind::hardswish: return gated(std::clamp((x / 6) + 0.5, 0.0, 1.0));
    case ActivationKind::hardsigmoid: return std::clamp((x / 6) + 0.5, 0.0, 1.0);
  }
  return x;
}

/// A bound on the activation's derivative, by which it can amplify an error.
inline double steepest_slope(Activation activation) {
  switch (activation.kind()) {
    case ActivationKind::elu:
    case ActivationKind::leaky_relu: return std::max(1.0, std::abs(activation.parameter()));
    case ActivationKind::hardswish: return 1.5;
    default: return 1.2;
  }
}

/// Applies the epilogue to an accumulated product, and bounds the error of the whole.
template <class Options>
Expected apply_epilogue(const Sum& product, DType input, const ConstView& out,
                        const Options& options, const Dims& index, const Dims& bias_index) {
  Sum total;
  const Value alpha = value_of(options.alpha);
  if (product.terms > 0) total.add(alpha, product.value);
  const double product_size = size_of(alpha) * product.size;
  total.size = product_size;
  // Scalars that are multiples of 1/4 keep an epilogue over integers exact.
  constexpr double quarters = 4;
  bool is_exact =
      product.has_small_integers && product.accumulation_error == 0 && is_whole(quarters * alpha);
  const auto add_term = [&](Value factor, Value term) {
    total.add(factor, term);
    is_exact = is_exact && is_whole(quarters * factor) && is_whole(term);
  };
  const Value beta = value_of(options.beta);
  if (beta != 0.0) add_term(beta, read(out, index));
  if (options.residual) add_term(1, read(*options.residual, index));
  if (options.bias) add_term(1, read(*options.bias, bias_index));

  const Activation activation = options.activation;
  // The activations up to clipped_relu only select a value, and so commute with rounding.
  const bool activation_rounds = activation.kind() > ActivationKind::clipped_relu;
  const Value value = activation.kind() == ActivationKind::identity
                          ? total.value
                          : activate(activation, total.value.real());
  if (is_exact && !activation_rounds && is_whole(quarters * activation.parameter()) &&
      product.size < exact_limit(input) && quarters * total.size < exact_limit(input)) {
    return exactly(value, out.dtype());
  }

  // Accumulators are f32 or wider, and their errors grow like a random walk.
  const double summing = 1 / exact_limit(input);
  double error = (8 + (2 * std::sqrt(product.terms))) * summing * total.size;
  if (product.accumulation_error > 0) error += product.accumulation_error * product_size;
  const bool is_single = input == DType::f32 || input == DType::c64;
  if (is_single && options.precision == Precision::tf32) error += 0x1p-9 * product_size;

  const Format stored = format_of(out.dtype());
  Expected expected{value, error};
  if (activation_rounds) {
    // It may run unfused, on values that were already rounded to out's dtype.
    expected.tolerance = steepest_slope(activation) *
                         (error + (stored.roundoff * size_of(total.value)) + (8 * summing));
  }
  expected.tolerance +=
      stored.roundoff * (size_of(expected.value) + expected.tolerance + stored.least_normal);
  return expected;
}

}  // namespace gemmet::reference
