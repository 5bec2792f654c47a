#include "lists/built_in.hpp"

#include <array>

#include "core/dtypes.hpp"

namespace gemmet::tools {
namespace {

struct ConvLayer {
  std::int64_t channels;
  std::int64_t size;
  std::int64_t filters;
  std::int64_t window;
  std::int64_t stride;
};

constexpr std::array<ConvLayer, 8> resnet50{{{3, 224, 64, 7, 2},
                                             {64, 56, 64, 3, 1},
                                             {64, 56, 256, 1, 1},
                                             {256, 56, 64, 1, 1},
                                             {128, 28, 128, 3, 1},
                                             {256, 14, 256, 3, 1},
                                             {1024, 14, 256, 1, 1},
                                             {512, 7, 512, 3, 1}}};

struct LinearLayer {
  std::int64_t outputs;
  std::int64_t inputs;
  Epilogue epilogue{};
};

constexpr std::array<LinearLayer, 4> gpt2{
    {{2304, 768, {.bias = true}},
     {3072, 768, {.bias = true, .activation = ActivationKind::gelu_tanh}},
     {768, 3072, {.bias = true}},
     {50257, 768}}};
constexpr std::array<LinearLayer, 3> llama{{{6144, 4096}, {14336, 4096}, {4096, 14336}}};

}  // namespace

WorkloadList built_in_list(Device device, const Overrides& overrides) {
  const bool is_gpu = device != Device::cpu();
  const DType dtype = overrides.dtype.value_or(is_gpu ? DType::f16 : DType::f32);
  // Complex numbers have no convolutions and no activations.
  const bool is_real = !detail::is_complex(dtype);
  WorkloadList list;
  for (const std::int64_t batch : {1, 64}) {
    if (batch > 1 && !is_gpu) break;
    for (const auto& [channels, size, filters, window, stride] : resnet50) {
      const Convolution conv{batch,  channels,   size,       size,   filters, window,
                             window, window / 2, window / 2, stride, stride};
      if (is_real) {
        list.add(overrides.applied_to(
            {conv, dtype, {.bias = true, .activation = ActivationKind::relu}}));
      }
    }
  }
  const auto add_linear = [&](const auto& layers, std::int64_t tokens) {
    for (LinearLayer layer : layers) {
      if (!is_real) layer.epilogue.activation = ActivationKind::identity;
      list.add({Product{.m = layer.outputs, .n = tokens, .k = layer.inputs, .trans_a = 'T'}, dtype,
                layer.epilogue});
    }
  };
  add_linear(gpt2, is_gpu ? 1024 : 128);
  add_linear(llama, 1);
  add_linear(llama, is_gpu ? 2048 : 16);
  const std::int64_t images = is_gpu ? 64 : 4;
  for (const Layer& layer : {Layer{Layer::Name::max_pool, images, 64, 112, 112, 3, 2, 1},
                             Layer{Layer::Name::global_avg_pool, images, 2048, 7, 7},
                             Layer{Layer::Name::transpose, images, 64, 56, 56},
                             Layer{Layer::Name::softmax, 16 * images, 50257}}) {
    if (is_real) list.add(overrides.applied_to({layer, dtype}));
  }
  for (const Routine::Name name : {Routine::Name::nrm2, Routine::Name::dot, Routine::Name::axpy}) {
    list.add(
        {Routine{name, 1 << 20}, dtype == DType::f16 && !overrides.dtype ? DType::f32 : dtype});
  }
  return list;
}

}  // namespace gemmet::tools
