#pragma once

// The operations as plain f64 loops over host views, one output at a time. They are for checking,
// and share no code with any back end: not even the decoding of a 16-bit number.

#include <complex>
#include <gemmet/conv.hpp>
#include <gemmet/matmul.hpp>

namespace gemmet::reference {

using Value = std::complex<double>;

Value read(const ConstView& view, const Dims& index);

/// The right value of one output, and how far rounding may take a result from it.
struct Expected {
  Value value;
  double tolerance = 0;
  /// Where the formula is indeterminate, and `value` is its limit.
  bool may_be_nan = false;

  /// An infinity is accepted for a finite value only where that overflows `dtype`.
  bool accepts(Value result, DType dtype) const;
};

/// `out` holds what it did before the call. All views and scalars are on the host.
Expected matmul(const ConstView& a, const ConstView& b, const ConstView& out,
                const MatmulOptions& options, const Dims& index);
Expected conv(const ConstView& x, const ConstView& w, const ConstView& out,
              const ConvOptions& options, const Dims& index);

}  // namespace gemmet::reference
