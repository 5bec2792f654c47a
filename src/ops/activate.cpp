#include <gemmet/elementwise.hpp>

#include "families/elementwise.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/scalars.hpp"

namespace gemmet {
namespace detail {
namespace {

void reduce_activate(Request<ActivateProblem>& request, const Epilogue& epilogue) {
  ActivateProblem& problem = request.problem;
  check_like_x(problem.x, problem.out, problem.name());
  check_range(epilogue.activation, problem.x.dtype);
  problem.epilogue = epilogue;
}

}  // namespace
}  // namespace detail

void activate(Context& ctx, const ConstView& x, Activation activation, const View& out,
              const ActivateOptions& options) {
  using namespace detail;
  invocation(reduce_activate, {&x, &out},
             {alpha_use(options.alpha), beta_use(options.beta), activation},
             [&] { return scalars_of(options.alpha, options.beta, out, "out"); })
      .run(ctx);
}

}  // namespace gemmet
