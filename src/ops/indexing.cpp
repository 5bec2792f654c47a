#include "families/indexing.hpp"

#include <gemmet/backward/indexing.hpp>
#include <gemmet/indexing.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/selection_gradients.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

struct IndexingSettings {
  Indexing operation;
  int axis;

  auto fields() const { return std::tie(operation, axis); }
};

int axis_of_table(int axis, const Dims& table, std::string_view name) {
  if (axis < -table.size() || axis >= table.size()) {
    refuse("axis", "{} is no dimension of {} {}", axis, name, to_string(table));
  }
  return axis < 0 ? axis + table.size() : axis;
}

Dims shape_of_slices(const Dims& table, const Dims& indices, int axis) {
  if (table.size() - 1 + indices.size() > max_rank) {
    refuse("indices", "shape {} in place of an axis of {} gives more than {} dimensions",
           to_string(indices), to_string(table), max_rank);
  }
  return joined(joined(part_of(table, 0, axis), indices), part_of(table, axis + 1, table.size()));
}

void reduce_indexing(Request<IndexingProblem>& request, const IndexingSettings& settings) {
  IndexingProblem& problem = request.problem;
  problem.operation = settings.operation;
  const DType dtype = problem.x.dtype;
  if (settings.operation == Indexing::scatter_add && !is_floating(dtype) && dtype != DType::i32 &&
      dtype != DType::i64) {
    throw Unsupported(fmt::format("x: scatter adds no {}", to_string(dtype)));
  }
  check_dtype_of_out(problem.x, problem.out);
  const char* const table_name = problem.gathers() ? "x" : "out";
  const Dims& table = problem.table().shape;
  problem.axis = axis_of_table(settings.axis, table, table_name);
  const Dims shape = shape_of_slices(table, problem.indices.shape, problem.axis);
  if (problem.slices().shape != shape) {
    refuse(problem.gathers() ? "out" : "x",
           "has shape {}, but indices {} along axis {} of {} {} take {}",
           to_string(problem.slices().shape), to_string(problem.indices.shape), problem.axis,
           table_name, to_string(table), to_string(shape));
  }
}

struct GatherGradientSettings {
  int axis;
  bool accumulate;

  auto fields() const { return std::tie(axis, accumulate); }
};

void reduce_gather_gradient(Request<GatherGradientProblem>& request,
                            const GatherGradientSettings& settings) {
  GatherGradientProblem& problem = request.problem;
  const auto& [indices, dout, dx] = problem.named();
  problem.accumulate = settings.accumulate;
  check_real(dout, problem.name(), "dout");
  if (!dx) return;
  check_same_or_accumulator(dx, "dx", dout.dtype, "dout");
  problem.axis = axis_of_table(settings.axis, dx.shape, "dx");
  check_dout(dout, shape_of_slices(dx.shape, indices.shape, problem.axis), dout.dtype);
}

}  // namespace
}  // namespace detail

Dims gather_shape(const Dims& x, const Dims& indices, int axis) {
  for (const auto& [shape, name] : {std::pair{&x, "x"}, {&indices, "indices"}}) {
    if (!shape->empty() && std::ranges::min(*shape) < 0) {
      detail::refuse(name, "{} has a negative size", to_string(*shape));
    }
  }
  return detail::shape_of_slices(x, indices, detail::axis_of_table(axis, x, "x"));
}

void gather(Context& ctx, const ConstView& x, const ConstView& indices, const View& out,
            const GatherOptions& options) {
  using namespace detail;
  invocation(reduce_indexing, {&x, &indices, &out}, {Indexing::gather, options.axis}).run(ctx);
}

void gather_backward(Context& ctx, const ConstView& indices, const ConstView& dout,
                     const GatherGradients& gradients, const GatherOptions& options) {
  using namespace detail;
  invocation(reduce_gather_gradient, {&indices, &dout, address_or_null(gradients.dx)},
             {options.axis, gradients.accumulate})
      .run(ctx);
}

void scatter(Context& ctx, const ConstView& x, const ConstView& indices, const View& out,
             const ScatterOptions& options) {
  using namespace detail;
  invocation(reduce_indexing, {&x, &indices, &out},
             {options.add ? Indexing::scatter_add : Indexing::scatter, options.axis})
      .run(ctx);
}

}  // namespace gemmet
