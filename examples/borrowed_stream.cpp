// gemmet inside a program that has its own stream and memory: on NVIDIA, or else on the host.

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <numeric>
#include <span>
#include <vector>

#ifdef GEMMET_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace gm = gemmet;

namespace {

constexpr std::size_t count = 16;

/// `matrix` is 4 by 4 and column-major. Its top right block becomes the square of its top left.
void square_block(gm::Device device, gm::NativeStream stream, float* matrix) {
  gm::Context& ctx = gm::default_context(device);
  ctx.set_stream(stream);
  const gm::Layout layout = gm::Layout::column_major(gm::DType::f32, {4, 4});
  const gm::View top = gm::View{device, matrix, count * sizeof(float), layout}.slice(0, 0, 2);
  const gm::ConstView left = top.slice(1, 0, 2);
  gm::matmul(ctx, left, left, top.slice(1, 2, 4));
}

#ifdef GEMMET_HAS_CUDA
void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void run_on_cuda(std::span<float> host) {
  cudaStream_t stream = nullptr;
  void* memory = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMallocAsync(&memory, host.size_bytes(), stream));
  check(cudaMemcpyAsync(memory, host.data(), host.size_bytes(), cudaMemcpyDefault, stream));
  square_block(gm::Device::cuda(), stream, static_cast<float*>(memory));
  check(cudaMemcpyAsync(host.data(), memory, host.size_bytes(), cudaMemcpyDefault, stream));
  check(cudaFreeAsync(memory, stream));
  check(cudaStreamSynchronize(stream));
  // Detach the stream before it is destroyed, as the Context only borrows it.
  gm::default_context(gm::Device::cuda()).set_stream(nullptr);
  check(cudaStreamDestroy(stream));
}
#endif

void run(std::span<float> host) {
#ifdef GEMMET_HAS_CUDA
  if (gm::devices().front() == gm::Device::cuda()) return run_on_cuda(host);
#endif
  square_block(gm::Device::cpu(), nullptr, host.data());
}

}  // namespace

int main() try {
  std::vector<float> matrix(count);
  std::iota(matrix.begin(), matrix.end(), 0.0F);
  run(matrix);
  const std::vector<float> block{matrix[8], matrix[12], matrix[9], matrix[13]};
  std::cout << block[0] << ' ' << block[1] << '\n' << block[2] << ' ' << block[3] << '\n';
  return block == std::vector<float>{4, 20, 5, 29} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
