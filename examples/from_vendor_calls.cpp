// Functions with cuBLAS-style and cuDNN-style arguments, implemented with gemmet. They take raw
// pointers on any device, and here run on the CPU.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <vector>

namespace gm = gemmet;

namespace {

template <class T>
auto view_at(gm::Context& ctx, T* data, const gm::Layout& layout) {
  using View = std::conditional_t<std::is_const_v<T>, gm::ConstView, gm::View>;
  // Pass the allocation's true size if you know it, and gemmet checks the layout against it.
  return View{ctx.device(), data, layout.span_bytes(), layout};
}

gm::Layout matrix(bool transposed, int rows, int columns, int leading) {
  return {
      gm::DType::f32, {rows, columns}, transposed ? gm::Dims{leading, 1} : gm::Dims{1, leading}};
}

void sgemm(gm::Context& ctx, bool trans_a, bool trans_b, int m, int n, int k, float alpha,
           const float* a, int lda, const float* b, int ldb, float beta, float* c, int ldc) {
  gm::matmul(ctx, view_at(ctx, a, matrix(trans_a, m, k, lda)),
             view_at(ctx, b, matrix(trans_b, k, n, ldb)), view_at(ctx, c, matrix(false, m, n, ldc)),
             {.alpha = alpha, .beta = beta});
}

void conv_bias_relu(gm::Context& ctx, const gm::Dims& x_shape, const float* x,
                    const gm::Dims& w_shape, const float* w, const float* bias, float* y) {
  const auto nhwc = [](const gm::Dims& shape) {
    return gm::Layout::channels_last(gm::DType::f32, shape);
  };
  const gm::ConvOptions options{.bias = view_at(ctx, bias, {gm::DType::f32, {w_shape[0]}}),
                                .activation = gm::Activation::relu(),
                                .padding = 1};
  gm::conv(ctx, view_at(ctx, x, nhwc(x_shape)), view_at(ctx, w, nhwc(w_shape)),
           view_at(ctx, y, nhwc(gm::conv_shape(x_shape, w_shape, options))), options);
}

}  // namespace

int main() try {
  using Floats = std::vector<float>;
  gm::Context ctx{gm::Device::cpu()};
  const Floats a{1, 2, 3, 4, 5, 6};
  Floats c{1, 1, 1, 1};
  sgemm(ctx, true, false, 2, 2, 2, 1, a.data(), 3, a.data(), 2, 10, c.data(), 2);

  const Floats ones(9, 1);
  const Floats bias{-4};
  Floats y(4);
  conv_bias_relu(ctx, {1, 1, 1, 4}, a.data(), {1, 1, 3, 3}, ones.data(), bias.data(), y.data());

  std::cout << c[0] << ' ' << y[2] << '\n';
  return c == Floats{15, 24, 21, 42} && y == Floats{0, 2, 5, 3} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
