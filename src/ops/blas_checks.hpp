#pragma once

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "ops/call.hpp"

namespace gemmet::detail {

/// A vector or a matrix of a floating-point dtype.
inline void check_operand(const ConstView& view, std::string_view name, int rank) {
  if (view.rank() != rank) {
    refuse(name, "must be a {}, not of shape {}", rank == 1 ? "vector" : "matrix",
           to_string(view.shape()));
  }
  if (!is_floating(view.dtype())) {
    throw Unsupported(fmt::format("{}: BLAS takes no {}", name, to_string(view.dtype())));
  }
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
