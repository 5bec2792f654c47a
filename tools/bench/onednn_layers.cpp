#include <fmt/core.h>

#include "bench/layers.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::tools {
namespace {

using Name = Layer::Name;
using vendor::onednn::Format;
using vendor::onednn::Primitive;

Primitive primitive_for(const Layer& layer, const Format& x, const Format& out) {
  if (layer.is_copy()) return Primitive::reorder(x, out);
  if (layer.name == Name::activate) {
    return Primitive::activation(x, with_default_parameter(layer.activation));
  }
  if (layer.has_window() || layer.is_global()) {
    return Primitive::pooling({x,
                               out,
                               layer.name == Name::max_pool || layer.name == Name::global_max_pool,
                               layer.window_sizes(),
                               {layer.stride, layer.stride},
                               {layer.pad, layer.pad}});
  }
  if (layer.name == Name::softmax) return Primitive::softmax(x, 1);
  throw Unsupported(fmt::format("gemmet has no call to oneDNN for {}", name_of(layer)));
}

}  // namespace

Baseline onednn_layer(Context& ctx, const Trial& trial) {
  const auto format_of = [](const ConstView& view) {
    return Format{view.dtype(), view.shape(), view.strides()};
  };
  const Operands& first = trial.sets.front();
  const Primitive primitive = primitive_for(std::get<Layer>(trial.workload.shape),
                                            format_of(first.a), format_of(first.out));
  const auto scratch = std::make_shared<Tensor>(ctx.empty(DType::u8, {primitive.scratch_bytes()}));
  return {
      "oneDNN", [=](const Operands& operands) {
        primitive.execute({.source = operands.a.data(),
                           .destination = operands.out.data(),
                           .scratch = primitive.scratch_bytes() > 0 ? scratch->data() : nullptr});
      }};
}

}  // namespace gemmet::tools
