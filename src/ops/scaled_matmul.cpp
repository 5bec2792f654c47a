#include "ops/scaled_matmul.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

void check_bare(const Problem& problem, const Names& names) {
  for (const Slot slot : {Slot::bias, Slot::residual, Slot::c, Slot::d}) {
    if (problem[slot]) refuse_beside_integers(names[slot]);
  }
  if (problem.formula.beta != ScalarUse::none) refuse_beside_integers("beta");
  if (problem.formula.has_activation()) refuse_beside_integers("activation");
}

/// A scale is the same along the sum, so its size in `constant_dim` is 1.
void spread_scale(Problem& problem, Slot slot, int constant_dim, const Names& names) {
  const Operand& scale = problem[slot];
  if (!scale) return;
  if (!is_scaled(problem)) {
    refuse(names[slot], "is for FP8 and i8 inputs, and a is {}", to_string(problem.a.dtype));
  }
  if (scale.dtype != DType::f32) refuse(names[slot], "must be f32, not {}", to_string(scale.dtype));
  Dims widest = problem.out.shape;
  widest[widest.size() + constant_dim] = 1;
  if (!broadcast_strides(scale.shape, scale.strides, widest)) {
    refuse(names[slot], "shape {} does not broadcast to {}", to_string(scale.shape),
           to_string(widest));
  }
  broadcast_to_out(problem, slot, names);
}

}  // namespace

bool is_scaled(const Problem& product) {
  return is_fp8(product.a.dtype) || product.a.dtype == DType::i8;
}

void check_scaled_dtypes(const Problem& problem, const Names& names) {
  const DType input = problem.a.dtype;
  const DType output = problem.out.dtype;
  const bool is_integer = input == DType::i8;
  if (is_integer ? problem.b.dtype != input : !is_fp8(problem.b.dtype)) {
    refuse(names.b, "is {}, but {} is {}", to_string(problem.b.dtype), names.a, to_string(input));
  }
  if (is_integer && output == DType::i32) {
    check_bare(problem, names);
  } else if (accumulator_of(output) != DType::f32) {
    refuse(names.out, "is {}, but {} inputs give {}f16, bf16 or f32", to_string(output),
           to_string(input), is_integer ? "i32, " : "");
  }
  check_terms(problem, names);
}

void spread_scales(Problem& problem, const Names& names) {
  spread_scale(problem, Slot::c, -1, names);
  spread_scale(problem, Slot::d, -2, names);
}

}  // namespace gemmet::detail
