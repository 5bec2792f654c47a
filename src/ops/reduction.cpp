#include <gemmet/reduction.hpp>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/reduce.hpp"
#include "families/top_k.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/reduction_axes.hpp"

namespace gemmet {
namespace detail {
namespace {

void check_ordered(const Operand& x, std::string_view operation) {
  if (x.dtype != DType::i32 && x.dtype != DType::i64) check_real(x, operation);
}

/// `count` is of the places that an index tells apart.
void check_holds_indices(const Operand& indices, std::string_view name, std::int64_t count) {
  if (indices.dtype != DType::i32 && indices.dtype != DType::i64) {
    refuse(name, "must be i32 or i64, not {}", to_string(indices.dtype));
  }
  if (indices.dtype == DType::i32 && count - 1 > int32_limit) {
    refuse(name, "is i32, which cannot index {} elements", count);
  }
}

void check_dtype_of_sums(const Operand& x, const Operand& out) {
  const DType wide = x.dtype == DType::i32 ? DType::i64 : accumulator_of(x.dtype);
  if (wide == x.dtype) return check_dtype_of_out(x, out);
  if (out.dtype != x.dtype && out.dtype != wide) {
    refuse("out", "is {}, but must be x's {}, or {}", to_string(out.dtype), to_string(x.dtype),
           to_string(wide));
  }
}

void reduce_over_axes(Request<ReduceProblem>& request, const ReduceSettings& settings) {
  ReduceProblem& problem = request.problem;
  const Operand& x = problem.x;
  problem.operation = settings.operation;
  if (settings.operation == ReduceOp::mean) {
    check_real(x, problem.name());
  } else {
    check_ordered(x, problem.name());
  }

  const Dims is_reduced = reduced_dimensions(x.shape, settings);
  std::int64_t count = 1;
  for (int dim = 0; dim < x.rank(); ++dim) count *= is_reduced[dim] != 0 ? x.size(dim) : 1;
  if (is_summing(settings.operation)) {
    check_dtype_of_sums(x, problem.out);
  } else if (count == 0) {
    refuse("x", "has shape {}, and {} of no elements has no value", to_string(x.shape),
           problem.name());
  } else if (settings.operation == ReduceOp::argmax) {
    check_holds_indices(problem.out, "out", count);
  } else {
    check_dtype_of_out(x, problem.out);
  }

  const Dims shape = shape_after(x.shape, is_reduced, settings.keepdims);
  if (problem.out.shape != shape) {
    refuse("out", "has shape {}, but {} of x {} gives {}", to_string(problem.out.shape),
           problem.name(), to_string(x.shape), to_string(shape));
  }
  keep_dimensions(problem.out, is_reduced, settings.keepdims);
}

void run_reduction(Context& ctx, ReduceOp operation, const ConstView& x, const View& out,
                   const ReduceOptions& options) {
  invocation(reduce_over_axes, {&x, &out}, settings_of(operation, options)).run(ctx);
}

void check_has_rows(const Dims& x) {
  if (x.empty()) refuse("x", "has no dimension to take the largest along");
}

void reduce_top_k(Request<TopKProblem>& request, const NoOptions& /*options*/) {
  const auto& [x, values, indices] = request.problem.named();
  check_ordered(x, "top_k");
  check_has_rows(x.shape);
  if (values.dtype != x.dtype) {
    refuse("values", "is {}, but x is {}", to_string(values.dtype), to_string(x.dtype));
  }
  const int last = x.rank() - 1;
  if (values.rank() != x.rank() || values.size(last) > x.size(last) ||
      without(values.shape, last) != without(x.shape, last)) {
    refuse("values", "has shape {}, but needs x's, {}, with a last size that is no larger",
           to_string(values.shape), to_string(x.shape));
  }
  if (indices.shape != values.shape) {
    refuse("indices", "has shape {}, but values has {}", to_string(indices.shape),
           to_string(values.shape));
  }
  check_holds_indices(indices, "indices", x.size(last));
}

}  // namespace
}  // namespace detail

void sum(Context& ctx, const ConstView& x, const View& out, const ReduceOptions& options) {
  detail::run_reduction(ctx, detail::ReduceOp::sum, x, out, options);
}

void mean(Context& ctx, const ConstView& x, const View& out, const ReduceOptions& options) {
  detail::run_reduction(ctx, detail::ReduceOp::mean, x, out, options);
}

void amax(Context& ctx, const ConstView& x, const View& out, const ReduceOptions& options) {
  detail::run_reduction(ctx, detail::ReduceOp::amax, x, out, options);
}

void amin(Context& ctx, const ConstView& x, const View& out, const ReduceOptions& options) {
  detail::run_reduction(ctx, detail::ReduceOp::amin, x, out, options);
}

void argmax(Context& ctx, const ConstView& x, const View& out, const ArgmaxOptions& options) {
  const auto axes = options.axis ? std::optional<Dims>{{*options.axis}} : std::nullopt;
  detail::run_reduction(ctx, detail::ReduceOp::argmax, x, out, {axes, options.keepdims});
}

Dims reduced_shape(const Dims& x, const ReduceOptions& options) {
  const Layout checked{DType::u8, x};
  const Dims is_reduced = detail::reduced_dimensions(x, detail::settings_of({}, options));
  return detail::shape_after(checked.shape(), is_reduced, options.keepdims);
}

void top_k(Context& ctx, const ConstView& x, const View& values, const View& indices) {
  detail::invocation(detail::reduce_top_k, {&x, &values, &indices}).run(ctx);
}

Dims top_k_shape(const Dims& x, std::int64_t k) {
  Dims shape = Layout{DType::u8, x}.shape();
  detail::check_has_rows(x);
  if (k < 0 || k > x[-1]) detail::refuse("k", "must be from 0 to a row's {}, not {}", x[-1], k);
  shape[-1] = k;
  return shape;
}

}  // namespace gemmet
