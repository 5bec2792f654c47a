// Autotunes a GEMM once, and saves the winner in a tuning store. Run it twice: the second run times
// nothing.

#include <gemmet/gemmet.hpp>
#include <iostream>

namespace gm = gemmet;

int main(int argc, char** argv) try {
  const std::string store = argc > 1 ? argv[1] : "plans.gemmet";
  gm::Context ctx{gm::devices().front(), {.tuning = {.enabled = true, .store = store}}};
  gm::Tensor a = ctx.empty(gm::DType::f32, {35, 300});
  gm::Tensor c = ctx.empty(gm::DType::f32, {35, 35});
  gm::fill(ctx, 1, a);

  const auto product = [&] { gm::matmul(ctx, a, a.t(), c); };
  const gm::Explanation choice = gm::explain(ctx, product).at(0);
  std::cout << to_string(choice) << '\n';
  return choice.is_stored && gm::blas::asum(ctx, c.reshape({-1})) == 35 * 35 * 300 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
