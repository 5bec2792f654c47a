#pragma once

// The shapes of a matmul, with or without a norm and a gate.

#include <gemmet/matmul.hpp>
#include <initializer_list>

#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet::detail {

/// Checks out's shape, and gives it to bias and residual.
template <class P>
void check_product_shapes(P& problem, const Names<P>& names) {
  const Dims shape = matmul_shape(problem.a.shape, problem.b.shape);
  if (shape != problem.out.shape) {
    refuse(names.out, "has shape {}, but a {} by b {} gives {}", to_string(problem.out.shape),
           to_string(problem.a.shape), to_string(problem.b.shape), to_string(shape));
  }
  broadcast_to_out(problem.bias, names.bias, shape);
  broadcast_to_out(problem.residual, names.residual, shape);
}

/// Makes a 1-D a one row and a 1-D b one column, and gives out the dimension back. Each list has
/// the operands of one shape, the first of which is present.
inline void promote_vectors(Operand& a, std::initializer_list<Operand*> like_b,
                            std::initializer_list<Operand*> like_out) {
  const auto widen_outputs = [&](int from_end) {
    const int dim = (*like_out.begin())->rank() - from_end;
    for (Operand* operand : like_out) unsqueeze(*operand, dim);
  };
  if ((*like_b.begin())->rank() == 1) {
    for (Operand* operand : like_b) unsqueeze(*operand, 1);
    widen_outputs(0);
  }
  if (a.rank() == 1) {
    unsqueeze(a, 0);
    widen_outputs(1);
  }
}

inline void broadcast_batch(Operand& input, const Dims& out) {
  if (!input) return;
  const Dims shape = joined(part_of(out, 0, out.size() - 2), {input.size(-2), input.size(-1)});
  // matmul_shape has seen that it broadcasts.
  input.strides = broadcast_strides(input.shape, input.strides, shape).value_or(Dims{});
  input.shape = shape;
}

}  // namespace gemmet::detail
