// rocBLAS through its wrapper: a workspace size query, its allocation, and then the calls.

#include <gemmet/vendor/hip_memory.hpp>
#include <gemmet/vendor/rocblas.hpp>
#include <iostream>
#include <vector>

namespace hip = gemmet::vendor::hip;
namespace rocblas = gemmet::vendor::rocblas;

int main() try {
  rocblas::initialize();
  const hip::Stream stream;
  rocblas::Handle handle{stream};

  constexpr std::int64_t n = 64;
  const std::vector<float> ones(n * n, 1);
  const hip::DeviceBuffer<float> a{ones.size()};
  const hip::DeviceBuffer<float> c{ones.size()};
  hip::upload(ones, a, stream);

  const auto work = [&] {
    rocblas::gemm(handle, {n, n, n}, {0.5, 0}, {a, n}, {a, n}, {c, n});
    return rocblas::asum(handle, n * n, c);
  };
  rocblas::SizeQuery query{handle};
  work();
  const hip::DeviceBuffer<std::byte> workspace{query.finish()};
  handle.set_workspace(workspace);

  const double sum = work();
  std::cout << "The elements of the product add up to " << sum << '\n';
  return sum == 0.5 * n * n * n ? 0 : 1;
} catch (const gemmet::Unavailable& absence) {
  std::cerr << absence.what() << '\n';
  return 77;
}
