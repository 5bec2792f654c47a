#include "backends/cuda/arithmetic/candidates.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/arithmetic/arithmetic.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "core/strides.hpp"
#include "families/arithmetic.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cuda {
namespace {

kernels::ArithmeticOperand kernel_operand(const Operand& operand) {
  kernels::ArithmeticOperand described{
      .is_contiguous =
          operand && is_dense(operand.shape, operand.strides, row_major_order(operand.rank())),
      .conjugate = operand.conjugate};
  std::reverse_copy(operand.strides.begin(), operand.strides.end(), described.strides);
  return described;
}

void bind_arithmetic(kernels::ArithmeticParams& params, const ArithmeticArguments& arguments) {
  params.a.data = arguments.data.a;
  params.b.data = arguments.data.b;
  params.out.data = arguments.data.out;
  params.number = std::bit_cast<uint4>(arguments.number);
}

kernels::ArithmeticParams params_of(const ArithmeticProblem& problem) {
  kernels::ArithmeticParams params{.a = kernel_operand(problem.a),
                                   .b = kernel_operand(problem.b),
                                   .out = kernel_operand(problem.out),
                                   .operation = problem.operation,
                                   .sizes = {},
                                   .rank = problem.out.rank(),
                                   .count = count_of(problem.out.shape)};
  for (int dim = 0; dim < params.rank; ++dim) {
    params.sizes[dim] = kernels::Divisor{problem.out.size(-1 - dim)};
  }
  return params;
}

bool is_huge(const ArithmeticProblem& problem) {
  // The last block's indices run past the end.
  constexpr std::int64_t overrun = 1 << 16;
  return exceeds_int32(problem) || count_of(problem.out.shape) > int32_limit - overrun;
}

Offer vectorised(const ArithmeticProblem& problem, const Planner& planner) {
  return offer_kernel<ArithmeticProblem>(
      "vectorised", kernels::arithmetic_launcher(problem.out.dtype, is_huge(problem)),
      params_of(problem), bind_arithmetic, planner);
}

Offer whole_vectors(const ArithmeticProblem& problem, const Planner& planner) {
  const kernels::ArithmeticParams params = params_of(problem);
  const auto has_vectors = [&](const Operand& operand) {
    return !operand || (operand.stride(-1) == 1 && rows_are_aligned(operand, params.rank - 1));
  };
  if (params.rank > 2 || !params.out.is_contiguous || is_huge(problem) ||
      problem.out.size(-1) % per_vector(problem.out.dtype) != 0 || !has_vectors(problem.a) ||
      !has_vectors(problem.b) || !has_vectors(problem.out)) {
    return refusal("the operands are not rows of whole, aligned vectors");
  }
  return offer_kernel<ArithmeticProblem>("whole_vectors",
                                         kernels::arithmetic_vectors_launcher(problem.out.dtype),
                                         params, bind_arithmetic, planner);
}

/// Beyond a few waves of blocks, the general kernel's two vectors a thread keep more in flight.
bool whole_vectors_pay(const ArithmeticProblem& problem, const DeviceTraits& device) {
  return distinct_bytes(problem.out) <= device.multiprocessors * 4.0 * 2048 * vector_bytes;
}

bool is_transposed(const Operand& input) {
  return transposed_dimension(input) && input.stride(-1) != 0;
}

/// Brings inputs into out's order with a copy, which transposes by tiles.
Offer reorder(const ArithmeticProblem& problem, const Planner& planner) {
  if (!is_transposed(problem.a) && !is_transposed(problem.b)) {
    return refusal("no input is in another order");
  }
  Recipe recipe{problem, planner};
  Refs<ArithmeticProblem> operands = recipe.operands();
  for (Ref* const input : {&operands.a, &operands.b}) {
    if (!is_transposed(*input)) continue;
    Dims distinct = input->shape;
    for (int dim = 0; dim < input->rank(); ++dim) {
      if (input->strides[dim] == 0) distinct[dim] = 1;
    }
    *input =
        recipe
            .stage(input->with(distinct, input->strides), distinct, row_major_order(input->rank()))
            .repeated_to(problem.out.shape);
  }
  recipe.part(problem, operands);
  return recipe.finish("reorder");
}

/// A gather uses one element of each 32-byte sector at a time, but needs no second launch. Rows
/// shorter than a sector keep its loads coalesced.
bool reordering_pays(const ArithmeticProblem& problem, const DeviceTraits& device) {
  const double sectors = static_cast<double>(count_of(problem.out.shape)) * 32;
  return problem.out.size(-1) >= 8 && bytes_of(problem.out.dtype) <= 4 &&
         sectors > 2 * device.bytes_per_second * device.launch_seconds;
}

}  // namespace

void add_arithmetic_candidates(CandidateTable& table) {
  table.add<ArithmeticProblem>(
      {
          {"whole_vectors", whole_vectors_pay, whole_vectors},
          {"reorder", reordering_pays, reorder},
          {"vectorised", always, vectorised},
      },
      Serves::both);
}

}  // namespace gemmet::detail::cuda
