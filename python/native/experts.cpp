#include "call.hpp"
#include "core/integers.hpp"
#include "packed.hpp"

namespace gemmet::python {
namespace {

/// The shape of a new result. Any other fault in the arguments is left for the call to name.
Dims grouped_result_shape(const ConstView& x, const Dims& w, const GroupedMatmulOptions& options,
                          std::optional<std::int64_t> out_rows) {
  Dims shape = grouped_matmul_shape(x.shape(), w);
  if (options.take && options.take->rank() > 0) shape[0] = options.take->shape()[0];
  if (options.put && !out_rows) refuse("out_rows", "or out must be given with put");
  shape[0] = out_rows.value_or(shape[0]);
  return shape;
}

/// That of the dense stack that a packed one stands for.
Dims transposed_stack(const PackedWeights& w) {
  const Dims& shape = w.shape();
  if (shape.size() != 3) refuse("w", "needs a stack (groups, n, k), not " + to_string(shape));
  return {shape[0], shape[2], shape[1]};
}

std::int64_t count_in(Given value, std::string_view name) {
  const std::int64_t count = integer_of(value, name);
  if (count < 0) refuse(name, "must be 0 or more, not " + std::to_string(count));
  return count;
}

nb::object run_grouped_matmul(Given x, Given w, Given ends, Given out, Given bias, Given activation,
                              Given gate, Given gate_bias, Given take, Given put, Given row_weights,
                              Given residual, Given out_rows, Given tune) {
  Call call;
  const ConstView rows = call.input(x, "x");
  const PackedWeights* const packed = packed_in(w);
  std::optional<ConstView> dense;
  if (packed == nullptr) dense = call.input(w, "w");
  const ConstView totals = call.input(ends, "ends");
  GroupedMatmulOptions options{.bias = call.optional_input(bias, "bias"),
                               .activation = activation_of(activation),
                               .gate_bias = call.optional_input(gate_bias, "gate_bias"),
                               .packed_gate = packed_gate_in(gate, packed),
                               .take = call.optional_input(take, "take"),
                               .put = call.optional_input(put, "put"),
                               .row_weights = call.optional_input(row_weights, "row_weights"),
                               .residual = call.optional_input(residual, "residual"),
                               .tune = flag_of(tune, "tune")};
  if (dense) options.gate = call.optional_input(gate, "gate");
  std::optional<std::int64_t> wanted;
  if (!out_rows.is_none()) wanted = count_in(out_rows, "out_rows");
  if (wanted && !options.put) refuse("out_rows", "needs put");
  const View result =
      call.result(out,
                  [&] {
                    return grouped_result_shape(
                        rows, dense ? dense->shape() : transposed_stack(*packed), options, wanted);
                  },
                  {.keeps_format = false});
  if (wanted && result.rank() > 0 && result.shape()[0] != *wanted) {
    refuse("out_rows",
           "is " + std::to_string(*wanted) + ", but out has shape " + to_string(result.shape()));
  }
  return call.run([&](Context& ctx) {
    if (dense) return grouped_matmul(ctx, rows, *dense, totals, result, options);
    grouped_matmul(ctx, rows, *packed, totals, result, options);
  });
}

/// ends, tokens and row_weights.
nb::tuple routing_arrays(Given choices, std::int64_t groups, Given weights, Given out) {
  if (!out.is_none()) {
    if (!(PyTuple_Check(out.ptr()) || PyList_Check(out.ptr())) || nb::len(out) != 3) {
      refuse("out", "must be a Routing: ends, tokens, and row_weights or None");
    }
    return nb::borrow<nb::tuple>(checked(PySequence_Tuple(out.ptr())));
  }
  const auto array = [](Given value, std::string_view name) {
    return read_array(framework_for(value, name), value, name, false);
  };
  const Array like = array(choices, "choices");
  const std::int64_t rows = like.view.layout().element_count();
  const char* const dtype = rows > detail::int32_limit ? "int64" : "int32";
  nb::object row_weights = nb::none();
  if (!weights.is_none()) {
    row_weights = empty_array(array(weights, "weights"), {rows}, nullptr, std::nullopt);
  }
  return nb::make_tuple(empty_array(like, {groups}, dtype, std::nullopt),
                        empty_array(like, {rows}, dtype, std::nullopt), row_weights);
}

nb::object run_route(Given choices, Given groups, Given weights, Given out) {
  Call call;
  const ConstView chosen = call.input(choices, "choices");
  const std::int64_t count = count_in(groups, "groups");
  RouteOptions options{call.optional_input(weights, "weights")};
  nb::tuple arrays = routing_arrays(choices, count, weights, out);
  const View ends = call.output(arrays[0], "ends");
  const View tokens = call.output(arrays[1], "tokens");
  options.row_weights = call.optional_output(arrays[2], "row_weights");
  if (ends.shape() != Dims{count}) {
    refuse("ends",
           "has shape " + to_string(ends.shape()) + ", but groups is " + std::to_string(count));
  }
  call.run([&](Context& ctx) { route(ctx, chosen, ends, tokens, options); });
  return arrays;
}

nb::object grouped_tuple(Given x, Given w) {
  const Dims rows = shape_in(x, "x");
  return tuple_of(grouped_matmul_shape(rows, shape_in(w, "w")));
}

}  // namespace

void define_experts(nb::module_& module) {
  define(module, "grouped_matmul", run_grouped_matmul);
  define(module, "route", run_route);
  define(module, "grouped_matmul_shape", grouped_tuple);
}

}  // namespace gemmet::python
