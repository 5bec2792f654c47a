// A linear layer as one GEMM with a bias and ReLU epilogue, on the first GPU or else the CPU.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <vector>

namespace gm = gemmet;

int main() try {
  const std::vector<float> xs{1, 2, 3, 4, 5, 6};
  const std::vector<float> ws{1, 0, -1, 1, 1, 1};
  const std::vector<float> bs{1, 10};
  std::vector<float> ys(4);

  gm::Context ctx;  // The first GPU, or else the CPU.
  const gm::Tensor x = ctx.upload(gm::ConstView{xs, {2, 3}});
  const gm::Tensor w = ctx.upload(gm::ConstView{ws, {2, 3}});
  const gm::Tensor b = ctx.upload(gm::ConstView{bs, {2}});
  gm::Tensor y = ctx.empty(gm::DType::f32, {2, 2});

  gm::matmul(ctx, x, w.t(), y, {.bias = b, .activation = gm::Activation::relu()});
  ctx.download(y, gm::View{ys, {2, 2}});

  std::cout << "on " << to_string(ctx.device()) << ':';
  for (const float value : ys) std::cout << ' ' << value;
  std::cout << '\n';
  return ys == std::vector<float>{0, 16, 0, 25} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
