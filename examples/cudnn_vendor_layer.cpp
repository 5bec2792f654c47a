// A convolution through cuDNN's wrappers, with the algorithm that cuDNN times as the fastest.

#include <gemmet/vendor/cuda_memory.hpp>
#include <gemmet/vendor/cudnn_operations.hpp>
#include <iostream>
#include <vector>

namespace cuda = gemmet::vendor::cuda;
namespace cudnn = gemmet::vendor::cudnn;

int main() try {
  if (!cuda::is_available() || !cudnn::is_available()) {
    std::cout << "there is no NVIDIA GPU, or no cuDNN\n";
    return 77;
  }
  const cuda::Stream stream;
  cudnn::Handle handle{stream};
  const cudnn::TensorDescriptor of_x{cudnn::DataType::f32, cudnn::Format::nchw, {1, 1, 3, 3}};
  const cudnn::TensorDescriptor of_y{cudnn::DataType::f32, cudnn::Format::nchw, {1, 1, 3, 3}};
  const cudnn::FilterDescriptor of_w{cudnn::DataType::f32, cudnn::Format::nchw, {1, 1, 3, 3}};
  std::vector<float> values(9, 1);
  const cuda::DeviceBuffer<float> x{9};
  const cuda::DeviceBuffer<float> w{9};
  const cuda::DeviceBuffer<float> y{9};
  cuda::upload(values, x, stream);
  cuda::upload(values, w, stream);

  const cudnn::ConvolutionDescriptor convolution{{.padding = 1}};
  const auto best = cudnn::find_algorithms(handle, {convolution, of_x, of_w, of_y}).at(0);
  const cuda::DeviceBuffer<std::byte> workspace{best.workspace_bytes};
  cudnn::convolve(handle, convolution, {of_x, x}, {of_w, w}, {of_y, y}, {best, workspace});

  cuda::download(y, values, stream);
  stream.synchronize();
  std::cout << "the middle is " << values[4] << '\n';
  return values[4] > 8.99F && values[4] < 9.01F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
