#include "families/grouped_backward.hpp"

#include <gemmet/backward/grouped_matmul.hpp>

#include "ops/checks.hpp"
#include "ops/grouped_checks.hpp"

namespace gemmet {
namespace detail {
namespace {

struct BackwardSettings {
  Activation activation;
  bool accumulate;

  auto fields() const {
    const auto& [first, second] = *this;
    return std::tie(first, second);
  }
};

constexpr Names<GroupedMatmulProblem> forward_names = [] {
  Names<GroupedMatmulProblem> names = declared_names<GroupedMatmulProblem>;
  names.out = "dout";
  return names;
}();

void reduce_backward(Request<GroupedBackwardProblem>& request, const BackwardSettings& settings) {
  GroupedBackwardProblem& problem = request.problem;
  Request<GroupedMatmulProblem> forward{{}, forward_names, request.device};
  forward.problem.named() = {problem.x,    problem.w,           problem.ends,      problem.dout,
                             problem.bias, problem.gate,        problem.gate_bias, problem.take,
                             problem.put,  problem.row_weights, problem.residual};
  check_dense_groups(forward, settings.activation);
  check_gradient(problem.dx, "dx", problem.x, "x");
  check_parameter_gradient(problem.dw, "dw", problem.w, "w");
  check_parameter_gradient(problem.dbias, "dbias", problem.bias, "bias");
  check_parameter_gradient(problem.dgate, "dgate", problem.gate, "gate");
  check_parameter_gradient(problem.dgate_bias, "dgate_bias", problem.gate_bias, "gate_bias");
  check_gradient(problem.drow_weights, "drow_weights", problem.row_weights, "row_weights");
  check_gradient(problem.dresidual, "dresidual", problem.residual, "residual");

  problem.bias = forward.problem.bias;
  problem.gate_bias = forward.problem.gate_bias;
  // Only its shape mattered.
  problem.residual = {};
  for (Operand* const addend : {&problem.dbias, &problem.dgate_bias, &problem.dresidual}) {
    raise_rank(*addend, 2);
  }
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    Operand& operand = problem.operand(i);
    if (!operand || count_of(operand.shape) > 0) continue;
    // An empty operand's pointer is null, which no offset may move.
    operand.strides = filled(operand.rank(), 0);
    if (problem.family().roles[i].is(Use::written)) operand = {};
  }
  problem.activation = settings.activation;
  problem.accumulate = settings.accumulate;
}

}  // namespace
}  // namespace detail

void grouped_matmul_backward(Context& ctx, const ConstView& x, const ConstView& w,
                             const ConstView& ends, const ConstView& dout,
                             const GroupedMatmulGradients& gradients,
                             const GroupedMatmulOptions& options) {
  using namespace detail;
  if (options.packed_gate != nullptr) refuse("packed_gate", "packed weights have no gradient");
  invocation(reduce_backward,
             {&x, &w, &ends, &dout, address_or_null(options.bias), address_or_null(options.gate),
              address_or_null(options.gate_bias), address_or_null(options.take),
              address_or_null(options.put), address_or_null(options.row_weights),
              address_or_null(options.residual), address_or_null(gradients.dx),
              address_or_null(gradients.dw), address_or_null(gradients.dbias),
              address_or_null(gradients.dgate), address_or_null(gradients.dgate_bias),
              address_or_null(gradients.drow_weights), address_or_null(gradients.dresidual)},
             {options.activation, gradients.accumulate})
      .run(ctx);
}

}  // namespace gemmet
