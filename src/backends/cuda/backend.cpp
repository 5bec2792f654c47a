#include "backends/cuda/backend.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/cuda/queue.hpp"
#include "vendor/cublas.hpp"
#include "vendor/cublaslt.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace runtime = vendor::cuda;

class DeviceAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes) override { return runtime::allocate(bytes); }
  void deallocate(void* block, std::size_t /*bytes*/) noexcept override { runtime::release(block); }
};

DeviceTraits traits_of(int index) {
  const auto attribute = [index](cudaDeviceAttr name) {
    return static_cast<double>(runtime::attribute(name, index));
  };
  // Dense 16-bit operations of one multiprocessor in one cycle. The x.0 parts are for data centres.
  const bool is_data_centre = attribute(cudaDevAttrComputeCapabilityMinor) == 0;
  const double major = attribute(cudaDevAttrComputeCapabilityMajor);
  double per_cycle = 1024;
  if (is_data_centre && major >= 8 && major <= 10) per_cycle = major == 8 ? 2048 : 4096;
  const double bus_bytes = attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  // Real kernels reach about 80% of the memory's peak and 70% of the tensor cores'.
  return {.name = runtime::device_name(index),
          .bytes_per_second = 0.8 * 2e3 * attribute(cudaDevAttrMemoryClockRate) * bus_bytes,
          .operations_per_second = 0.7 * 1e3 * attribute(cudaDevAttrClockRate) * per_cycle *
                                   attribute(cudaDevAttrMultiProcessorCount),
          .launch_seconds = 2e-6,
          .needs_alignment = true};
}

}  // namespace

CudaBackend::CudaBackend(int index, const kernels::Target& target)
    : Backend(Device::cuda(index), traits_of(index), candidate_table()),
      target_(target),
      allocator_(std::make_shared<DeviceAllocator>()) {}

const kernels::Target& CudaBackend::kernel_target() const {
  if (!target_.has_kernels) throw Unsupported("gemmet's kernels were not built for this card");
  return target_;
}

std::unique_ptr<Queue> CudaBackend::make_queue(std::optional<NativeStream> borrowed) const {
  return std::make_unique<CudaQueue>(borrowed);
}

int CudaBackend::enter() const {
  const int previous = runtime::current_device();
  if (previous != device().index()) runtime::set_device(device().index());
  return previous;
}

void CudaBackend::leave(int previous) const noexcept {
  if (previous != device().index()) runtime::restore_device(previous);
}

int device_count() { return runtime::device_count(); }

std::unique_ptr<Backend> make_backend(int index) {
  const int previous = runtime::current_device();
  runtime::set_device(index);
  const kernels::Target target = kernels::probe(index);
  if (previous != index) runtime::restore_device(previous);
  return std::make_unique<CudaBackend>(index, target);
}

std::vector<vendor::LibraryStatus> libraries() {
  return {vendor::status_of<vendor::cublas::Api>("cublas"),
          vendor::status_of<vendor::cublaslt::Api>("cublaslt"), cudnn_status()};
}

}  // namespace gemmet::detail::cuda
