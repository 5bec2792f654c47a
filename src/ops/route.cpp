#include <gemmet/grouped_matmul.hpp>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/routing.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

void check_one_a_choice(const Operand& output, std::string_view name, const Operand& choices) {
  if (output.shape != Dims{count_of(choices.shape)}) {
    refuse(name, "needs shape ({}), one entry for each of choices {}, not {}",
           count_of(choices.shape), to_string(choices.shape), to_string(output.shape));
  }
}

void check_route_weights(const RouteProblem& problem) {
  const auto& [choices, weights, ends, tokens, row_weights] = problem.named();
  if (!weights && !row_weights) return;
  if (!weights) refuse("weights", "must be given with row_weights");
  if (!row_weights) refuse("row_weights", "must be given with weights");
  check_real(weights, "route", "weights");
  if (row_weights.dtype != weights.dtype) {
    refuse("row_weights", "is {}, but weights are {}", to_string(row_weights.dtype),
           to_string(weights.dtype));
  }
  if (weights.shape != choices.shape) {
    refuse("weights", "has shape {}, but choices has {}", to_string(weights.shape),
           to_string(choices.shape));
  }
  check_one_a_choice(row_weights, "row_weights", choices);
}

void reduce_route(Request<RouteProblem>& request, const NoOptions& /*options*/) {
  const auto& [choices, weights, ends, tokens, row_weights] = request.problem.named();
  if (choices.rank() != 2) {
    refuse("choices", "needs shape (tokens, top), not {}", to_string(choices.shape));
  }
  if (ends.rank() != 1) refuse("ends", "needs shape (groups), not {}", to_string(ends.shape));
  check_one_a_choice(tokens, "tokens", choices);
  check_route_weights(request.problem);
  const std::int64_t rows = tokens.size(0);
  if (rows == 0) return;
  if (ends.size(0) == 0) refuse("ends", "has no group for choices {}", to_string(choices.shape));
  if (ends.dtype == DType::i32 && rows > int32_limit) {
    refuse("ends", "is i32, which cannot count {} rows", rows);
  }
  if (tokens.dtype == DType::i32 && choices.size(0) - 1 > int32_limit) {
    refuse("tokens", "is i32, which cannot index {} tokens", choices.size(0));
  }
}

}  // namespace
}  // namespace detail

void route(Context& ctx, const ConstView& choices, const View& ends, const View& tokens,
           const RouteOptions& options) {
  using namespace detail;
  invocation(reduce_route, {&choices, address_or_null(options.weights), &ends, &tokens,
                            address_or_null(options.row_weights)})
      .run(ctx);
}

}  // namespace gemmet
