#include "backends/cuda/kernels/aligned.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "backends/cuda/kernels/realign.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// These kernels do not stride over their work, so it must fit a grid.
constexpr std::int64_t most_elements = std::int64_t{1} << 36U;

bool is_flat(const Operand& operand) {
  return operand.rank() == 1 && operand.stride(0) == 1 && lines_are_aligned(operand, 0) &&
         operand.size(0) <= most_elements;
}

}  // namespace

Offer flat_move(const Problem& problem, const Planner& planner) {
  const Operand& out = problem.out;
  const std::int64_t count = per_vector(out.dtype);
  if (!is_flat(out) || out.size(0) % count != 0 || (problem.a && problem.a != out)) {
    return refusal("it is more than a move of whole, contiguous vectors");
  }
  return offer_kernel("flat", kernels::flat_move_launcher(),
                      kernels::FlatMove{kernel_formula(problem), out.size(0) / count}, planner);
}

Offer flat_activation(const Problem& problem, const Planner& planner) {
  if (!is_flat(problem.a) || !is_flat(problem.out) || problem.formula.has_scalars()) {
    return refusal("it is more than an activation of aligned, contiguous elements");
  }
  return offer_kernel("flat", kernels::flat_activation_launcher(problem.a.dtype),
                      kernels::FlatActivation{kernel_formula(problem), problem.out.size(0)},
                      planner);
}

Offer realign(const Problem& problem, const Planner& planner) {
  const Operand& a = problem.a;
  const Operand& out = problem.out;
  const std::int64_t size = bytes_of(out.dtype);
  if (out.rank() != 2 || a.dtype != out.dtype || a.conjugate != out.conjugate ||
      a.shape == out.shape || a.stride(1) != 1 || a.stride(0) < 0 || out.stride(1) != 1 ||
      !lines_are_aligned(out, 1) || out.size(1) % per_vector(out.dtype) != 0 ||
      count_of(out.shape) * size > int32_limit) {
    return refusal("it does not pad one matrix's lines to whole vectors");
  }
  return offer_kernel(
      "realign", kernels::realignment_launcher(),
      kernels::Realignment{kernel_formula(problem), static_cast<int>(a.size(1) * size),
                           static_cast<int>(a.size(0)), a.stride(0) * size,
                           kernels::Divisor{out.size(1) / per_vector(out.dtype)},
                           static_cast<int>(out.size(0)), out.stride(0) * size},
      planner);
}

Offer transpose_squares(const Problem& problem, const Planner& planner) {
  using kernels::square_side;
  const std::optional<int> across = transposed_dimension(problem);
  const Operand& out = problem.out;
  const int inner = out.rank() - 1;
  if (!across || !is_16_bit_float(out.dtype) || problem.a.dtype != out.dtype ||
      problem.a.shape != out.shape || out.stride(inner) != 1 ||
      out.size(inner) % square_side != 0 || out.size(*across) % square_side != 0 ||
      !lines_are_aligned(problem.a, *across) || !lines_are_aligned(out, inner) ||
      count_of(out.shape) > most_elements) {
    return refusal("it is no transposition of aligned 16-bit squares");
  }
  const auto in_squares = [&](int dim) {
    return kernels::Nest::Dim{kernels::Divisor{out.size(dim) / square_side},
                              kernel_strides(strides_along(problem, dim))};
  };
  return offer_kernel(
      "squares", kernels::square_transposition_launcher(),
      kernels::SquareTransposition{kernel_formula(problem), in_squares(inner), in_squares(*across),
                                   nest_of(problem, 0, inner, *across)},
      planner);
}

bool squares_pay(const Problem& problem, const DeviceTraits& device) {
  // A thread moves 128 bytes, so a small copy would leave most of the device idle.
  const std::optional<int> across = transposed_dimension(problem);
  return across && std::min(problem.out.size(*across), problem.out.size(-1)) >= 16 &&
         outlasts_a_launch(problem.out, device);
}

}  // namespace gemmet::detail::cuda
