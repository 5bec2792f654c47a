#include "ops/scaled_matmul.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/checks.hpp"
#include "ops/scalars.hpp"

namespace gemmet::detail {
namespace {

void check_bare(const MatmulProblem& problem) {
  if (problem.bias) refuse_beside_integers("bias");
  if (problem.residual) refuse_beside_integers("residual");
  if (problem.a_scale) refuse_beside_integers("a_scale");
  if (problem.b_scale) refuse_beside_integers("b_scale");
  if (problem.epilogue.beta != ScalarUse::none) refuse_beside_integers("beta");
  if (problem.epilogue.has_activation()) refuse_beside_integers("activation");
}

/// A scale is the same along k, so its size in `constant_dim` is 1.
void broadcast_scale(const MatmulProblem& problem, Operand& scale, std::string_view name,
                     int constant_dim) {
  if (!scale) return;
  if (!is_scaled(problem)) {
    refuse(name, "is for FP8 and i8 inputs, and a is {}", to_string(problem.a.dtype));
  }
  if (scale.dtype != DType::f32) refuse(name, "must be f32, not {}", to_string(scale.dtype));
  Dims widest = problem.out.shape;
  widest[widest.size() + constant_dim] = 1;
  if (!broadcast_strides(scale.shape, scale.strides, widest)) {
    refuse(name, "shape {} does not broadcast to {}", to_string(scale.shape), to_string(widest));
  }
  broadcast_to_out(scale, name, problem.out.shape);
}

}  // namespace

void check_scaled_dtypes(const MatmulProblem& problem) {
  const DType input = problem.a.dtype;
  const DType output = problem.out.dtype;
  const bool is_integer = input == DType::i8;
  if (is_integer ? problem.b.dtype != input : !is_fp8(problem.b.dtype)) {
    refuse("b", "is {}, but a is {}", to_string(problem.b.dtype), to_string(input));
  }
  if (is_integer && output == DType::i32) {
    check_bare(problem);
  } else if (accumulator_of(output) != DType::f32) {
    refuse("out", "is {}, but {} inputs give {}f16, bf16 or f32", to_string(output),
           to_string(input), is_integer ? "i32, " : "");
  }
}

void broadcast_scales(MatmulProblem& problem) {
  broadcast_scale(problem, problem.a_scale, "a_scale", -1);
  broadcast_scale(problem, problem.b_scale, "b_scale", -2);
}

}  // namespace gemmet::detail
