#pragma once

#include "core/dtypes.hpp"
#include "ops/checks.hpp"

namespace gemmet::detail {

inline void check_blas_dtype(const ConstView& view, std::string_view name) {
  if (!is_floating(view.dtype())) {
    throw Unsupported(fmt::format("{}: BLAS takes no {}", name, to_string(view.dtype())));
  }
}

inline void check_matrix(const ConstView& view, std::string_view name) {
  if (view.rank() != 2) refuse(name, "must be a matrix, not of shape {}", to_string(view.shape()));
  check_blas_dtype(view, name);
}

/// An operand of this shape, with the dtype of an earlier one.
inline void check_like(const ConstView& view, std::string_view name, const ConstView& earlier,
                       std::string_view earlier_name, const Dims& shape) {
  if (view.dtype() != earlier.dtype()) {
    refuse(name, "is {}, but {} is {}", to_string(view.dtype()), earlier_name,
           to_string(earlier.dtype()));
  }
  if (view.shape() != shape) {
    refuse(name, "has shape {}, but {} {} calls for {}", to_string(view.shape()), earlier_name,
           to_string(earlier.shape()), to_string(shape));
  }
}

}  // namespace gemmet::detail
