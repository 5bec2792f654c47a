#include <gemmet/backward/indexing.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

nb::object run_gather(Call& call, Given x, Given indices, Given out, Given axis) {
  const ConstView table = call.input(x, "x");
  const ConstView chosen = call.input(indices, "indices");
  const GatherOptions options{axis_of(axis)};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const GatherGradients gradients{call.dx()};
    return call.run([&](Context& ctx) { gather_backward(ctx, chosen, dout, gradients, options); });
  }
  const View result =
      call.result(out, [&] { return gather_shape(table.shape(), chosen.shape(), options.axis); },
                  {.keeps_format = false});
  return call.run([&](Context& ctx) { gather(ctx, table, chosen, result, options); });
}

nb::object run_scatter(Call& call, Given x, Given indices, Given out, Given axis, Given add) {
  const ConstView slices = call.input(x, "x");
  const ConstView chosen = call.input(indices, "indices");
  const View result = call.returned(out, "out");
  const ScatterOptions options{axis_of(axis), flag_of(add, "add")};
  return call.run([&](Context& ctx) { scatter(ctx, slices, chosen, result, options); });
}

nb::object run_rope(Call& call, Given x, Given cos, Given sin, Given out, Given positions,
                    Given interleaved) {
  const ConstView input = call.input(x, "x");
  const ConstView cosines = call.input(cos, "cos");
  const ConstView sines = call.input(sin, "sin");
  const RopeOptions options{call.optional_input(positions, "positions"),
                            flag_of(interleaved, "interleaved")};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { rope_backward(ctx, cosines, sines, dout, dx, options); });
  }
  const View result = call.result(out, [&] { return input.shape(); }, {.format = &input});
  return call.run([&](Context& ctx) { rope(ctx, input, cosines, sines, result, options); });
}

nb::object run_rope_and_append(Call& call, Given q, Given k, Given v, Given cos, Given sin,
                               Given k_cache, Given v_cache, Given out, Given positions,
                               Given interleaved, Given page_table, Given query_starts) {
  const ConstView queries = call.input(q, "q");
  const ConstView keys = call.input(k, "k");
  const ConstView values = call.input(v, "v");
  const ConstView cosines = call.input(cos, "cos");
  const ConstView sines = call.input(sin, "sin");
  const View all_keys = call.output(k_cache, "k_cache");
  const View all_values = call.output(v_cache, "v_cache");
  const RopeAndAppendOptions options{call.optional_input(positions, "positions"),
                                     flag_of(interleaved, "interleaved"),
                                     call.optional_input(page_table, "page_table"),
                                     call.optional_input(query_starts, "query_starts")};
  const View result = call.result(out, [&] { return queries.shape(); }, {.format = &queries});
  return call.run([&](Context& ctx) {
    rope_and_append(ctx, queries, keys, values, cosines, sines, result, all_keys, all_values,
                    options);
  });
}

nb::object gather_tuple(Given x, Given indices, Given axis) {
  const Dims table = shape_in(x, "x");
  const Dims chosen = shape_in(indices, "indices");
  return tuple_of(gather_shape(table, chosen, axis_of(axis)));
}

}  // namespace

void define_indexing(nb::module_& module) {
  define(module, "gather", run_gather, Role::differentiable);
  define(module, "scatter", run_scatter);
  define(module, "rope", run_rope, Role::differentiable);
  define(module, "rope_and_append", run_rope_and_append);
  define(module, "gather_shape", gather_tuple);
}

}  // namespace gemmet::python
