#include "families/layer.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"

namespace gemmet::tools {

Layer::Layer(const CsvRow& row)
    : name_(row.text("op")),
      n_(row.number("n", 0)),
      c_(row.number("c", 1)),
      h_(row.number("h", 1, 1)),
      w_(row.number("w", 1, 1)),
      channels_last_(row.is_channels_last()) {}

void Layer::apply(const Overrides& overrides) {
  Workload::apply(overrides);
  channels_last_ = overrides.channels_last.value_or(channels_last_);
}

std::string Layer::summary_with(std::string_view options) const {
  if (h_ == 1 && w_ == 1) return fmt::format("{}x{}{}", n_, c_, options);
  return fmt::format("{}x{}x{}x{}{} {}", n_, c_, h_, w_, options, channels_last_ ? "nhwc" : "nchw");
}

Fields Layer::fields() const {
  return {{"n", n_}, {"c", c_}, {"h", h_}, {"w", w_}, {"layout", channels_last_ ? "nhwc" : "nchw"}};
}

std::optional<double> Layer::bytes_moved() const {
  const OperandSpecs specs = operands();
  const std::size_t read = specs.inputs.empty() ? 0 : specs.inputs[x]->layout.span_bytes();
  return static_cast<double>(read + specs.out.layout.span_bytes());
}

Layout Layer::dense(DType own, const Dims& shape, bool channels_last) {
  return channels_last ? Layout::channels_last(own, shape) : Layout{own, shape};
}

void Layer::refuse_complex() const {
  if (detail::is_complex(dtype)) {
    detail::refuse("dtype", "{} cannot be {}", name(), to_string(dtype));
  }
}

void refuse_conversion(const CsvRow& row) {
  if (!row.text("to").empty()) {
    detail::refuse("to", "only copy, transpose, layer_norm and rms_norm convert");
  }
}

vendor::onednn::Format onednn_format(const ConstView& view) {
  return {view.dtype(), view.shape(), view.strides()};
}

Baseline onednn_baseline(Rig& rig, const vendor::onednn::Primitive& primitive) {
  const auto scratch =
      std::make_shared<Tensor>(rig.context().empty(DType::u8, {primitive.scratch_bytes()}));
  return {
      "oneDNN", [=](const Operands& operands) {
        primitive.execute({.source = operands[Layer::x].data(),
                           .destination = operands.out.data(),
                           .scratch = primitive.scratch_bytes() > 0 ? scratch->data() : nullptr});
      }};
}

void throw_no_layer_baseline(Rig& rig, std::string_view operation) {
  const bool is_cpu = rig.is(DeviceKind::cpu);
  if (!is_cpu && !(has_cudnn && rig.is(DeviceKind::cuda))) rig.throw_no_baseline();
  throw Unsupported(
      fmt::format("gemmet has no call to {} for {}", is_cpu ? "oneDNN" : "cuDNN", operation));
}

}  // namespace gemmet::tools
