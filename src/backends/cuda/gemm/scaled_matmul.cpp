// FP8 and i8 GEMMs for any card: an unscaled GEMM that it does have, then a kernel that applies the
// scales and the epilogue.

#include "backends/cuda/gemm/bind.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "backends/cuda/gemm/scaled_sums.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail::cuda {
namespace {

/// The longest k at which i32 holds any sum of i8 products.
constexpr std::int64_t max_integer_k = int32_limit / (std::int64_t{128} * 128);

/// The longest at which f32 holds it exactly.
constexpr std::int64_t max_widened_k = (1 << 24) / (128 * 128);

using Params = kernels::ScaledSumsParams;

Params::Offsets strides_of(const MatmulProblem& problem, int dim) {
  const auto strides = problem.strides_along(dim);
  return {strides.a,    strides.b,        strides.a_scale, strides.b_scale,
          strides.bias, strides.residual, strides.out};
}

void bind_scaled_sums(Params& params, const MatmulArguments& arguments) {
  bind_gemm(params, arguments);
  params.a_scale = reinterpret_cast<const float*>(arguments.data.a_scale);
  params.b_scale = reinterpret_cast<const float*>(arguments.data.b_scale);
}

/// The strides of `problem`'s a and b are in out's dimensions, and 0 in one that they lack.
Offer scale_sums(MatmulProblem problem, std::int64_t k, std::int64_t a_k_stride,
                 std::int64_t b_k_stride, bool is_integer, const Planner& planner) {
  permute(problem, order_of(problem.out.shape, problem.out.strides));
  const Params params{.epilogue = kernel_epilogue(problem),
                      .a_dtype = problem.a.dtype,
                      .b_dtype = problem.b.dtype,
                      .out_dtype = problem.out.dtype,
                      .is_integer = is_integer,
                      .outputs = nest_of(problem, strides_of, 0, problem.out.rank()),
                      .k = k,
                      .a_k_stride = a_k_stride,
                      .b_k_stride = b_k_stride};
  return offer_kernel<MatmulProblem>("loops", kernels::scaled_sums_launcher(), params,
                                     bind_scaled_sums, planner);
}

Dims padded(Dims shape, std::int64_t multiple) {
  for (const int dim : {shape.size() - 2, shape.size() - 1}) {
    shape[dim] = round_up(shape[dim], multiple);
  }
  return shape;
}

/// An input as `dtype`, dense in `order`, and padded to a multiple of `multiple`.
Ref stage(RecipeBase& recipe, const Ref& given, const Dims& order, DType dtype,
          std::int64_t multiple) {
  const int rank = given.rank();
  Dims distinct = given.shape;
  for (int dim = 0; dim < rank - 2; ++dim) {
    if (given.strides[dim] == 0) distinct[dim] = 1;
  }
  const Dims shape = padded(distinct, multiple);
  if (dtype == given.dtype && shape == distinct && given.alignment == vector_bytes &&
      is_dense(distinct, given.strides, order)) {
    return given;
  }
  const Ref copy = recipe.scratch(dtype, shape, order, given.place.operand);
  recipe.copy(given.with(distinct, given.strides), copy);
  return copy.repeated_to(padded(given.shape, multiple));
}

/// Unscaled K-major GEMMs, of f16 if `widens`, and then the epilogue kernel. An i8 problem is split
/// along k, so that each partial sum is exact.
Offer in_two_passes(const MatmulProblem& problem, const Planner& planner, bool widens) {
  Recipe recipe{problem, planner};
  Refs<MatmulProblem> all = recipe.operands();
  const int rank = problem.out.rank();
  const std::int64_t multiple = widens ? 1 : vector_bytes;
  const Ref a =
      stage(recipe, all.a, row_major_order(rank), widens ? DType::f16 : all.a.dtype, multiple);
  const Ref b =
      stage(recipe, all.b, column_major_order(rank), widens ? DType::f16 : all.b.dtype, multiple);
  const bool is_integer = problem.a.dtype == DType::i8;
  const std::int64_t k = a.size(-1);
  const std::int64_t exact_k = widens ? max_widened_k : max_integer_k / 256 * 256;
  const std::int64_t k_per_split = is_integer ? exact_k : k;
  const std::int64_t splits = divide_up(k, k_per_split);

  const Dims shape = padded(all.out.shape, multiple);
  const Dims strides = dense_strides(
      shape, all.out.stride(-2) == 1 ? column_major_order(rank) : row_major_order(rank));
  const Ref sums = recipe.scratch(is_integer && !widens ? DType::i32 : DType::f32,
                                  {splits, count_of(shape)}, row_major_order(2));
  MatmulProblem product = problem;
  product.epilogue = {};
  for (std::int64_t split = 0; split < splits; ++split) {
    const std::int64_t count = std::min(k_per_split, k - (split * k_per_split));
    const Refs<MatmulProblem> bare{.a = a.slice(-1, split * k_per_split, count),
                                   .b = b.slice(-2, split * k_per_split, count),
                                   .out = sums.slice(0, split, 1).with(shape, strides)};
    if (with_operands(product, bare) == problem) return refusal("it is such a product already");
    recipe.part(product, bare);
  }

  all.a = sums.with(all.out.shape, strides);
  all.b = {};
  MatmulProblem pass = problem;
  pass.a = static_cast<const Operand&>(all.a);
  pass.b = {};
  recipe.step<MatmulProblem>(scale_sums(pass, splits, count_of(shape), 0, is_integer, planner).plan,
                             all, scalars_for(problem.epilogue));
  return or_tiled(recipe.finish(widens ? "widen" : "unfuse"), problem, planner);
}

}  // namespace

bool integer_sums_may_overflow(const MatmulProblem& problem) {
  return problem.a.dtype == DType::i8 && problem.a.size(-1) > max_integer_k;
}

Offer naive_scaled(const MatmulProblem& problem, const Planner& planner) {
  MatmulProblem outputs = problem;
  const int rank = problem.out.rank();
  outputs.a.strides[rank - 1] = outputs.b.strides[rank - 2] = 0;
  return scale_sums(outputs, problem.a.size(-1), problem.a.stride(-1), problem.b.stride(-2),
                    problem.a.dtype == DType::i8, planner);
}

Offer unfuse_scaled(const MatmulProblem& problem, const Planner& planner) {
  if (!cublaslt_multiplies(problem, planner)) return refusal("cuBLASLt has no such product here");
  return in_two_passes(problem, planner, false);
}

Offer widen_scaled(const MatmulProblem& problem, const Planner& planner) {
  return in_two_passes(problem, planner, true);
}

}  // namespace gemmet::detail::cuda
