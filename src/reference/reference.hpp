#pragma once

// The operations as plain f64 loops over host views, one output at a time. They are for checking,
// and share no code with any back end: not even the decoding of a 16-bit number.

#include <complex>
#include <gemmet/blas.hpp>
#include <gemmet/conv.hpp>
#include <gemmet/matmul.hpp>

namespace gemmet::reference {

using Value = std::complex<double>;

Value read(const ConstView& view, const Dims& index);

/// The correct value of one output, and a bound on a result's rounding error. Sums of small
/// integers are exact, so for those the value is rounded to out's dtype and the tolerance is 0.
struct Expected {
  Value value;
  double tolerance = 0;

  /// An infinity is accepted for a finite value only where that overflows `dtype`.
  bool accepts(Value result, DType dtype) const;
};

/// `out` holds what it did before the call. All views and scalars are on the host.
Expected matmul(const ConstView& a, const ConstView& b, const ConstView& out,
                const MatmulOptions& options, const Dims& index);
/// The same as `device` may compute it: tensor cores keep 14 bits of FP8 partial sums.
Expected matmul_on(Device device, const ConstView& a, const ConstView& b, const ConstView& out,
                   const MatmulOptions& options, const Dims& index);
Expected conv(const ConstView& x, const ConstView& w, const ConstView& out,
              const ConvOptions& options, const Dims& index);

/// `result` is the dtype that it is stored in.
Expected asum(const ConstView& x, DType result);
Expected nrm2(const ConstView& x, DType result);
Expected dot(const ConstView& x, const ConstView& y, DType result);
Expected iamax(const ConstView& x);
/// alpha * x + y, or without y, alpha * x.
Expected axpy(const Scalar& alpha, const ConstView& x, const ConstView* y, std::int64_t index);
/// Outside the triangle, c as it was.
Expected syrk(const ConstView& a, const ConstView& c, const blas::SyrkOptions& options,
              const Dims& index);
/// The tolerance holds for a diagonally dominant a.
Expected trsm(const ConstView& a, const ConstView& b, const blas::TrsmOptions& options,
              const Dims& index);

}  // namespace gemmet::reference
