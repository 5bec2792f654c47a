#pragma once

// Fills in a prologue::Norm for a family with the operands of a fused matmul.

#include <cmath>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/gemm/norm_prologue.hpp"
#include "families/fused_matmul.hpp"

namespace gemmet::detail::cuda {

/// The part that is known at planning. a is a matrix of 16-bit rows.
template <class P>
kernels::prologue::Norm kernel_norm(const P& problem) {
  kernels::prologue::Norm norm;
  norm.x_pitch = 2 * problem.a.stride(0);
  norm.scale_bytes = static_cast<int>(distinct_bytes(problem.norm_scale));
  norm.bias_bytes = static_cast<int>(distinct_bytes(problem.norm_bias));
  norm.settings.inverse_length = static_cast<float>(1.0 / static_cast<double>(problem.a.size(1)));
  norm.row_threads_log = kernels::block_threads_log - clamped_log2(problem.a.size(0), 0, 3);
  norm.is_present = problem.norm != NormKind::none;
  norm.is_centred = problem.norm == NormKind::layer;
  return norm;
}

template <class Pointers>
void bind(kernels::prologue::Norm& norm, const Pointers& data, double epsilon) {
  norm.x = data.a;
  norm.scale = data.norm_scale;
  norm.bias = data.norm_bias;
  norm.settings.epsilon = static_cast<float>(epsilon);
  norm.settings.root_of_epsilon = static_cast<float>(std::sqrt(epsilon));
}

}  // namespace gemmet::detail::cuda
