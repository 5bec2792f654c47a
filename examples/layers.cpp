// A layout conversion, pooling, softmax and BLAS, with no synchronisation until the end.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <vector>

namespace gm = gemmet;

int main() try {
  gm::Context ctx;
  if (ctx.device().kind() == gm::DeviceKind::rocm) ctx = gm::Context{gm::Device::cpu()};
  const std::vector<float> pixels(std::size_t{4} * 6 * 6, 3);
  const gm::Tensor nchw = ctx.upload(gm::ConstView{pixels, {1, 4, 6, 6}});

  gm::Tensor nhwc = ctx.empty(gm::Layout::channels_last(gm::DType::f16, nchw.shape()));
  gm::copy(ctx, nchw, nhwc);

  gm::Tensor y = ctx.empty(gm::DType::f16, {4});
  gm::global_avg_pool(ctx, nhwc, y.reshape({1, 4}));
  gm::softmax(ctx, y, y);

  gm::Tensor norm = ctx.empty(gm::DType::f32, {1});
  gm::blas::nrm2(ctx, y, norm);
  gm::blas::scal(ctx, norm, y);

  const double sum = gm::blas::asum(ctx, y);
  std::cout << sum << '\n';
  return sum == 0.5 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
