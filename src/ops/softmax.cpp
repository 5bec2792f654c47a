#include "families/softmax.hpp"

#include <gemmet/backward/softmax.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/softmax_backward.hpp"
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
void add_causal_mask(SoftmaxForm& form, const Dims& shape, Causal causal, int axis) {
  if (causal > Causal::bottom_right) refuse("causal", "{} is no Causal", static_cast<int>(causal));
  if (causal == Causal::none) return;
  if (axis == 0) refuse("causal", "needs a dimension of queries before the axis");
  form.causal = causal;
  form.queries = shape[axis - 1];
  form.query_strides = filled(shape.size(), 0);
  form.query_strides[axis - 1] = form.queries > 1 ? 1 : 0;
}

/// Adds the masks, and moves the axis to the end.
template <class P>
void make_rows(P& problem, const SoftmaxSettings& settings) {
  const Dims shape = problem.out.shape;
  const int axis = checked_axis(settings.axis, shape);
  if (problem.lengths) broadcast_lengths(problem.lengths, shape, axis);
  add_causal_mask(problem, shape, settings.causal, axis);
  permute(problem, joined(without(row_major_order(shape.size()), axis), {axis}));
}

void reduce_softmax(Request<SoftmaxProblem>& request, const SoftmaxSettings& settings) {
  SoftmaxProblem& problem = request.problem;
  problem.is_log = settings.is_log;
  check_like_x(problem.x, problem.out, problem.name());
  make_rows(problem, settings);
}

void reduce_softmax_backward(Request<SoftmaxBackwardProblem>& request,
                             const SoftmaxSettings& settings) {
  SoftmaxBackwardProblem& problem = request.problem;
  const Operand& out = problem.out;
  problem.is_log = settings.is_log;
  check_real(out, problem.name(), "out");
  check_dout(problem.dout, out.shape, out.dtype);
  check_gradient(problem.dx, "dx", out, "out");
  make_rows(problem, settings);
}

void run_softmax(Context& ctx, bool is_log, const ConstView& x, const View& out,
                 const SoftmaxOptions& options) {
  invocation(reduce_softmax, {&x, &out, address_or_null(options.lengths)},
             {is_log, options.axis, options.causal},
             [&] { return SoftmaxValues{factor_of(options.scale, "scale", out, "out")}; })
      .run(ctx);
}

void run_softmax_backward(Context& ctx, bool is_log, const ConstView& out, const ConstView& dout,
                          const View& dx, const SoftmaxOptions& options) {
  invocation(reduce_softmax_backward, {&out, &dout, address_or_null(options.lengths), &dx},
             {is_log, options.axis, options.causal},
             [&] { return SoftmaxValues{factor_of(options.scale, "scale", dx, "dx")}; })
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

void softmax_backward(Context& ctx, const ConstView& out, const ConstView& dout, const View& dx,
                      const SoftmaxOptions& options) {
  detail::run_softmax_backward(ctx, false, out, dout, dx, options);
}

void log_softmax_backward(Context& ctx, const ConstView& out, const ConstView& dout, const View& dx,
                          const SoftmaxOptions& options) {
  detail::run_softmax_backward(ctx, true, out, dout, dx, options);
}

}  // namespace gemmet
