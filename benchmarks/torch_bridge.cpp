// Lets the Python benchmarks make gemmet's one-shot calls on PyTorch's tensors and stream.
// Each returns 0, or 1 after printing an error.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <string_view>

namespace gm = gemmet;

/// Square f16 NHWC images and filters, with a bias and ReLU.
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

/// softmax, log_softmax, layer_norm or rms_norm on dense rows.
extern "C" int on_rows(void* stream, void* x, void* scale, void* bias, void* out, const char* name,
                       int element_bytes, int rows, int columns) try {
  gm::Context& ctx = gm::default_context(gm::Device::cuda());
  ctx.set_stream(stream);
  const auto view = [&](void* data, int own_rows) {
    const gm::Layout layout{element_bytes == 2 ? gm::DType::f16 : gm::DType::f32,
                            {own_rows, columns}};
    return gm::View{ctx.device(), data, layout.span_bytes(), layout};
  };
  const std::string_view operation = name;
  if (operation == "layer_norm") {
    gm::layer_norm(ctx, view(x, rows), view(out, rows), {view(scale, 1), view(bias, 1)});
  } else if (operation == "rms_norm") {
    gm::rms_norm(ctx, view(x, rows), view(out, rows), {view(scale, 1)});
  } else {
    (operation == "softmax" ? gm::softmax : gm::log_softmax)(ctx, view(x, rows), view(out, rows),
                                                             {});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
