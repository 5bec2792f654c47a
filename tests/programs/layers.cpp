// A user's program. It prints each plan with its source, and then a hash of all its results.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <random>
#include <vector>

namespace gm = gemmet;

int main(int argc, char** argv) try {
  gm::Context ctx{gm::Device::parse(argc > 1 ? argv[1] : "cpu")};
  std::vector<float> values(1 << 16);
  std::minstd_rand generator{1};
  for (float& value : values) value = std::uniform_real_distribution<float>{-1, 1}(generator);
  gm::Tensor pool = ctx.empty(gm::DType::f16, {values.size()});
  gm::copy(ctx, gm::ConstView{values}, pool);
  const auto input = [&](std::int64_t first, const gm::Dims& shape) {
    return pool.slice(0, first, first + gm::Layout{gm::DType::f16, shape}.element_count())
        .reshape(shape);
  };
  gm::Tensor product = ctx.empty(gm::DType::f16, {3, 40, 97});
  gm::Tensor planned = ctx.empty(gm::DType::f32, {32, 32});
  gm::Tensor image = ctx.empty(gm::Layout::channels_last(gm::DType::f16, {2, 32, 12, 12}));
  const gm::ConstView square = input(0, {32, 32});
  const gm::MatmulPlan plan{
      ctx, square.layout(), square.layout(), planned.layout(), {.alpha = gm::ScalarUse::none}};

  for (const gm::Explanation& explanation : gm::explain(ctx, [&] {
         for (int turn = 0; turn < 3; ++turn) {
           gm::matmul(ctx, input(1, {3, 40, 72}), input(9000, {97, 72}).t(), product,
                      {.bias = input(16, {97}), .activation = gm::Activation::elu(0.5)});
         }
         plan.run(ctx, square, square, planned);
         gm::conv(ctx, input(0, {2, 12, 12, 16}).permute({0, 3, 1, 2}),
                  input(8000, {32, 3, 3, 16}).permute({0, 3, 1, 2}), image,
                  {.bias = input(64, {32}), .activation = gm::Activation::relu(), .padding = 1});
       })) {
    std::cout << to_string(explanation.source) << ' ' << explanation.plan << '\n';
  }
  std::string bits;
  for (const gm::Tensor* result : {&product, &planned, &image}) {
    std::vector<float> on_host(result->layout().element_count());
    gm::copy(ctx, *result, gm::View{on_host, result->shape()});
    ctx.synchronize();
    bits.append(reinterpret_cast<const char*>(on_host.data()), on_host.size() * sizeof(float));
  }
  std::cout << std::hash<std::string>{}(bits) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
