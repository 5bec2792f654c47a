// A convolution as an inference engine runs it: planned once, with its filter prepared once.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <vector>

namespace gm = gemmet;

int main() try {
  const gm::Layout image = gm::Layout::channels_last(gm::DType::f16, {1, 3, 32, 32});
  const gm::Layout filter = gm::Layout::channels_last(gm::DType::f16, {16, 3, 3, 3});
  const gm::Layout result = gm::Layout::channels_last(gm::DType::f16, {1, 16, 16, 16});
  const std::vector halves(static_cast<std::size_t>(image.element_count()), gm::Float16{0.5F});

  gm::Context ctx;
  const gm::Tensor x = ctx.upload(gm::ConstView{halves, image.shape(), image.strides()});
  const gm::Tensor w = ctx.upload(gm::ConstView{halves, filter.shape(), filter.strides()});
  gm::Tensor y = ctx.empty(result);

  const gm::ConvPlan plan{ctx,
                          image,
                          filter,
                          result,
                          {.activation = gm::Activation::relu(), .stride = 2, .padding = 1}};
  const gm::Prepared weights = plan.prepare(ctx, w);
  plan.run(ctx, x, weights, y);

  std::vector<gm::Float16> ys(static_cast<std::size_t>(result.element_count()));
  ctx.download(y, gm::View{ys, y.shape()});
  std::cout << plan.name() << ": corner " << ys.front() << ", inside " << ys.back() << '\n';
  return ys.front() == 3 && ys.back() == 6.75F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
