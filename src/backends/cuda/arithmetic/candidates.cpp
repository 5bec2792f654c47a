#include "backends/cuda/arithmetic/candidates.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/arithmetic/arithmetic.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "core/strides.hpp"
#include "families/arithmetic.hpp"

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

Offer vectorised(const ArithmeticProblem& problem, const Planner& planner) {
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
  // The last block's indices run past the end.
  constexpr std::int64_t overrun = 1 << 16;
  const bool is_huge = exceeds_int32(problem) || params.count > int32_limit - overrun;
  return offer_kernel<ArithmeticProblem>("vectorised",
                                         kernels::arithmetic_launcher(problem.out.dtype, is_huge),
                                         params, bind_arithmetic, planner);
}

}  // namespace

void add_arithmetic_candidates(CandidateTable& table) {
  table.add<ArithmeticProblem>({{"vectorised", always, vectorised}});
}

}  // namespace gemmet::detail::cuda
