#pragma once

// Which axes a reduction takes, for it and for its gradient.

#include <gemmet/reduction.hpp>
#include <tuple>
#include <utility>

#include "core/errors.hpp"
#include "core/reduce_op.hpp"
#include "core/strides.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail {

struct ReduceSettings {
  ReduceOp operation;
  bool takes_all_axes;
  Dims axes;
  bool keepdims;

  auto fields() const {
    const auto& [first, second, third, fourth] = *this;
    return std::tie(first, second, third, fourth);
  }
};

inline ReduceSettings settings_of(ReduceOp operation, const ReduceOptions& options) {
  return {operation, !options.axes, options.axes.value_or(Dims{}), options.keepdims};
}

/// 1 for each dimension of x that is reduced, and 0 for the others.
inline Dims reduced_dimensions(const Dims& x, const ReduceSettings& settings) {
  Dims is_reduced = filled(x.size(), settings.takes_all_axes ? 1 : 0);
  for (const std::int64_t axis : settings.axes) {
    if (axis < -x.size() || axis >= x.size()) {
      refuse("axis", "{} is no dimension of x {}", axis, to_string(x));
    }
    if (std::exchange(is_reduced[axis], 1) != 0) {
      refuse("axis", "{} names a dimension twice", to_string(settings.axes));
    }
  }
  return is_reduced;
}

inline Dims shape_after(const Dims& x, const Dims& is_reduced, bool keepdims) {
  Dims shape;
  for (int dim = 0; dim < x.size(); ++dim) {
    if (is_reduced[dim] == 0 || keepdims) shape.push_back(is_reduced[dim] == 0 ? x[dim] : 1);
  }
  return shape;
}

/// Gives an operand of out's shape the rank of x.
inline void keep_dimensions(Operand& operand, const Dims& is_reduced, bool keepdims) {
  for (int dim = 0; dim < is_reduced.size() && !keepdims; ++dim) {
    if (is_reduced[dim] != 0) unsqueeze(operand, dim);
  }
}

}  // namespace gemmet::detail
