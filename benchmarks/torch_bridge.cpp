// Lets resnet_layers.py call gemmet's one-shot conv on PyTorch's tensors and stream.

#include <gemmet/gemmet.hpp>
#include <iostream>

namespace gm = gemmet;

/// Square f16 NHWC images and filters, with a bias and ReLU. Returns 0, or 1 after printing an
/// error.
extern "C" int conv_bias_relu(void* stream, void* x, void* w, void* bias, void* out, int batch,
                              int channels, int size, int filters, int window, int stride) try {
  gm::Context& ctx = gm::default_context(gm::Device::cuda());
  ctx.set_stream(stream);
  const auto view = [&](void* data, const gm::Dims& shape) {
    const gm::Layout layout = gm::Layout::channels_last(gm::DType::f16, shape);
    return gm::View{ctx.device(), data, layout.span_bytes(), layout};
  };
  const gm::ConstView image = view(x, {batch, channels, size, size});
  const gm::ConstView filter = view(w, {filters, channels, window, window});
  const gm::ConvOptions options{.bias = view(bias, {filters}),
                                .activation = gm::Activation::relu(),
                                .stride = stride,
                                .padding = window / 2};
  gm::conv(ctx, image, filter, view(out, gm::conv_shape(image.shape(), filter.shape(), options)),
           options);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
