// A user's program: a product, a vendor's wrapper, and an exception from inside the library.

#include <array>
#include <gemmet/gemmet.hpp>
#include <gemmet/vendor/cublas.hpp>
#include <gemmet/vendor/cudnn.hpp>
#include <gemmet/vendor/rocblas.hpp>
#include <iostream>

int main() try {
  std::array<float, 4> a{1, 2, 3, 4};
  std::array<float, 4> c{};
  const gemmet::View matrix{a, {2, 2}};
  gemmet::Context ctx{gemmet::Device::cpu()};
  gemmet::matmul(ctx, matrix, matrix, gemmet::View{c, {2, 2}});
  std::cout << c[0] << ' ' << c[3] << '\n';
  static_cast<void>(gemmet::vendor::cublas::is_available());
  gemmet::matmul(ctx, matrix, matrix, matrix);
  return 1;
} catch (const gemmet::InvalidArgument& error) {
  std::cout << error.what() << '\n';
  return 0;
} catch (const std::exception&) {
  return 1;
}
