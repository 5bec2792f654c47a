// A blocked Cholesky factorisation, a = l l^T, in place on the first GPU or else the CPU.

#include <algorithm>
#include <cmath>
#include <gemmet/gemmet.hpp>
#include <iostream>
#include <vector>

namespace gm = gemmet;
namespace blas = gemmet::blas;

namespace {

gm::View block(const gm::View& a, std::int64_t top, std::int64_t bottom, std::int64_t left,
               std::int64_t right) {
  return a.slice(0, top, bottom).slice(1, left, right);
}

/// Leaves l in the lower triangle of a, and does not touch the upper.
void factorise(gm::Context& ctx, const gm::View& a, std::int64_t width) {
  const std::int64_t n = a.shape()[0];
  if (n == 1) {
    const gm::View pivot = a.reshape({1});
    return blas::scal(ctx, 1 / std::sqrt(blas::asum(ctx, pivot)), pivot);
  }
  for (std::int64_t begin = 0; begin < n; begin += width) {
    const std::int64_t end = std::min(begin + width, n);
    const gm::View diagonal = block(a, begin, end, begin, end);
    const gm::View below = block(a, end, n, begin, end);
    factorise(ctx, diagonal, std::max<std::int64_t>(width / 8, 1));
    blas::trsm(ctx, diagonal.t(), below,
               {.side = blas::Side::right, .triangle = blas::Triangle::upper});
    blas::syrk(ctx, below, block(a, end, n, end, n), {.alpha = -1, .beta = 1});
  }
}

}  // namespace

int main() try {
  // With a(i, j) = min(i, j) + 1, l is all ones.
  constexpr int n = 300;
  std::vector<double> values;
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < n; ++j) values.push_back(std::min(i, j) + 1);
  }

  gm::Context ctx;
  gm::Tensor a = ctx.upload(gm::ConstView{values, {n, n}});
  factorise(ctx, a, 64);
  ctx.download(a, gm::View{values, {n, n}});

  double error = 0;
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < n; ++j) error += std::abs(values[(i * n) + j] - (j <= i ? 1 : i + 1));
  }
  std::cout << "on " << to_string(ctx.device()) << ", the error is " << error << '\n';
  return error < 1e-9 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
