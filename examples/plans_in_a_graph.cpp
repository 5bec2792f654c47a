// Layers as an inference engine runs them: planned once, with the filter prepacked, and
// replayed as one graph for each new input.

#include <array>
#include <gemmet/gemmet.hpp>
#include <iostream>

namespace gm = gemmet;

int main() try {
  gm::Context ctx;
  if (ctx.device().kind() == gm::DeviceKind::rocm) ctx = gm::Context{gm::Device::cpu()};
  gm::Tensor x = ctx.empty(gm::Layout::channels_last(gm::DType::f16, {1, 3, 32, 32}));
  gm::Tensor w = ctx.empty(gm::Layout::channels_last(gm::DType::f16, {16, 3, 3, 3}));
  gm::Tensor y = ctx.empty(gm::Layout::channels_last(gm::DType::f16, {1, 16, 16, 16}));
  gm::Tensor peaks = ctx.empty(gm::DType::f16, {1, 16});
  gm::fill(ctx, 0, x);
  gm::fill(ctx, 0.5, w);

  const gm::ConvPlanOptions options{
      .activation = gm::Activation::relu(), .stride = 2, .padding = 1};
  const gm::ConvPlan plan{ctx, x.layout(), w.layout(), y.layout(), options};
  const gm::Prepared filter = plan.prepare(ctx, w);  // Padded or reordered once.
  const auto layers = [&] {
    plan.run(ctx, x, filter, y);
    gm::global_max_pool(ctx, y, peaks);
  };
  const gm::Graph graph{ctx, layers};  // Calls layers() once, and then captures it.

  for (const float input : {1.0F, 2.0F}) {
    gm::fill(ctx, input, x);
    graph.launch(ctx);
    std::array<gm::Float16, 16> result{};
    ctx.download(peaks, gm::View{result, {1, 16}});
    std::cout << plan.name() << " of " << input << ": " << result[0] << '\n';
    if (result[0] != 13.5F * input) return 1;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
