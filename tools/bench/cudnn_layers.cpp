#include <gemmet/vendor/cudnn_operations.hpp>

#include "bench/cuda_baselines.hpp"
#include "bench/layers.hpp"
#include "vendor/cudnn_api.hpp"

namespace gemmet::tools {
namespace {

namespace dnn = vendor::cudnn;
using Name = Layer::Name;

/// The calls that have no wrapper.
struct LayerApi {
  const vendor::Library& library = vendor::loaded<dnn::Api>().library;
  GEMMET_SYMBOL(cudnnSoftmaxForward);
  GEMMET_SYMBOL(cudnnBatchNormalizationForwardInference);
};

dnn::ActivationDescriptor::Settings settings_for(ActivationKind kind) {
  using Mode = dnn::ActivationMode;
  const double parameter = with_default_parameter(kind).parameter();
  switch (kind) {
    case ActivationKind::relu: return {Mode::relu};
    case ActivationKind::clipped_relu: return {Mode::clipped_relu, parameter};
    case ActivationKind::elu: return {Mode::elu, parameter};
    case ActivationKind::sigmoid: return {Mode::sigmoid};
    case ActivationKind::tanh: return {Mode::tanh};
    case ActivationKind::swish: return {Mode::swish, parameter};
    default: throw Unsupported(fmt::format("cudnnActivationForward has no {}", to_string(kind)));
  }
}

struct Arrays {
  dnn::Input input(const Operands& operands) const { return {x, operands.a}; }
  dnn::Output output(const Operands& operands) const { return {y, operands.out}; }
  dnn::TensorDescriptor x;
  dnn::TensorDescriptor y;
};

}  // namespace

const void* cudnn_scalar(DType dtype, bool is_one) {
  static constexpr std::array<double, 2> doubles{0, 1};
  static constexpr std::array<float, 2> floats{0, 1};
  return dtype == DType::f64 ? static_cast<const void*>(&doubles[is_one ? 1 : 0])
                             : &floats[is_one ? 1 : 0];
}

Baseline cudnn_layer(const std::shared_ptr<dnn::Handle>& handle, const Trial& trial) {
  const auto& layer = std::get<Layer>(trial.workload.shape);
  if (layer.name == Name::fill || layer.name == Name::layer_norm || layer.name == Name::rms_norm) {
    throw Unsupported(fmt::format("gemmet has no call to cuDNN for {}", name_of(layer)));
  }
  const Operands& first = trial.sets.front();
  const auto arrays =
      std::make_shared<Arrays>(dnn::TensorDescriptor{first.a}, dnn::TensorDescriptor{first.out});
  if (layer.is_copy()) {
    return {"cudnnTransformTensor", [=](const Operands& operands) {
              dnn::transform(*handle, arrays->input(operands), arrays->output(operands));
            }};
  }
  if (layer.name == Name::activate) {
    const auto function =
        std::make_shared<dnn::ActivationDescriptor>(settings_for(layer.activation));
    return {"cudnnActivationForward", [=](const Operands& operands) {
              dnn::activate(*handle, *function, arrays->input(operands), arrays->output(operands));
            }};
  }
  if (layer.has_window() || layer.is_global()) {
    const bool is_max = layer.name == Name::max_pool || layer.name == Name::global_max_pool;
    const auto window = std::make_shared<dnn::PoolingDescriptor>(dnn::PoolingDescriptor::Settings{
        is_max ? dnn::PoolingMode::max : dnn::PoolingMode::average_with_padding,
        layer.window_sizes(), layer.pad, layer.stride});
    return {"cudnnPoolingForward", [=](const Operands& operands) {
              dnn::pool(*handle, *window, arrays->input(operands), arrays->output(operands));
            }};
  }
  const LayerApi* const api = &vendor::loaded<LayerApi>();
  const void* const one = cudnn_scalar(trial.workload.dtype, true);
  const void* const zero = cudnn_scalar(trial.workload.dtype, false);
  if (layer.name != Name::batch_norm) {
    const auto algorithm = layer.name == Name::softmax ? CUDNN_SOFTMAX_ACCURATE : CUDNN_SOFTMAX_LOG;
    return {"cudnnSoftmaxForward", [=](const Operands& operands) {
              dnn::check(
                  api->cudnnSoftmaxForward(handle->native(), algorithm, CUDNN_SOFTMAX_MODE_CHANNEL,
                                           one, arrays->x.native(), operands.a.data(), zero,
                                           arrays->y.native(), operands.out.data()),
                  "cudnnSoftmaxForward");
            }};
  }
  const auto channels = std::make_shared<dnn::TensorDescriptor>(
      dnn::data_type(first.b.dtype()), dnn::Format::nchw, Dims{1, layer.c, 1, 1});
  return {"cudnnBatchNormalizationForwardInference", [=](const Operands& operands) {
            const auto [scale, bias, mean, variance] = NormParameters{operands.b};
            dnn::check(api->cudnnBatchNormalizationForwardInference(
                           handle->native(), CUDNN_BATCHNORM_SPATIAL, one, zero, arrays->x.native(),
                           operands.a.data(), arrays->y.native(), operands.out.data(),
                           channels->native(), scale.data(), bias.data(), mean.data(),
                           variance.data(), BatchNormOptions{}.epsilon),
                       "cudnnBatchNormalizationForwardInference");
          }};
}

}  // namespace gemmet::tools
