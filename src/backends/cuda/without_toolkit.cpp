// Stands in for the rest of this folder in a build with no CUDA toolkit.

#include "backends/cuda/driver.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr const char* reason = "gemmet was built without the CUDA toolkit";

}  // namespace

int device_count() { throw Unavailable(reason); }
std::unique_ptr<Backend> make_backend(int /*index*/) { throw Unavailable(reason); }
int device_of_managed(const void* /*address*/) { return 0; }

std::vector<vendor::LibraryStatus> libraries() {
  return {{.name = "cublas", .reason = reason},
          {.name = "cublaslt", .reason = reason},
          {.name = "cudnn", .reason = reason}};
}

}  // namespace gemmet::detail::cuda
