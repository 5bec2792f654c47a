#include <gemmet/scalar.hpp>

#include "core/dtypes.hpp"
#include "core/errors.hpp"

namespace gemmet {

Scalar::Scalar(const ConstView& element)
    : address_(element.data()),
      device_(element.device()),
      dtype_(element.dtype()),
      conjugate_(element.is_conjugate()) {
  if (element.layout().element_count() != 1) {
    detail::refuse("scalar", "needs one element, not shape {}", to_string(element.shape()));
  }
  if (!detail::is_floating(dtype_)) {
    detail::refuse("scalar", "needs a floating-point dtype, not {}", to_string(dtype_));
  }
}

}  // namespace gemmet
