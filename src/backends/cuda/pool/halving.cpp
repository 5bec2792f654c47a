#include "backends/cuda/pool/halving.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/pool/candidates.hpp"
#include "backends/cuda/pool/layouts.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;

constexpr const char* halves_no_rows = "it takes taps, and halves aligned NCHW rows of 16 bits";

/// `rows` of threads take each plane.
std::optional<kernels::HalvingParams> halving_of(const Operand& x, const Operand& out,
                                                 const Operand& taps, const Window& window,
                                                 std::int64_t rows) {
  const auto is_packed = [](const Operand* one) {
    return *one && one->rank() == 4 && one->alignment == vector_bytes &&
           is_dense(one->shape, one->strides, row_major_order(4));
  };
  if (!is_16_bit_float(x.dtype) || !std::ranges::all_of(std::array{&x, &out, &taps}, is_packed)) {
    return std::nullopt;
  }
  const WindowAxis& down = window.at(2);
  const WindowAxis& across = window.at(3);
  const std::int64_t vectors = x.size(3) / per_vector(x.dtype);
  const std::int64_t threads = x.size(0) * x.size(1) * rows * vectors;
  if (x.size(3) % per_vector(x.dtype) != 0 || x.size(3) != 2 * out.size(3) || across.stride != 2 ||
      across.taps < 2 + across.before || across.taps > 3 || across.dilation > 1 ||
      down.dilation > 1 || std::max({threads, x.size(2), down.stride}) >= most_in_an_image) {
    return std::nullopt;
  }
  const auto small = [](std::int64_t number) { return static_cast<int>(number); };
  return kernels::HalvingParams{.threads = small(threads),
                                .vectors = Divisor{vectors},
                                .rows = Divisor{rows},
                                .height = small(x.size(2)),
                                .out_height = small(out.size(2)),
                                .row_taps = small(down.taps),
                                .row_stride = Divisor{down.stride},
                                .top_padding = small(down.before),
                                .column_taps = small(across.taps),
                                .has_left_padding = across.before > 0};
}

}  // namespace

Offer halving_pooling(const PoolProblem& problem, const Planner& planner) {
  const auto params =
      halving_of(problem.x, problem.out, problem.taps, problem.window, problem.out.size(2));
  if (!params || problem.indices) return refusal(halves_no_rows);
  const auto bind = [](kernels::HalvingParams& bound, const PoolArguments& arguments) {
    bound.x = arguments.data.x;
    bound.out = arguments.data.out;
    bound.taps = arguments.data.taps;
  };
  return offer_kernel<PoolProblem>("halving", kernels::halving_launcher(problem.x.dtype), *params,
                                   bind, planner);
}

Offer halving_gradient(const PoolBackwardProblem& problem, const Planner& planner) {
  const auto params = halving_of(problem.dx, problem.dout, problem.taps, problem.window,
                                 divide_up<std::int64_t>(problem.dx.size(2), 2));
  if (!params) return refusal(halves_no_rows);
  const auto bind = [](kernels::HalvingGradientParams& bound,
                       const ArgumentsFor<PoolBackwardProblem>& arguments) {
    bound.x = arguments.data.dx;
    bound.out = arguments.data.dout;
    bound.taps = arguments.data.taps;
  };
  return offer_kernel<PoolBackwardProblem>(
      "halving", kernels::halving_gradient_launcher(problem.dx.dtype),
      kernels::HalvingGradientParams{*params, {}}, bind, planner);
}

}  // namespace gemmet::detail::cuda
