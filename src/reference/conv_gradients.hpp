#pragma once

#include <gemmet/conv_transpose.hpp>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

Expected conv_transpose(const ConstView& x, const ConstView& w, const ConstView& out,
                        const ConvTransposeOptions& options, const Dims& index);

/// The same options for the other direction, with no output padding.
ConvTransposeOptions as_transposed(const ConvOptions& options);

/// The gradients of one call of conv, or if `transposed` of conv_transpose. Each function takes the
/// gradient's view, which holds what it did before the call.
class ConvBackward {
 public:
  ConvBackward(const ConstView& x, const ConstView& w, const ConstView& dout,
               const ConvTransposeOptions& options, bool transposed, bool accumulate);

  Expected dx(const ConstView& gradient, const Dims& index) const;
  Expected dw(const ConstView& gradient, const Dims& index) const;
  Expected dbias(const ConstView& gradient, const Dims& index) const;
  Expected dresidual(const ConstView& gradient, const Dims& index) const;

 private:
  class Total;

  /// The gradient of the preactivation, with its error.
  Expected dz(const Dims& index) const;
  Expected sum_of_dz(const ConstView& gradient, const Dims& index, const Dims& first,
                     const Dims& sizes, bool accumulate) const;

  ConstView x_;
  ConstView w_;
  ConstView dout_;
  ConvTransposeOptions options_;
  bool transposed_;
  bool accumulate_;
  /// In row-major order. It is empty where there is no activation.
  std::vector<Expected> dz_;
};

}  // namespace gemmet::reference
