#include <gemmet/backward/attention.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

std::optional<double> optional_real(Given value, std::string_view name) {
  return value.is_none() ? std::nullopt : std::optional{real_of(value, name)};
}

std::optional<SlidingWindow> window_of(Given value) {
  if (value.is_none()) return std::nullopt;
  if ((!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr())) || nb::len(value) != 2) {
    refuse("window", "must be a pair (before, after), each a number of keys or None");
  }
  const auto side = [&](int index) {
    const nb::object keys = value[index];
    return keys.is_none() ? std::nullopt : std::optional{integer_of(keys, "window")};
  };
  return SlidingWindow{side(0), side(1)};
}

/// The library takes a boolean mask as u8.
std::optional<ConstView> mask_of(Call& call, Given value) {
  if (value.is_none()) return std::nullopt;
  return call.input(as_bytes_if_boolean(value), "mask");
}

/// Whether each sequence is sure to have as many queries as keys, whatever the indices hold.
bool is_square(const Dims& q, const Dims& k, const AttentionOptions& options) {
  if (options.lengths) return false;
  const std::optional<ConstView>& rows = options.query_starts;
  const std::optional<ConstView>& keys = options.key_starts;
  if (rows && keys) return rows->data() == keys->data() && rows->layout() == keys->layout();
  if (rows || keys) return false;
  const std::int64_t pages = options.page_table ? options.page_table->shape()[1] : 1;
  return pages > 0 && q[2] % pages == 0 && q[2] / pages == k[2];
}

/// `is_sure` says whether the two causal forms agree.
Causal causal_of(Given value, bool is_sure) {
  if (value.is_none()) return Causal::none;
  if (PyUnicode_Check(value.ptr())) {
    return static_cast<Causal>(1 + index_of(value, "causal", {"top_left", "bottom_right"}));
  }
  if (!flag_of(value, "causal")) return Causal::none;
  if (is_sure) return Causal::top_left;
  refuse("causal",
         "True is ambiguous where queries and keys may differ in number: pass 'bottom_right', as "
         "with a KV cache, or 'top_left', as PyTorch's is_causal is");
}

nb::object attention(Call& call, Given q, Given k, Given v, Given out, Given scale, Given causal,
                     Given window, Given mask, Given softcap, Given sinks, Given lengths,
                     Given page_table, Given query_starts, Given key_starts, Given logsumexp,
                     Given tune, Given deterministic) {
  const ConstView queries = call.input(q, "q");
  const ConstView keys = call.input(k, "k");
  const ConstView values = call.input(v, "v");
  AttentionOptions options{.scale = optional_real(scale, "scale"),
                           .window = window_of(window),
                           .mask = mask_of(call, mask),
                           .softcap = optional_real(softcap, "softcap"),
                           .sinks = call.optional_input(sinks, "sinks"),
                           .lengths = call.optional_input(lengths, "lengths"),
                           .page_table = call.optional_input(page_table, "page_table"),
                           .query_starts = call.optional_input(query_starts, "query_starts"),
                           .key_starts = call.optional_input(key_starts, "key_starts"),
                           .tune = flag_of(tune, "tune"),
                           .deterministic = flag_of(deterministic, "deterministic")};
  const Dims shape =
      gemmet::attention_shape(queries.shape(), keys.shape(), values.shape(), options);
  // A backward call follows one that was accepted, but may have copies of its indices.
  options.causal =
      causal_of(causal, call.is_backward() || is_square(queries.shape(), keys.shape(), options));
  options.logsumexp = call.side_output(
      logsumexp, "logsumexp", [&] { return Dims{shape[0], shape[1], shape[2]}; },
      statistics_like(queries));
  if (call.is_backward()) {
    const ConstView result = call.input(out, "out");
    const ConstView dout = call.dout();
    const AttentionGradients gradients{call.gradient("dq"),     call.gradient("dk"),
                                       call.gradient("dv"),     call.gradient("dmask"),
                                       call.gradient("dsinks"), call.upstream("dlogsumexp")};
    return call.run([&](Context& ctx) {
      attention_backward(ctx, queries, keys, values, result, dout, gradients, options);
    });
  }
  const View result = call.result(out, [&] { return shape; }, {.format = &queries});
  return call.run(
      [&](Context& ctx) { gemmet::attention(ctx, queries, keys, values, result, options); });
}

/// A view that serves only for its shape.
std::optional<ConstView> indices_of_shape(Given value, std::string_view name) {
  if (value.is_none()) return std::nullopt;
  const Dims shape = shape_in(value, name);
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    refuse(name, to_string(shape) + " has a negative size");
  }
  static constexpr std::array<std::int32_t, 1> zero{};
  return ConstView{zero, Dims{}}.broadcast_to(shape);
}

nb::object attention_shape(Given q, Given k, Given v, Given page_table, Given query_starts,
                           Given key_starts) {
  const std::array shapes{shape_in(q, "q"), shape_in(k, "k"), shape_in(v, "v")};
  return tuple_of(
      gemmet::attention_shape(shapes[0], shapes[1], shapes[2],
                              {.page_table = indices_of_shape(page_table, "page_table"),
                               .query_starts = indices_of_shape(query_starts, "query_starts"),
                               .key_starts = indices_of_shape(key_starts, "key_starts")}));
}

}  // namespace

void define_attention(nb::module_& module) {
  define(module, "attention", attention, Role::differentiable);
  define(module, "attention_shape", attention_shape);
}

}  // namespace gemmet::python
