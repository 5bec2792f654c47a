#include "reference/reference.hpp"

#include <algorithm>

#include "reference/sums.hpp"

namespace gemmet::reference {

Value read(const ConstView& view, const Dims& index) {
  return element(view, offset_in(view, index));
}

bool Expected::accepts(Value result, DType dtype) const {
  const auto accepts_part = [&](double got, double right) {
    if (std::isnan(right) || std::isnan(got)) return std::isnan(right) && std::isnan(got);
    if (std::isinf(right)) return got == right;
    // An infinite term has no error to bound, yet an activation can make it finite.
    const double bound =
        std::isfinite(tolerance) ? tolerance : 2 * format_of(dtype).roundoff * std::abs(right);
    if (std::isinf(got)) return got * right > 0 && std::abs(right) + bound > format_of(dtype).most;
    return std::abs(got - right) <= bound;
  };
  return accepts_part(result.real(), value.real()) && accepts_part(result.imag(), value.imag());
}

Expected matmul(const ConstView& a, const ConstView& b, const ConstView& out,
                const MatmulOptions& options, const Dims& index) {
  return matmul_on(Device::cpu(), a, b, out, options, index);
}

Expected matmul_on(Device device, const ConstView& a, const ConstView& b, const ConstView& out,
                   const MatmulOptions& options, const Dims& index) {
  Dims in_a = index;
  Dims in_b = index;
  in_a[index.size() - 1] = 0;
  in_b[index.size() - 2] = 0;
  const std::int64_t row = offset_in(a, in_a);
  const std::int64_t column = offset_in(b, in_b);
  Sum sum;
  const std::int64_t a_stride = a.strides()[-1];
  const std::int64_t b_stride = b.strides()[-2];
  for (std::int64_t k = 0, end = a.shape()[-1]; k < end; ++k) {
    sum.add(element(a, row + (k * a_stride)), element(b, column + (k * b_stride)));
  }
  if (out.dtype() == DType::i32) return {std::clamp(sum.value.real(), -0x1p31, 0x1p31 - 1)};
  // Tensor cores accumulate short runs of FP8 in reduced precision, exactly up to this addend.
  constexpr double most_exact_fp8_addend = 16;
  if (device != Device::cpu() && (a.dtype() == DType::f8_e4m3 || a.dtype() == DType::f8_e5m2) &&
      (!sum.has_small_integers || sum.largest_addend > most_exact_fp8_addend)) {
    sum.accumulation_error = 0x1p-11;
  }
  for (const std::optional<ConstView>* scale : {&options.a_scale, &options.b_scale}) {
    const double factor = *scale ? read(**scale, index).real() : 1;
    sum.value *= factor;
    sum.size *= std::abs(factor);
    sum.has_small_integers = sum.has_small_integers && is_small_integer(factor);
  }
  if (a.dtype() != DType::i8) return apply_epilogue(sum, a.dtype(), out, options, index, index);
  // The sum is exact, and what follows is done in f32.
  sum.size = size_of(sum.value);
  sum.terms = std::min(sum.terms, 1.0);
  return apply_epilogue(sum, DType::f32, out, options, index, index);
}

Expected conv(const ConstView& x, const ConstView& w, const ConstView& out,
              const ConvOptions& options, const Dims& index) {
  const std::int64_t channels = w.shape()[1];
  const std::int64_t group = index[1] / (w.shape()[0] / options.groups);
  std::int64_t taps = 1;
  for (int dim = 2; dim < w.rank(); ++dim) taps *= w.shape()[dim];

  Sum sum;
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    std::int64_t in_x = (index[0] * x.strides()[0]) + (group * channels * x.strides()[1]);
    std::int64_t in_w = index[1] * w.strides()[0];
    bool is_padding = false;
    std::int64_t rest = tap;
    for (int dim = 2; dim < w.rank(); rest /= w.shape()[dim++]) {
      const std::int64_t step = rest % w.shape()[dim];
      const std::int64_t stride = per_axis(options.stride, dim - 2);
      const std::int64_t dilation = per_axis(options.dilation, dim - 2);
      const Sides padding =
          padding_of(options.padding, dim - 2, x.shape()[dim], w.shape()[dim], stride, dilation);
      const std::int64_t at = (index[dim] * stride) + (step * dilation) - padding.before;
      is_padding = is_padding || at < 0 || at >= x.shape()[dim];
      in_x += at * x.strides()[dim];
      in_w += (options.mode == ConvMode::convolution ? w.shape()[dim] - 1 - step : step) *
              w.strides()[dim];
    }
    for (std::int64_t channel = 0; channel < channels && !is_padding; ++channel) {
      sum.add(element(x, in_x + (channel * x.strides()[1])),
              element(w, in_w + (channel * w.strides()[1])));
    }
  }
  return apply_epilogue(sum, x.dtype(), out, options, index, {index[1]});
}

}  // namespace gemmet::reference
