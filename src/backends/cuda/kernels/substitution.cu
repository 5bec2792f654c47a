#include <cfloat>

#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "backends/cuda/kernels/substitution.hpp"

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

/// Whether a size or its reciprocal is near the end of the range that starts at `least`.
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

__device__ double warp_total(double value) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}
__device__ Complex<double> warp_total(Complex<double> value) {
  return {warp_total(value.real), warp_total(value.imaginary)};
}

__device__ double difference(double x, double y) { return x - y; }
__device__ Complex<double> difference(Complex<double> x, Complex<double> y) {
  return {x.real - y.real, x.imaginary - y.imaginary};
}

template <class T>
__device__ T coefficient(const Substitution& work, std::int64_t row, std::int64_t column) {
  const T* const a = static_cast<const T*>(work.formula.data.a);
  return conjugated_if(work.formula.conjugate.a,
                       a[(row * work.row_strides.a) + (column * work.column_strides.a)]);
}

template <class T>
__device__ T& unknown(const Substitution& work, std::int64_t row, std::int64_t side) {
  T* const out = static_cast<T*>(work.formula.data.out);
  return out[(row * work.row_strides.out) + (side * work.column_strides.out)];
}

/// Every block reads the diagonal, and nearly always ends there.
template <class T>
__global__ void __launch_bounds__(block_threads)
    save_sides(const __grid_constant__ Substitution work) {
  wait_for_earlier_kernels();
  bool is_found = false;
  // With an alpha of 0, a is not read.
  if (!equals(value_of<T>(work.formula.alpha), 0)) {
    for (std::int64_t at = threadIdx.x; at < work.order; at += block_threads) {
      is_found |= is_extreme(coefficient<T>(work, at, at));
    }
  }
  const int verdict = __syncthreads_or(is_found);
  if (first_of_grid() == 0) *work.is_extreme = verdict;
  if (verdict == 0) return;
  for (std::int64_t at = first_of_grid(); at < work.order * work.sides; at += grid_threads()) {
    static_cast<T*>(work.saved)[at] = unknown<T>(work, at % work.order, at / work.order);
  }
}

/// A warp takes a side, and shares each row's sum among its lanes.
template <class T>
__global__ void __launch_bounds__(block_threads)
    substitute(const __grid_constant__ Substitution work) {
  wait_for_earlier_kernels();
  if (work.is_extreme != nullptr && *work.is_extreme == 0) return;
  const auto* const saved = static_cast<const T*>(work.saved);
  const auto alpha = converted<Double<T>>(value_of<T>(work.formula.alpha));
  const bool conjugate = work.formula.conjugate.out;
  const auto wide = [&](T value) { return converted<Double<T>>(conjugated_if(conjugate, value)); };
  const auto row_of = [&](std::int64_t done) {
    return work.is_upper ? work.order - 1 - done : done;
  };
  const int lane = threadIdx.x % lanes;
  for (std::int64_t side = first_of_grid() / lanes; side < work.sides;
       side += grid_threads() / lanes) {
    for (std::int64_t solved = 0; solved < work.order; ++solved) {
      const std::int64_t i = row_of(solved);
      T& x = unknown<T>(work, i, side);
      if (equals(alpha, 0)) {
        if (lane == 0) x = T{};
        continue;
      }
      Double<T> sum{};
      for (std::int64_t earlier = lane; earlier < solved; earlier += lanes) {
        const std::int64_t j = row_of(earlier);
        sum += converted<Double<T>>(coefficient<T>(work, i, j)) * wide(unknown<T>(work, j, side));
      }
      sum = warp_total(sum);
      if (lane == 0) {
        sum = difference(alpha * wide(saved != nullptr ? saved[(side * work.order) + i] : x), sum);
        if (!work.is_unit) sum = quotient(sum, converted<Double<T>>(coefficient<T>(work, i, i)));
        x = conjugated_if(conjugate, converted<T>(sum));
      }
      __syncwarp();
    }
  }
}

template <class T>
cudaError_t launch_save_sides(const Substitution& work, const Target& target, cudaStream_t stream) {
  constexpr unsigned most_blocks = 8;
  const unsigned blocks = std::min(grid_for_threads(work.order * work.sides, 64), most_blocks);
  return launch(save_sides<T>, blocks, 0, target, stream, work);
}

template <class T>
cudaError_t launch_substitute(const Substitution& work, const Target& target, cudaStream_t stream) {
  constexpr std::int64_t most_blocks = 512;
  const std::int64_t blocks = std::min((work.sides + block_warps - 1) / block_warps, most_blocks);
  return launch(substitute<T>, grid_for(blocks), 0, target, stream, work);
}

}  // namespace

Launcher<Substitution> save_sides_launcher(DType dtype) {
  return with_blas_type(dtype, [](auto element) -> Launcher<Substitution> {
    return launch_save_sides<decltype(element)>;
  });
}

Launcher<Substitution> substitute_launcher(DType dtype) {
  return with_blas_type(dtype, [](auto element) -> Launcher<Substitution> {
    return launch_substitute<decltype(element)>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
