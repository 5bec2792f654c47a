#include "families/softmax.hpp"

#include <gemmet/softmax.hpp>

#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/scalars.hpp"

namespace gemmet {
namespace detail {
namespace {

struct SoftmaxSettings {
  bool is_log;
  int axis;
  Causal causal;

  auto fields() const {
    const auto& [first, second, third] = *this;
    return std::tie(first, second, third);
  }
};

/// Gives lengths x's shape.
void broadcast_lengths(Operand& lengths, const Dims& x, int axis) {
  const bool keeps_axis = lengths.rank() == x.size();
  Dims rows = keeps_axis ? x : without(x, axis);
  if (keeps_axis) rows[axis] = 1;
  const std::optional<Dims> strides = broadcast_strides(lengths.shape, lengths.strides, rows);
  if (!strides) {
    refuse("lengths", "shape {} does not broadcast to the rows, {}", to_string(lengths.shape),
           to_string(rows));
  }
  lengths.shape = x;
  lengths.strides = joined(joined(part_of(*strides, 0, axis), {0}),
                           part_of(*strides, keeps_axis ? axis + 1 : axis, strides->size()));
}

/// The queries' dimension keeps its place when the axis moves to the end.
void add_causal_mask(SoftmaxProblem& problem, Causal causal, int axis) {
  if (causal > Causal::bottom_right) refuse("causal", "{} is no Causal", static_cast<int>(causal));
  if (causal == Causal::none) return;
  if (axis == 0) refuse("causal", "needs a dimension of queries before the axis");
  problem.causal = causal;
  problem.queries = problem.out.size(axis - 1);
  problem.query_strides = filled(problem.out.rank(), 0);
  problem.query_strides[axis - 1] = problem.queries > 1 ? 1 : 0;
}

void reduce_softmax(Request<SoftmaxProblem>& request, const SoftmaxSettings& settings) {
  SoftmaxProblem& problem = request.problem;
  problem.is_log = settings.is_log;
  check_like_x(problem.x, problem.out, problem.name());
  const int axis = checked_axis(settings.axis, problem.x.shape);
  if (problem.lengths) broadcast_lengths(problem.lengths, problem.x.shape, axis);
  add_causal_mask(problem, settings.causal, axis);
  permute(problem, joined(without(row_major_order(problem.x.rank()), axis), {axis}));
}

void run_softmax(Context& ctx, bool is_log, const ConstView& x, const View& out,
                 const SoftmaxOptions& options) {
  invocation(reduce_softmax, {&x, &out, address_or_null(options.lengths)},
             {is_log, options.axis, options.causal},
             [&] { return SoftmaxValues{factor_of(options.scale, "scale", out, "out")}; })
      .run(ctx);
}

}  // namespace
}  // namespace detail

void softmax(Context& ctx, const ConstView& x, const View& out, const SoftmaxOptions& options) {
  detail::run_softmax(ctx, false, x, out, options);
}

void log_softmax(Context& ctx, const ConstView& x, const View& out, const SoftmaxOptions& options) {
  detail::run_softmax(ctx, true, x, out, options);
}

}  // namespace gemmet
