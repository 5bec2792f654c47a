// Contiguous rows in plain C++ and f64 arithmetic: those of f64, and those shorter than a vector.

#include <cmath>
#include <functional>
#include <limits>

#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/norm/contiguous_rows.hpp"
#include "backends/cpu/norm/f64_exponential.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Folds `term(0)` to `term(length - 1)`, in a fixed order, through partial results that the
/// compiler keeps in SIMD lanes. They start again now and then, so that a long sum does not drift.
template <class Combine, class Term>
GEMMET_INLINE double fold(std::int64_t length, double identity, Combine combine, Term term) {
  constexpr int lanes = 16;
  double total = identity;
  std::int64_t at = 0;
  while (at + lanes <= length) {
    std::array<double, lanes> partial;
    partial.fill(identity);
    for (const std::int64_t end = std::min(at + 4096, length); at + lanes <= end; at += lanes) {
#pragma omp simd
      for (int i = 0; i < lanes; ++i) partial[i] = combine(partial[i], term(at + i));
    }
#pragma GCC unroll 4
    for (int half = lanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) partial[i] = combine(partial[i], partial[i + half]);
    }
    total = combine(total, partial[0]);
  }
  for (; at < length; ++at) total = combine(total, term(at));
  return total;
}

template <class Term>
GEMMET_INLINE double sum_over(std::int64_t length, Term term) {
  return fold(length, 0, std::plus{}, term);
}

template <bool IsLog>
GEMMET_INLINE void softmax_batch_in_f64(const RowBatch* rows, double scale) {
  const SoftmaxScale<double> factors{scale};
  const std::int64_t length = rows->length;
  for (std::int64_t row = 0; row < rows->count; ++row) {
    const double* const x = reinterpret_cast<const double*>(rows->x) + (row * rows->x_pitch);
    double* const out = reinterpret_cast<double*>(rows->out) + (row * rows->out_pitch);
    const double maximum = fold(
        length, -std::numeric_limits<double>::infinity(),
        [](double one, double other) { return larger(one, other); },
        [=](std::int64_t i) { return factors.before * x[i]; });
    const double sum = sum_over(length, [=](std::int64_t i) GEMMET_INLINE_LAMBDA {
      const double exponent = factors.exponent(x[i], maximum);
      const double power = f64_exponential(exponent);
      out[i] = IsLog ? exponent : power;
      return power;
    });
    const double normaliser = IsLog ? std::log(sum) : 1 / sum;
    for (std::int64_t i = 0; i < length; ++i) {
      out[i] = IsLog ? out[i] - normaliser : out[i] * normaliser;
    }
  }
}

/// The corrected two-pass variance. `Term` is the type of the scale and the bias.
template <class T, class Term, bool IsCentred>
GEMMET_INLINE void norm_batch_in_f64(NormTask* task) {
  using Real = std::conditional_t<sizeof(T) == 8, double, float>;
  const auto widened = [](auto value) -> double { return static_cast<Real>(value); };
  const RowBatch rows = task->rows;
  const std::int64_t length = rows.length;
  // Knowing that these rows are short, the compiler drops the loops for long ones.
  if (sizeof(T) < 8 && length >= avx2_lanes) __builtin_unreachable();
  const double inverse_length = 1 / static_cast<double>(length);
  const auto* const scale = reinterpret_cast<const Term*>(task->scale);
  const auto* const bias = reinterpret_cast<const Term*>(task->bias);
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const T* const x = reinterpret_cast<const T*>(rows.x) + (row * rows.x_pitch);
    T* const out = reinterpret_cast<T*>(rows.out) + (row * rows.out_pitch);
    double centre = 0;
    double offset = 0;
    const auto deviation = [&](std::int64_t i) { return widened(x[i]) - centre; };
    if constexpr (IsCentred) {
      centre = sum_over(length, deviation) * inverse_length;
      offset = sum_over(length, deviation) * inverse_length;
    }
    const double squares =
        sum_over(length, [&](std::int64_t i) { return deviation(i) * deviation(i); }) *
        inverse_length;
    const double size = squares + task->epsilon;
    if (!(size > 0x1p-900 && size < 0x1p1000 && 2 * offset * offset <= squares)) return;
    const double factor = 1 / std::sqrt(squares - (offset * offset) + task->epsilon);
    task->means[row] = centre + offset;
    task->inverse_deviations[row] = factor;
    for (std::int64_t i = 0; i < length; ++i) {
      double value = (deviation(i) - offset) * factor;
      const double gain = scale != nullptr ? widened(scale[i]) : 1;
      value = IsCentred && bias != nullptr ? std::fma(value, gain, widened(bias[i])) : value * gain;
      out[i] = static_cast<T>(static_cast<Real>(value));
    }
    ++task->done;
  }
}

template <class T, class Term = T>
NormRowKernel f64_kernel_of(bool is_rms) {
  return is_rms ? dispatch_avx2<norm_batch_in_f64<T, Term, false>>()
                : dispatch_avx2<norm_batch_in_f64<T, Term, true>>();
}

}  // namespace

SoftmaxRowKernel row_kernel_in_f64(const SoftmaxProblem& problem) {
  return problem.is_log ? dispatch_avx512<softmax_batch_in_f64<true>>()
                        : dispatch_avx512<softmax_batch_in_f64<false>>();
}

NormRowKernel row_kernel_in_f64(const RowNormProblem& problem, DType terms) {
  const auto narrow = [&]<class T>(T) {
    return terms == DType::f32 ? f64_kernel_of<T, float>(problem.is_rms)
                               : f64_kernel_of<T>(problem.is_rms);
  };
  switch (problem.x.dtype) {
    case DType::f16: return narrow(Float16{});
    case DType::bf16: return narrow(BFloat16{});
    case DType::f32: return f64_kernel_of<float>(problem.is_rms);
    default: return f64_kernel_of<double>(problem.is_rms);
  }
}

}  // namespace gemmet::detail::cpu
