#include "families/cudnn_layers.hpp"

#include <fmt/core.h>

#include <gemmet/vendor/cudnn_operations.hpp>

#include "bench/cudnn_handle.hpp"
#include "families/layer.hpp"

namespace gemmet::tools {
namespace {

namespace dnn = vendor::cudnn;

/// The calls that have no wrapper.
struct LayerApi {
  const vendor::Library& library = vendor::loaded<dnn::Api>().library;
  GEMMET_SYMBOL(cudnnSoftmaxForward);
  GEMMET_SYMBOL(cudnnBatchNormalizationForwardInference);
};

dnn::ActivationDescriptor::Settings settings_for(Activation activation) {
  using Mode = dnn::ActivationMode;
  switch (activation.kind()) {
    case ActivationKind::relu: return {Mode::relu};
    case ActivationKind::clipped_relu: return {Mode::clipped_relu, activation.parameter()};
    case ActivationKind::elu: return {Mode::elu, activation.parameter()};
    case ActivationKind::sigmoid: return {Mode::sigmoid};
    case ActivationKind::tanh: return {Mode::tanh};
    case ActivationKind::swish: return {Mode::swish, activation.parameter()};
    default:
      throw Unsupported(
          fmt::format("cudnnActivationForward has no {}", to_string(activation.kind())));
  }
}

/// What all the calls take.
struct LayerCall {
  LayerCall(Rig& rig, const Operands& first)
      : handle(rig.get<CudnnHandle>().handle),
        x(first[Layer::x]),
        y(first.out),
        one(cudnn_scalar(first.out.dtype(), true)),
        zero(cudnn_scalar(first.out.dtype(), false)) {}

  dnn::Input input(const Operands& operands) const { return {x, operands[Layer::x]}; }
  dnn::Output output(const Operands& operands) const { return {y, operands.out}; }

  dnn::Handle& handle;
  dnn::TensorDescriptor x;
  dnn::TensorDescriptor y;
  const void* one;
  const void* zero;
};

}  // namespace

Baseline cudnn_transform(Rig& rig, const Operands& first) {
  const auto call = std::make_shared<LayerCall>(rig, first);
  return {"cudnnTransformTensor", [=](const Operands& operands) {
            dnn::transform(call->handle, call->input(operands), call->output(operands));
          }};
}

Baseline cudnn_activation(Rig& rig, const Operands& first, Activation activation) {
  const auto call = std::make_shared<LayerCall>(rig, first);
  const auto function = std::make_shared<dnn::ActivationDescriptor>(settings_for(activation));
  return {"cudnnActivationForward", [=](const Operands& operands) {
            dnn::activate(call->handle, *function, call->input(operands), call->output(operands));
          }};
}

Baseline cudnn_pooling(Rig& rig, const Operands& first, bool is_max, const Dims& window,
                       std::int64_t pad, std::int64_t stride) {
  const auto call = std::make_shared<LayerCall>(rig, first);
  const auto pooling = std::make_shared<dnn::PoolingDescriptor>(dnn::PoolingDescriptor::Settings{
      is_max ? dnn::PoolingMode::max : dnn::PoolingMode::average_with_padding, window, pad,
      stride});
  return {"cudnnPoolingForward", [=](const Operands& operands) {
            dnn::pool(call->handle, *pooling, call->input(operands), call->output(operands));
          }};
}

Baseline cudnn_softmax(Rig& rig, const Operands& first, bool is_log) {
  const auto call = std::make_shared<LayerCall>(rig, first);
  const LayerApi* const api = &vendor::loaded<LayerApi>();
  const auto algorithm = is_log ? CUDNN_SOFTMAX_LOG : CUDNN_SOFTMAX_ACCURATE;
  return {"cudnnSoftmaxForward", [=](const Operands& operands) {
            dnn::check(api->cudnnSoftmaxForward(call->handle.native(), algorithm,
                                                CUDNN_SOFTMAX_MODE_CHANNEL, call->one,
                                                call->x.native(), operands[Layer::x].data(),
                                                call->zero, call->y.native(), operands.out.data()),
                       "cudnnSoftmaxForward");
          }};
}

Baseline cudnn_batch_norm(Rig& rig, const Operands& first,
                          NormParameters (*parameters_of)(const Operands&)) {
  const auto call = std::make_shared<LayerCall>(rig, first);
  const LayerApi* const api = &vendor::loaded<LayerApi>();
  const auto channels = std::make_shared<dnn::TensorDescriptor>(
      dnn::data_type(parameters_of(first).scale.dtype()), dnn::Format::nchw,
      Dims{1, first.out.shape()[1], 1, 1});
  return {"cudnnBatchNormalizationForwardInference", [=](const Operands& operands) {
            const auto [scale, bias, mean, variance] = parameters_of(operands);
            dnn::check(api->cudnnBatchNormalizationForwardInference(
                           call->handle.native(), CUDNN_BATCHNORM_SPATIAL, call->one, call->zero,
                           call->x.native(), operands[Layer::x].data(), call->y.native(),
                           operands.out.data(), channels->native(), scale.data(), bias.data(),
                           mean.data(), variance.data(), BatchNormOptions{}.epsilon),
                       "cudnnBatchNormalizationForwardInference");
          }};
}

}  // namespace gemmet::tools
