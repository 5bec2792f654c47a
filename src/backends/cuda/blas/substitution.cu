#include <cfloat>

#include "backends/cuda/blas/substitution.hpp"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int lanes = 32;
constexpr int block_warps = block_threads / lanes;

template <class T>
using Double = std::conditional_t<is_real<T>, double, Complex<double>>;

template <class To, class From>
__device__ To converted(From value) {
  if constexpr (is_real<To>) {
    return static_cast<To>(value);
  } else {
    using Real = decltype(To::real);
    return {static_cast<Real>(value.real), static_cast<Real>(value.imaginary)};
  }
}

/// Whether a magnitude or its reciprocal is below 4 * `least`. Zero and infinity do not count.
template <class Real>
__device__ bool is_outside(Real size, Real least) {
  return (size > 0 && size < 4 * least) || (size > 1 / (4 * least) && isfinite(size));
}
template <class Real>
constexpr Real least_normal = sizeof(Real) == sizeof(float) ? FLT_MIN : DBL_MIN;

template <class Real>
__device__ bool is_extreme(Real value) {
  return is_outside(fabs(value), least_normal<Real>);
}
/// A complex reciprocal may divide by the square.
template <class Real>
__device__ bool is_extreme(Complex<Real> value) {
  return is_outside(fmax(fabs(value.real), fabs(value.imaginary)), sqrt(least_normal<Real>));
}

__device__ double quotient(double x, double y) { return x / y; }
/// Both are scaled by a power of two first, so that the divisor's square is in range.
__device__ Complex<double> quotient(Complex<double> x, Complex<double> y) {
  int exponent = 0;
  frexp(fmax(fabs(y.real), fabs(y.imaginary)), &exponent);
  const auto scaled = [&](Complex<double> value) {
    return Complex<double>{ldexp(value.real, -exponent - 1), ldexp(value.imaginary, -exponent - 1)};
  };
  const Complex<double> divisor = scaled(y);
  const Complex<double> product = scaled(x) * conjugated_if(true, divisor);
  const double norm = (divisor * conjugated_if(true, divisor)).real;
  return {product.real / norm, product.imaginary / norm};
}

__device__ double warp_sum(double value) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}
__device__ Complex<double> warp_sum(Complex<double> value) {
  return {warp_sum(value.real), warp_sum(value.imaginary)};
}

__device__ double difference(double x, double y) { return x - y; }
__device__ Complex<double> difference(Complex<double> x, Complex<double> y) {
  return {x.real - y.real, x.imaginary - y.imaginary};
}

template <class T>
__device__ T coefficient(const SubstitutionParams& params, std::int64_t row, std::int64_t column) {
  const T* const a = static_cast<const T*>(params.a);
  return conjugated_if(params.conjugate_a,
                       a[(row * params.a_strides.row) + (column * params.a_strides.column)]);
}

template <class T>
__device__ T& unknown(const SubstitutionParams& params, std::int64_t row, std::int64_t rhs) {
  T* const out = static_cast<T*>(params.out);
  return out[(row * params.out_strides.row) + (rhs * params.out_strides.column)];
}

/// Every block reads the diagonal, and nearly always exits after that.
template <class T>
__global__ void __launch_bounds__(block_threads)
    save_rhs(const __grid_constant__ SubstitutionParams params) {
  pdl_wait_and_trigger();
  bool is_found = false;
  // With an alpha of 0, a is not read.
  if (!equals(value_of<T>(params.alpha), 0)) {
    for (std::int64_t at = threadIdx.x; at < params.order; at += block_threads) {
      is_found |= is_extreme(coefficient<T>(params, at, at));
    }
  }
  const int is_any_found = __syncthreads_or(is_found);
  if (global_thread_index() == 0) *params.is_extreme = is_any_found;
  if (is_any_found == 0) return;
  for (std::int64_t at = global_thread_index(); at < params.order * params.rhs_count;
       at += grid_threads()) {
    static_cast<T*>(params.saved)[at] = unknown<T>(params, at % params.order, at / params.order);
  }
}

/// One warp a right-hand side. Its lanes share each row's dot product, in double precision.
template <class T>
__global__ void __launch_bounds__(block_threads)
    substitute(const __grid_constant__ SubstitutionParams params) {
  pdl_wait_and_trigger();
  if (params.is_extreme != nullptr && *params.is_extreme == 0) return;
  const auto* const saved = static_cast<const T*>(params.saved);
  const auto alpha = converted<Double<T>>(value_of<T>(params.alpha));
  const bool conjugate = params.conjugate_out;
  const auto wide = [&](T value) { return converted<Double<T>>(conjugated_if(conjugate, value)); };
  const auto row_of = [&](std::int64_t done) {
    return params.is_upper ? params.order - 1 - done : done;
  };
  const int lane = threadIdx.x % lanes;
  for (std::int64_t rhs = global_thread_index() / lanes; rhs < params.rhs_count;
       rhs += grid_threads() / lanes) {
    for (std::int64_t solved = 0; solved < params.order; ++solved) {
      const std::int64_t i = row_of(solved);
      T& x = unknown<T>(params, i, rhs);
      if (equals(alpha, 0)) {
        if (lane == 0) x = T{};
        continue;
      }
      Double<T> sum{};
      for (std::int64_t earlier = lane; earlier < solved; earlier += lanes) {
        const std::int64_t j = row_of(earlier);
        sum +=
            converted<Double<T>>(coefficient<T>(params, i, j)) * wide(unknown<T>(params, j, rhs));
      }
      sum = warp_sum(sum);
      if (lane == 0) {
        sum = difference(alpha * wide(saved != nullptr ? saved[(rhs * params.order) + i] : x), sum);
        if (!params.is_unit) {
          sum = quotient(sum, converted<Double<T>>(coefficient<T>(params, i, i)));
        }
        x = conjugated_if(conjugate, converted<T>(sum));
      }
      __syncwarp();
    }
  }
}

template <class T>
cudaError_t launch_save_rhs(const SubstitutionParams& params, const Target& target,
                            cudaStream_t stream) {
  constexpr unsigned most_blocks = 8;
  const unsigned blocks =
      std::min(grid_for_threads(params.order * params.rhs_count, 64), most_blocks);
  return launch(save_rhs<T>, blocks, 0, target, stream, params);
}

template <class T>
cudaError_t launch_substitute(const SubstitutionParams& params, const Target& target,
                              cudaStream_t stream) {
  constexpr std::int64_t most_blocks = 512;
  const std::int64_t blocks =
      std::min((params.rhs_count + block_warps - 1) / block_warps, most_blocks);
  return launch(substitute<T>, grid_for(blocks), 0, target, stream, params);
}

}  // namespace

Launcher<SubstitutionParams> save_rhs_launcher(DType dtype) {
  return with_blas_type(dtype, [](auto element) -> Launcher<SubstitutionParams> {
    return launch_save_rhs<decltype(element)>;
  });
}

Launcher<SubstitutionParams> substitute_launcher(DType dtype) {
  return with_blas_type(dtype, [](auto element) -> Launcher<SubstitutionParams> {
    return launch_substitute<decltype(element)>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
