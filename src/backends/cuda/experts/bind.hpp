#pragma once

// Fills in the parameters of the experts' kernels: partly at planning, and the rest at each run.

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/experts/product.hpp"
#include "families/grouped_matmul.hpp"

namespace gemmet::detail::cuda {

/// Whether its rows along `dim` are contiguous, and start on 16-byte boundaries.
inline bool has_vectors_along(const Operand& operand, int dim) {
  return (operand.stride(dim) == 1 || operand.size(dim) <= 1) && rows_are_aligned(operand, dim);
}

inline kernels::experts::Groups kernel_groups(const Operand& ends, std::int64_t rows) {
  return {kernel_indices(ends), ends.size(0), rows};
}

/// Of a matrix, or of a vector as one column.
inline kernels::experts::Rows kernel_rows(const Operand& operand) {
  if (!operand) return {};
  constexpr int quad = kernels::experts::quad;
  const std::int64_t column_stride = operand.rank() == 2 ? operand.stride(1) : 0;
  const std::int64_t bytes = std::min(quad * bytes_of(operand.dtype), vector_bytes);
  return {nullptr, operand.stride(0), column_stride, operand.dtype,
          column_stride == 1 && operand.alignment >= bytes &&
              operand.stride(0) * bytes_of(operand.dtype) % bytes == 0};
}

/// The dimension of the weights that the kernels read along: k's or n's.
inline int inner_weights_dim(const GroupedMatmulProblem& problem) {
  const Operand& w = problem.w;
  if (has_vectors_along(w, 1) != has_vectors_along(w, 2)) return has_vectors_along(w, 1) ? 1 : 2;
  return w.stride(2) == 0 || (w.stride(1) != 0 && std::abs(w.stride(1)) < std::abs(w.stride(2)))
             ? 1
             : 2;
}

/// The weights of one side of a tile.
template <class T>
const T& side_weights(const GroupedMatmulOperands<T>& operands, int side, bool is_gated) {
  return is_gated && side == 0 ? operands.gate : operands.w;
}

inline kernels::experts::Product kernel_product(const GroupedMatmulProblem& problem, int height) {
  kernels::experts::Product product;
  product.groups = kernel_groups(problem.ends, problem.rows());
  product.take = kernel_indices(problem.take);
  product.x = kernel_rows(problem.x);
  product.out = kernel_rows(problem.out);
  product.is_gated = problem.gate.present;
  for (int side = 0; side < 2; ++side) {
    const Operand& weights = side_weights(problem.named(), side, product.is_gated);
    product.sides[side] = {nullptr, weights.stride(0), weights.stride(1), weights.stride(2), {}};
  }
  product.sides[0].bias = kernel_rows(product.is_gated ? problem.gate_bias : problem.bias);
  if (product.is_gated) product.sides[1].bias = kernel_rows(problem.bias);
  product.tokens = problem.x.size(0);
  product.n = problem.out.size(1);
  product.k = problem.x.size(1);
  product.activation_parameter = problem.activation.parameter();
  product.activation = problem.activation.kind();
  product.is_k_major = inner_weights_dim(problem) == 1;
  product.height = height;
  product.column_tiles = divide_up<std::int64_t>(product.n, product.tile_outputs());
  return product;
}

inline void bind(kernels::experts::Product& product, const GroupedMatmulArguments& arguments) {
  const auto& data = arguments.data;
  product.groups.ends.data = data.ends;
  product.take.data = data.take;
  product.x.data = data.x;
  product.out.data = data.out;
  for (int side = 0; side < 2; ++side) {
    product.sides[side].weights = side_weights(data, side, product.is_gated);
  }
  product.sides[0].bias.data = product.is_gated ? data.gate_bias : data.bias;
  product.sides[1].bias.data = product.is_gated ? data.bias : nullptr;
}

}  // namespace gemmet::detail::cuda
