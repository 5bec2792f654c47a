#include <gemmet/backward/grouped_matmul.hpp>

#include "core/integers.hpp"
#include "entries.hpp"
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

nb::object run_grouped_matmul(Call& call, Given x, Given w, Given ends, Given out, Given bias,
                              Given activation, Given gate, Given gate_bias, Given take, Given put,
                              Given row_weights, Given residual, Given out_rows, Given tune) {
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
  if (call.is_backward()) {
    if (!dense) refuse("w", "must be unpacked for a gradient");
    const ConstView dout = call.dout();
    const GroupedMatmulGradients gradients{
        call.gradient("dx"),       call.gradient("dw"),         call.gradient("dbias"),
        call.gradient("dgate"),    call.gradient("dgate_bias"), call.gradient("drow_weights"),
        call.gradient("dresidual")};
    return call.run([&](Context& ctx) {
      grouped_matmul_backward(ctx, rows, *dense, totals, dout, gradients, options);
    });
  }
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

nb::object run_route(Call& call, Given choices, Given groups, Given weights, Given given_ends,
                     Given given_tokens, Given row_weights) {
  const ConstView chosen = call.input(choices, "choices");
  const std::int64_t count = count_in(groups, "groups");
  const auto rows = [&] { return Dims{chosen.layout().element_count()}; };
  RouteOptions options{call.optional_input(weights, "weights")};
  if (options.weights && !is_array(given_ends)) {
    options.row_weights = call.made_output(row_weights, "row_weights", rows,
                                           {.keeps_format = false, .kind = &call.last()});
  } else {
    options.row_weights = call.optional_output(row_weights, "row_weights");
  }
  const nb::object weights_by_row = options.row_weights ? call.last().owner : nb::none();
  const Call::Like indices{.dtype = rows()[0] > detail::int32_limit ? "int64" : "int32",
                           .keeps_format = false};
  const View ends = call.made_output(given_ends, "ends", [&] { return Dims{count}; }, indices);
  const Array& ends_array = call.last();
  const View tokens = call.made_output(given_tokens, "tokens", rows, indices);
  if (ends.shape() != Dims{count}) {
    refuse("ends",
           "has shape " + to_string(ends.shape()) + ", but groups is " + std::to_string(count));
  }
  call.run([&](Context& ctx) { route(ctx, chosen, ends, tokens, options); });
  return nb::make_tuple(ends_array.owner, call.last().owner, weights_by_row);
}

nb::object grouped_tuple(Given x, Given w) {
  const Dims rows = shape_in(x, "x");
  return tuple_of(grouped_matmul_shape(rows, shape_in(w, "w")));
}

}  // namespace

void define_experts(nb::module_& module) {
  define(module, "grouped_matmul", run_grouped_matmul, Role::differentiable);
  define(module, "route", run_route);
  define(module, "grouped_matmul_shape", grouped_tuple);
}

}  // namespace gemmet::python
