#include <gemmet/elementwise.hpp>

#include "ops/call.hpp"

namespace gemmet {

void activate(Context& ctx, const ConstView& x, Activation activation, const View& out,
              const ActivateOptions& options) {
  using namespace detail;
  constexpr Names names{.a = "x", .out = "out"};
  check_like_x(Kind::activate, x, out);
  check_range(activation, x.dtype());
  ContextState& state = ContextState::of(ctx);
  Call call = call_of(state, Kind::activate, {.a = &x, .out = &out}, names, {.in_place = Slot::a});
  call.arguments.alpha = factor_of(options.alpha, "alpha", out, names.out);
  call.arguments.beta = factor_of(options.beta, "beta", out, names.out);
  call.problem.formula = {alpha_use(options.alpha), beta_use(options.beta), activation};
  normalise_and_submit(state, call);
}

}  // namespace gemmet
