#include "ops/grouped_matmul.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/elementwise.hpp"
#include "families/grouped_matmul.hpp"
#include "ops/checks.hpp"
#include "ops/grouped_checks.hpp"

namespace gemmet {
namespace detail {
namespace {

struct GroupedSettings {
  Activation activation;
  bool tune;

  auto fields() const {
    const auto& [first, second] = *this;
    return std::tie(first, second);
  }
};

struct PackedGroupsKey {
  GroupedSettings settings;
  PackingKey weights;

  auto fields() const {
    const auto& [first, second] = *this;
    return std::tie(first, second);
  }
};

constexpr Names<GroupedMatmulProblem> names_when_packed = [] {
  Names<GroupedMatmulProblem> names = declared_names<GroupedMatmulProblem>;
  names.gate = "packed_gate";
  return names;
}();

void check_rows(const Dims& x) {
  if (x.size() != 2) refuse("x", "needs shape (rows, k), not {}", to_string(x));
}

void check_stack(const Dims& x, const Dims& w) {
  if (w.size() != 3) refuse("w", "needs shape (groups, k, n), not {}", to_string(w));
  if (w[1] != x[1]) {
    refuse("w", "has shape {}, whose k is not that of x {}", to_string(w), to_string(x));
  }
}

void broadcast_to_groups(Operand& bias, std::string_view name, const Dims& shape) {
  if (!bias) return;
  const auto strides = broadcast_strides(bias.shape, bias.strides, shape);
  if (!strides) {
    refuse(name, "shape {} does not broadcast to {}, a row for each group", to_string(bias.shape),
           to_string(shape));
  }
  bias.shape = shape;
  bias.strides = *strides;
}

void check_indices_and_out(const GroupedMatmulProblem& problem, std::string_view out_name,
                           std::int64_t groups, std::int64_t n) {
  if (problem.ends.shape != Dims{groups}) {
    refuse("ends", "needs shape ({}), one entry for each group of w, not {}", groups,
           to_string(problem.ends.shape));
  }
  if (problem.take && problem.take.rank() != 1) {
    refuse("take", "needs shape (rows), not {}", to_string(problem.take.shape));
  }
  const std::int64_t rows = problem.rows();
  for (const auto& [operand, name] :
       {std::pair{&problem.put, "put"}, {&problem.row_weights, "row_weights"}}) {
    if (*operand && operand->shape != Dims{rows}) {
      refuse(name, "needs shape ({}), one entry for each of {}, not {}", rows,
             problem.take ? "take's" : "x's rows", to_string(operand->shape));
    }
  }
  const Dims& out = problem.out.shape;
  if (out.size() != 2 || out[1] != n || (!problem.put && out[0] != rows)) {
    refuse(out_name, "has shape {}, but the product has {}", to_string(out),
           to_string(Dims{rows, n}));
  }
}

/// With no group or no row nothing is multiplied, and out is the residual or 0.
void drop_empty_product(Request<GroupedMatmulProblem>& request) {
  const GroupedMatmulProblem& problem = request.problem;
  if (problem.groups() > 0 && problem.rows() > 0) return;
  FillProblem fill;
  fill.out = problem.out;
  CopyProblem copy;
  copy.named() = {problem.residual, problem.out};
  const bool copies = problem.residual.present;
  request.reduced.problem = copies ? copy.clone() : fill.clone();
  request.reduced.rebind = [copies](AnyArguments& arguments) {
    const auto data = GroupedMatmulArguments{arguments}.data;
    arguments = copies ? AnyArguments{{}, {data.residual, data.out}, {}}
                       : AnyArguments{{}, {data.out}, AnyValues{FillValues{}}};
  };
}

/// All but the weights, which are `groups` matrices of `n` outputs.
void reduce_around_weights(Request<GroupedMatmulProblem>& request, const GroupedSettings& settings,
                           std::int64_t groups, std::int64_t n) {
  GroupedMatmulProblem& problem = request.problem;
  problem.activation = settings.activation;
  request.reduced.may_tune = settings.tune && count_of(problem.x.shape) > 0;
  check_same_or_accumulator(problem.out, request.names.out, problem.x.dtype, "x");
  check_same_or_accumulator(problem.row_weights, "row_weights", problem.x.dtype, "x");
  check_addend_dtype(problem.bias, "bias", problem.out);
  check_addend_dtype(problem.gate_bias, "gate_bias", problem.out);
  check_addend_dtype(problem.residual, "residual", problem.out);
  if (problem.gate_bias && !problem.gate) refuse("gate_bias", "needs a gate");
  check_range(problem.activation, problem.x.dtype);
  check_indices_and_out(problem, request.names.out, groups, n);
  broadcast_to_groups(problem.bias, "bias", {groups, n});
  broadcast_to_groups(problem.gate_bias, "gate_bias", {groups, n});
  broadcast_to_out(problem.residual, "residual", problem.out.shape);
  drop_empty_product(request);
}

void reduce_dense_groups(Request<GroupedMatmulProblem>& request, const GroupedSettings& settings) {
  const GroupedMatmulProblem& problem = request.problem;
  const Operand& w = problem.w;
  check_real(problem.x, problem.name());
  check_rows(problem.x.shape);
  for (const auto& [weights, name] : {std::pair{&w, "w"}, {&problem.gate, "gate"}}) {
    if (*weights && weights->dtype != problem.x.dtype) {
      refuse(name, "is {}, but x is {}", to_string(weights->dtype), to_string(problem.x.dtype));
    }
  }
  check_stack(problem.x.shape, w.shape);
  if (problem.gate && problem.gate.shape != w.shape) {
    refuse("gate", "has shape {}, but w has {}", to_string(problem.gate.shape), to_string(w.shape));
  }
  reduce_around_weights(request, settings, w.size(0), w.size(2));
}

void reduce_packed_groups(Request<GroupedMatmulProblem>& request, const PackedGroupsKey& key) {
  GroupedMatmulProblem& problem = request.problem;
  const Dims& shape = key.weights.shape;
  check_packed_rows(problem.x.dtype, "x", key.weights.packing.format);
  check_rows(problem.x.shape);
  if (shape.size() != 3) refuse("w", "needs a stack (groups, n, k), not {}", to_string(shape));
  if (shape[2] != problem.x.size(1)) {
    refuse("w", "packed weights {} have a k that is not that of x {}", to_string(shape),
           to_string(problem.x.shape));
  }
  if (shape[2] > 0) {
    problem.packing = key.weights.packing;
  } else {
    // With a k of 0 no weight is read, and the kernels for dense ones serve.
    problem.w = {true, problem.x.dtype, false, vector_bytes, {shape[0], 0, shape[1]}, {0, 0, 0}};
    if (problem.gate) problem.gate = problem.w;
    problem.order = problem.gate_order = {};
  }
  reduce_around_weights(request, key.settings, shape[0], shape[1]);
}

Views<GroupedMatmulProblem> views_around_weights(const ConstView& x, const ConstView& ends,
                                                 const View& out,
                                                 const GroupedMatmulOptions& options) {
  return {.x = &x,
          .ends = &ends,
          .out = &out,
          .bias = address_or_null(options.bias),
          .gate_bias = address_or_null(options.gate_bias),
          .take = address_or_null(options.take),
          .put = address_or_null(options.put),
          .row_weights = address_or_null(options.row_weights),
          .residual = address_or_null(options.residual)};
}

auto grouped_invocation(const ConstView& x, const ConstView& w, const ConstView& ends,
                        const View& out, const GroupedMatmulOptions& options) {
  if (options.packed_gate != nullptr) {
    refuse("packed_gate", "is packed, but w is dense: give a gate");
  }
  Views<GroupedMatmulProblem> views = views_around_weights(x, ends, out, options);
  views.w = &w;
  views.gate = address_or_null(options.gate);
  return invocation(reduce_dense_groups, views, {options.activation, options.tune});
}

auto grouped_invocation(const ConstView& x, const PackedOperands& w, const ConstView& ends,
                        const View& out, const GroupedMatmulOptions& options) {
  if (options.gate) refuse("gate", "is dense, but w is packed: give a packed_gate");
  Views<GroupedMatmulProblem> views = views_around_weights(x, ends, out, options);
  views.w = &w.weights;
  views.gate = address_or_null(w.gate);
  views.order = address_or_null(w.order);
  views.gate_order = address_or_null(w.gate_order);
  return invocation(reduce_packed_groups, views, {{options.activation, options.tune}, w.key}, {},
                    names_when_packed);
}

}  // namespace

void check_dense_groups(Request<GroupedMatmulProblem>& request, Activation activation) {
  reduce_dense_groups(request, {activation, false});
}

Call check_grouped_matmul(const ContextState& state, const ConstView& x, const ConstView& w,
                          const ConstView& ends, const View& out,
                          const GroupedMatmulOptions& options) {
  return grouped_invocation(x, w, ends, out, options).check(state);
}

Call check_grouped_matmul(const ContextState& state, const ConstView& x, const PackedOperands& w,
                          const ConstView& ends, const View& out,
                          const GroupedMatmulOptions& options) {
  return grouped_invocation(x, w, ends, out, options).check(state);
}

}  // namespace detail

Dims grouped_matmul_shape(const Dims& x, const Dims& w) {
  detail::check_rows(x);
  detail::check_stack(x, w);
  for (const auto& [shape, name] : {std::pair{&x, "x"}, {&w, "w"}}) {
    if (std::ranges::min(*shape) < 0) {
      detail::refuse(name, "{} has a negative size", to_string(*shape));
    }
  }
  return {x[0], w[2]};
}

void grouped_matmul(Context& ctx, const ConstView& x, const ConstView& w, const ConstView& ends,
                    const View& out, const GroupedMatmulOptions& options) {
  detail::grouped_invocation(x, w, ends, out, options).run(ctx);
}

void grouped_matmul(Context& ctx, const ConstView& x, const PackedWeights& w, const ConstView& ends,
                    const View& out, const GroupedMatmulOptions& options) {
  const detail::PackedOperands packed{w, "w", options.packed_gate};
  detail::grouped_invocation(x, packed, ends, out, options).run(ctx);
}

}  // namespace gemmet
