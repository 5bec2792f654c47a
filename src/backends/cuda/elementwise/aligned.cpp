#include "backends/cuda/elementwise/aligned.hpp"

#include <bit>

#include "backends/cuda/elementwise/candidates.hpp"
#include "backends/cuda/elementwise/copy_plan.hpp"
#include "backends/cuda/elementwise/realign.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// These kernels have no grid-stride loop, so the work must fit one grid.
constexpr std::int64_t most_elements = std::int64_t{1} << 36U;

bool is_contiguous_and_aligned(const Operand& operand) {
  return operand.rank() == 1 && operand.stride(0) == 1 && rows_are_aligned(operand, 0) &&
         operand.size(0) <= most_elements;
}

/// A fill has no `x`.
template <class P>
Offer copy_or_fill(const Operand& x, const Operand& out,
                   Binder<P, kernels::ContiguousCopyParams> binder, const Planner& planner) {
  const std::int64_t count = per_vector(out.dtype);
  if (!is_contiguous_and_aligned(out) || out.size(0) % count != 0 || (x && x != out)) {
    return refusal("it is more than a move of whole, contiguous vectors");
  }
  return offer_kernel<P>("flat", kernels::contiguous_copy_launcher(),
                         kernels::ContiguousCopyParams{.vectors = out.size(0) / count}, binder,
                         planner);
}

void bind_fill(kernels::ContiguousCopyParams& params, const FillArguments& arguments) {
  params.out = arguments.data.out;
  params.pattern = std::bit_cast<uint4>(arguments.pattern);
}

void bind_realign(kernels::RealignParams& params, const CopyArguments& arguments) {
  bind_x_and_out(params, arguments);
  params.is_independent = arguments.is_independent;
  params.precedes_independent = arguments.precedes_independent;
}

}  // namespace

Offer contiguous_copy(const CopyProblem& problem, const Planner& planner) {
  return copy_or_fill<CopyProblem>(problem.x, problem.out, bind_x_and_out, planner);
}

Offer contiguous_fill(const FillProblem& problem, const Planner& planner) {
  return copy_or_fill<FillProblem>({}, problem.out, bind_fill, planner);
}

Offer contiguous_activation(const ActivateProblem& problem, const Planner& planner) {
  if (!is_contiguous_and_aligned(problem.x) || !is_contiguous_and_aligned(problem.out) ||
      problem.epilogue.has_scalars()) {
    return refusal("it is more than an activation of aligned, contiguous elements");
  }
  const Activation& activation = problem.epilogue.activation;
  const kernels::ContiguousActivationParams params{.size = problem.out.size(0),
                                                   .activation = activation.kind(),
                                                   .parameter = activation.parameter()};
  return offer_kernel<ActivateProblem>("flat",
                                       kernels::contiguous_activation_launcher(problem.x.dtype),
                                       params, bind_x_and_out, planner);
}

Offer realign(const CopyProblem& problem, const Planner& planner) {
  const Operand& x = problem.x;
  const Operand& out = problem.out;
  const std::int64_t size = bytes_of(out.dtype);
  if (out.rank() != 2 || x.dtype != out.dtype || x.conjugate != out.conjugate ||
      x.shape == out.shape || x.stride(1) != 1 || x.stride(0) < 0 || out.stride(1) != 1 ||
      !rows_are_aligned(out, 1) || out.size(1) % per_vector(out.dtype) != 0 ||
      count_of(out.shape) * size > int32_limit) {
    return refusal("it does not pad one matrix's lines to whole vectors");
  }
  const kernels::RealignParams params{
      .row_bytes = static_cast<int>(x.size(1) * size),
      .rows = static_cast<int>(x.size(0)),
      .pitch = x.stride(0) * size,
      .out_row_vectors = kernels::Divisor{out.size(1) / per_vector(out.dtype)},
      .out_rows = static_cast<int>(out.size(0)),
      .out_pitch = out.stride(0) * size};
  return offer_kernel<CopyProblem>("realign", kernels::realign_launcher(), params, bind_realign,
                                   planner);
}

Offer transpose_8x8(const CopyProblem& problem, const Planner& planner) {
  using kernels::fragment_side;
  const Operand& x = problem.x;
  const Operand& out = problem.out;
  const std::optional<int> transposed = transposed_dimension(x);
  const int inner = out.rank() - 1;
  if (!transposed || !is_16_bit_float(out.dtype) || x.dtype != out.dtype || x.shape != out.shape ||
      out.stride(inner) != 1 || out.size(inner) % fragment_side != 0 ||
      out.size(*transposed) % fragment_side != 0 || !rows_are_aligned(x, *transposed) ||
      !rows_are_aligned(out, inner) || count_of(out.shape) > most_elements) {
    return refusal("it is no transposition of aligned 16-bit squares");
  }
  kernels::Transpose8x8Params params{copy_dimensions(problem, *transposed)};
  params.inner.size = kernels::Divisor{out.size(inner) / fragment_side};
  params.transposed.size = kernels::Divisor{out.size(*transposed) / fragment_side};
  return offer_kernel<CopyProblem>("squares", kernels::transpose_8x8_launcher(), params,
                                   bind_x_and_out, planner);
}

}  // namespace gemmet::detail::cuda
