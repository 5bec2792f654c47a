#include "families/gated_activate.hpp"

#include <gemmet/elementwise.hpp>

#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

void reduce_gated_activate(Request<GatedActivateProblem>& request, const Activation& activation) {
  GatedActivateProblem& problem = request.problem;
  check_like_x(problem.x, problem.out, problem.name());
  if (problem.gate.dtype != problem.x.dtype) {
    refuse("gate", "is {}, but x is {}", to_string(problem.gate.dtype), to_string(problem.x.dtype));
  }
  broadcast_to_out(problem.gate, "gate", problem.out.shape);
  check_range(activation, problem.x.dtype);
  problem.activation = activation;
}

}  // namespace
}  // namespace detail

void gated_activate(Context& ctx, const ConstView& x, const ConstView& gate, Activation activation,
                    const View& out) {
  using namespace detail;
  invocation(reduce_gated_activate, {.x = &x, .gate = &gate, .out = &out}, activation).run(ctx);
}

}  // namespace gemmet
