#include "lists/layer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/dtypes.hpp"
#include "core/errors.hpp"

namespace gemmet::tools {
namespace {

using enum Layer::Name;

constexpr std::array<std::string_view, 13> names{
    "identity",  "copy",        "transpose",       "fill",
    "max_pool",  "avg_pool",    "global_max_pool", "global_avg_pool",
    "softmax",   "log_softmax", "layer_norm",      "rms_norm",
    "batch_norm"};

}  // namespace

Layer parse_layer(std::string_view name) {
  const auto* const found = std::ranges::find(names, name);
  if (found != names.end()) return {static_cast<Layer::Name>(found - names.begin())};
  try {
    return {.activation = Activation::parse(name).kind()};
  } catch (const InvalidArgument&) {
    detail::refuse("op", "'{}' is neither an activation nor one of {}", name,
                   fmt::join(names, ", "));
  }
}

std::string_view name_of(const Layer& layer) {
  return layer.name == activate ? to_string(layer.activation)
                                : names[static_cast<std::size_t>(layer.name)];
}

WorkloadLayouts layouts_of(const Layer& layer, DType dtype) {
  if (detail::is_complex(dtype) && !layer.is_copy() && layer.name != fill) {
    detail::refuse("dtype", "{} cannot be {}", name_of(layer), to_string(dtype));
  }
  const auto dense = [](DType own, const Dims& shape, bool channels_last) {
    return channels_last ? Layout::channels_last(own, shape) : Layout{own, shape};
  };
  const Dims x{layer.n, layer.c, layer.h, layer.w};
  Dims out = layer.is_global() ? global_pool_shape(x) : x;
  if (layer.has_window()) {
    out = max_pool_shape(x, layer.window, {.stride = layer.stride, .padding = layer.pad});
  }
  const Layout none{dtype, {0}};
  return {layer.name == fill ? none : dense(dtype, x, layer.channels_last),
          layer.name >= layer_norm ? Layout{dtype, {4, layer.c}} : none, none,
          dense(layer.to.value_or(dtype), out, layer.channels_last != (layer.name == transpose))};
}

double bytes_moved(const Layer& layer, DType dtype) {
  const WorkloadLayouts layouts = layouts_of(layer, dtype);
  return static_cast<double>(layouts.a.span_bytes() + layouts.out.span_bytes());
}

}  // namespace gemmet::tools
