#include <gemmet/softmax.hpp>

#include "core/errors.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"

namespace gemmet {
namespace detail {
namespace {

constexpr Names names{.a = "x", .out = "out", .c = "lengths"};

/// Gives lengths x's shape.
void spread_lengths(Operand& lengths, const Dims& x, int axis) {
  const bool keeps_axis = lengths.rank() == x.size();
  Dims rows = keeps_axis ? x : without(x, axis);
  if (keeps_axis) rows[axis] = 1;
  const std::optional<Dims> strides = broadcast_strides(lengths.shape, lengths.strides, rows);
  if (!strides) {
    refuse(names.c, "shape {} does not broadcast to the rows, {}", to_string(lengths.shape),
           to_string(rows));
  }
  lengths.shape = x;
  lengths.strides = joined(joined(part_of(*strides, 0, axis), {0}),
                           part_of(*strides, keeps_axis ? axis + 1 : axis, strides->size()));
}

void add_causal_mask(Problem& problem, Causal causal, int axis) {
  if (causal > Causal::bottom_right) refuse("causal", "{} is no Causal", static_cast<int>(causal));
  if (causal == Causal::none) return;
  if (axis == 0) refuse("causal", "needs a dimension of queries before the axis");
  problem.rows.causal = causal;
  problem.rows.queries = problem.out.size(axis - 1);
  problem.d = {.present = true,
               .dtype = DType::i64,
               .shape = problem.out.shape,
               .strides = filled(problem.out.rank(), 0)};
  problem.d.strides[axis - 1] = 1;
}

void run(Context& ctx, Kind kind, const ConstView& x, const View& out,
         const SoftmaxOptions& options) {
  check_like_x(kind, x, out);
  const int axis = checked_axis(options.axis, x.shape());
  if (options.lengths) check_index_dtype(*options.lengths, names.c);

  ContextState& state = ContextState::of(ctx);
  Call call = call_of(state, kind, {.a = &x, .out = &out, .c = address_or_null(options.lengths)},
                      names, {.in_place = Slot::a});
  call.arguments.alpha = factor_of(options.scale, "scale", out, names.out);
  Problem& problem = call.problem;
  if (problem.c) spread_lengths(problem.c, x.shape(), axis);
  add_causal_mask(problem, options.causal, axis);
  problem.rows.rank = 1;
  permute(problem, joined(without(row_major_order(x.rank()), axis), {axis}));
  normalise_and_submit(state, call);
}

}  // namespace
}  // namespace detail

void softmax(Context& ctx, const ConstView& x, const View& out, const SoftmaxOptions& options) {
  detail::run(ctx, detail::Kind::softmax, x, out, options);
}

void log_softmax(Context& ctx, const ConstView& x, const View& out, const SoftmaxOptions& options) {
  detail::run(ctx, detail::Kind::log_softmax, x, out, options);
}

}  // namespace gemmet
