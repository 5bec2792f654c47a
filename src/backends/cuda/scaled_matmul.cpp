// Products of FP8 and i8 for any card: a bare product that it does have, and a pass for the rest.

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "backends/cuda/kernels/scaled_sums.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail::cuda {
namespace {

/// The longest sum of i8 that 32 bits hold.
constexpr std::int64_t most_integer_terms = int32_limit / (std::int64_t{128} * 128);

/// The longest that f32 holds exactly.
constexpr std::int64_t most_widened_terms = (1 << 24) / (128 * 128);

/// a and b do not move along out's dimensions that they lack.
Offer scale_sums(Problem problem, std::int64_t depth, std::int64_t a_stride, std::int64_t b_stride,
                 bool is_integer, const Planner& planner) {
  permute(problem, order_of(problem.out.shape, problem.out.strides));
  const kernels::ScaledSums work{kernel_formula(problem),
                                 for_each_slot([&](Slot slot) { return problem[slot].dtype; }),
                                 nest_of(problem, 0, problem.out.rank()),
                                 depth,
                                 a_stride,
                                 b_stride,
                                 is_integer};
  return offer_kernel("loops", kernels::scaled_sums_launcher(), work, planner);
}

Dims padded(Dims shape, std::int64_t multiple) {
  for (const int dim : {shape.size() - 2, shape.size() - 1}) {
    shape[dim] = round_up(shape[dim], multiple);
  }
  return shape;
}

/// An input as `dtype`, with its lines along the sum and its sizes rounded up.
Ref stage(Recipe& recipe, Slot slot, DType dtype, std::int64_t multiple) {
  const Ref given = recipe.operands()[slot];
  const int rank = given.rank();
  const Dims order = slot == Slot::a ? row_major_order(rank) : column_major_order(rank);
  Dims distinct = given.shape;
  for (int dim = 0; dim < rank - 2; ++dim) {
    if (given.strides[dim] == 0) distinct[dim] = 1;
  }
  const Dims shape = padded(distinct, multiple);
  if (dtype == given.dtype && shape == distinct && given.alignment == vector_bytes &&
      is_dense(distinct, given.strides, order)) {
    return given;
  }
  const Ref copy = recipe.scratch(dtype, shape, order, slot);
  recipe.copy(given.with(distinct, given.strides), copy);
  return copy.repeated_to(padded(given.shape, multiple));
}

/// Bare products, of f16 if `widens`, and then a pass that adds them up and completes the formula.
Offer in_two_passes(const Problem& problem, const Planner& planner, bool widens) {
  Recipe recipe{problem, planner};
  Refs all = recipe.operands();
  const std::int64_t multiple = widens ? 1 : vector_bytes;
  const Ref a = stage(recipe, Slot::a, widens ? DType::f16 : all.a.dtype, multiple);
  const Ref b = stage(recipe, Slot::b, widens ? DType::f16 : all.b.dtype, multiple);
  const bool is_integer = problem.a.dtype == DType::i8;
  const std::int64_t depth = a.size(-1);
  const std::int64_t exact_terms = widens ? most_widened_terms : most_integer_terms / 256 * 256;
  const std::int64_t length = is_integer ? exact_terms : depth;
  const std::int64_t pieces = divide_up(depth, length);

  const int rank = problem.out.rank();
  const Dims shape = padded(all.out.shape, multiple);
  const Dims strides = dense_strides(
      shape, all.out.stride(-2) == 1 ? column_major_order(rank) : row_major_order(rank));
  const Ref sums = recipe.scratch(is_integer && !widens ? DType::i32 : DType::f32,
                                  {pieces, count_of(shape)}, row_major_order(2));
  Problem product = problem;
  product.kind = widens ? Kind::matmul : Kind::scaled_matmul;
  product.formula = {};
  for (std::int64_t piece = 0; piece < pieces; ++piece) {
    const std::int64_t count = std::min(length, depth - (piece * length));
    const Refs bare{.a = a.slice(-1, piece * length, count),
                    .b = b.slice(-2, piece * length, count),
                    .out = sums.slice(0, piece, 1).with(shape, strides)};
    if (with_operands(product, bare) == problem) return refusal("it is such a product already");
    recipe.part(product, bare);
  }

  all.a = sums.with(all.out.shape, strides);
  all.b = {};
  Problem pass = problem;
  pass.a = static_cast<const Operand&>(all.a);
  pass.b = {};
  recipe.step(scale_sums(pass, pieces, count_of(shape), 0, is_integer, planner).plan, all,
              problem.formula);
  return or_tiled(recipe.finish(widens ? "widen" : "unfuse"), problem, planner);
}

}  // namespace

bool integer_sums_may_overflow(const Problem& problem) {
  return problem.a.dtype == DType::i8 && problem.a.size(-1) > most_integer_terms;
}

Offer scaled_loops(const Problem& problem, const Planner& planner) {
  Problem outputs = problem;
  const int rank = problem.out.rank();
  outputs.a.strides[rank - 1] = outputs.b.strides[rank - 2] = 0;
  return scale_sums(outputs, problem.a.size(-1), problem.a.stride(-1), problem.b.stride(-2),
                    problem.a.dtype == DType::i8, planner);
}

Offer unfuse_scaled(const Problem& problem, const Planner& planner) {
  if (!cublaslt_multiplies(problem, planner)) return refusal("cuBLASLt has no such product here");
  return in_two_passes(problem, planner, false);
}

Offer widen_scaled(const Problem& problem, const Planner& planner) {
  return in_two_passes(problem, planner, true);
}

}  // namespace gemmet::detail::cuda
