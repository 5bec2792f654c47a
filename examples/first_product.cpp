// The shortest use: a GEMM on matrices in your own std::vectors, on the CPU, with no copy.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <vector>

namespace gm = gemmet;

int main() try {
  const std::vector<double> a{1, 2, 3, 4, 5, 6};
  const std::vector<double> b{1, 0, 0, 1, 1, 1};
  std::vector<double> c(4);

  gm::Context ctx{gm::Device::cpu()};
  gm::matmul(ctx, gm::ConstView{a, {2, 3}}, gm::ConstView{b, {3, 2}}, gm::View{c, {2, 2}});

  std::cout << c[0] << ' ' << c[1] << '\n' << c[2] << ' ' << c[3] << '\n';
  return c == std::vector<double>{4, 5, 10, 11} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
