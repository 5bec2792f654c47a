// cuBLAS and cuBLASLt through their wrappers, captured as one CUDA graph, with no NVIDIA header.

#include <gemmet/vendor/cublas.hpp>
#include <gemmet/vendor/cublaslt.hpp>
#include <gemmet/vendor/cuda_memory.hpp>
#include <iostream>
#include <vector>

namespace cuda = gemmet::vendor::cuda;
namespace cublas = gemmet::vendor::cublas;
namespace lt = gemmet::vendor::cublaslt;

int main() try {
  if (!cuda::is_available()) {
    std::cout << "there is no NVIDIA GPU\n";
    return 77;
  }
  constexpr std::size_t n = 64;
  const cuda::Stream stream;
  const cuda::DeviceBuffer<float> ones{n * n};
  const cuda::DeviceBuffer<float> product{n * n};
  const cuda::DeviceBuffer<float> sum{1};
  const cuda::DeviceBuffer<std::byte> workspace{std::size_t{32} << 20U};
  const std::vector<float> host(n * n, 1);
  cuda::upload(host, ones, stream);

  const lt::Handle lt_handle;
  lt::MatmulDescriptor descriptor{{.epilogue = lt::Epilogue::bias}};
  descriptor.set_bias(ones);
  const auto square = [] { return lt::MatrixLayout{{.rows = n, .columns = n}}; };
  const lt::Layouts layouts{square(), square(), square(), square()};
  const lt::Algorithm algorithm =
      lt::heuristic(lt_handle, descriptor, layouts, lt::Preference{{workspace.size_bytes()}}).at(0);

  cublas::Handle handle{stream};
  handle.set_workspace(workspace);

  const auto enqueue = [&] {
    lt::matmul(lt_handle, descriptor, layouts, algorithm, {1, 0},
               {ones, ones, product, product, workspace}, stream);
    cublas::gemm(handle, {n, n, n, cublas::Operation::transpose}, {1, 1}, {ones, n}, {ones, n},
                 {product, n});
    cublas::asum(handle, n * n, product, sum);  // Into a span, so it does not wait.
  };
  const cuda::Graph graph{stream, enqueue};
  graph.launch(stream);

  std::vector<float> result(1);
  cuda::download(sum, result, stream);
  stream.synchronize();
  std::cout << "cuBLAS " << to_string(cublas::version()) << " gives " << result[0] << '\n';
  return result[0] == n * n * ((2 * n) + 1) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
