#include "backends/cuda/backend.hpp"

#include <gemmet/vendor/cuda_memory.hpp>

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/cuda/queue.hpp"
#include "families/attention.hpp"
#include "families/attention_backward.hpp"
#include "families/recorded.hpp"
#include "plan/device_allocator.hpp"
#include "vendor/cublas_api.hpp"
#include "vendor/cublaslt_api.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace runtime = vendor::cuda;

DeviceTraits traits_of(int index, const kernels::Target& target) {
  const runtime::DeviceProperties card = runtime::properties(index);
  // Dense 16-bit FLOPs of one SM in one cycle. Compute capabilities x.0 are the data-centre parts.
  const auto [major, minor, patch] = card.compute_capability;
  double per_cycle = 1024;
  if (minor == 0 && major >= 8 && major <= 10) per_cycle = major == 8 ? 2048 : 4096;
  // Real kernels reach about 80% of the memory's peak and 70% of the tensor cores'.
  return {.name = card.name,
          .bytes_per_second = 0.8 * card.bytes_per_second,
          .operations_per_second = 0.7 * card.clock_hertz * per_cycle * card.multiprocessors,
          .launch_seconds = 2e-6,
          .needs_alignment = true,
          .reads_gaps = true,
          .cache_bytes = card.l2_cache_bytes,
          .multiprocessors = card.multiprocessors,
          .architecture = (10 * major) + minor,
          .most_cluster_blocks = target.most_cluster_blocks};
}

}  // namespace

CudaBackend::CudaBackend(int index, const kernels::Target& target)
    : Backend(Device::cuda(index), traits_of(index, target), candidate_table()),
      target_(target),
      allocator_(std::make_shared<DeviceAllocator<runtime::Allocation>>()) {
  // cuDNN's plans are large, and a graph capture must still find every plan from its warm-up.
  cache().set_most_bytes(std::size_t{1} << 30U);
}

const kernels::Target& CudaBackend::kernel_target() const {
  if (!target_.has_kernels) throw Unsupported("gemmet's kernels were not built for this card");
  return target_;
}

std::unique_ptr<Queue> CudaBackend::make_queue(std::optional<NativeStream> borrowed) const {
  return std::make_unique<CudaQueue>(handles(), borrowed);
}

std::string CudaBackend::model() const {
  // A MIG slice has the whole card's name, and fewer SMs.
  return fmt::format("{}, {} SMs", traits().name, target_.multiprocessors);
}

std::string CudaBackend::libraries_for(const Problem& problem) const {
  const std::string blas = name_and_version(vendor::status_of<vendor::cublaslt::Api>("cublaslt"));
  if (problem.is<AttentionProblem>() || problem.is<AttentionBackwardProblem>()) {
    return name_and_version(cudnn_status());
  }
  return is_convolution(problem) ? blas + ", " + name_and_version(cudnn_status()) : blas;
}

int CudaBackend::enter() const { return runtime::enter_device(device().index()); }
void CudaBackend::leave(int previous) const noexcept {
  runtime::leave_device(device().index(), previous);
}

int device_count() { return runtime::device_count(); }

std::unique_ptr<Backend> make_backend(int index) {
  const runtime::DeviceScope scope{index};
  kernels::Target target;
  runtime::check(kernels::probe(index, target), "cudaFuncGetAttributes");
  return std::make_unique<CudaBackend>(index, target);
}

int device_of_managed(const void* address) {
  return runtime::device_of_memory(address).value_or(0);
}

std::vector<vendor::LibraryStatus> libraries() {
  return {vendor::status_of<vendor::cublas::Api>("cublas"),
          vendor::status_of<vendor::cublaslt::Api>("cublaslt"), cudnn_status()};
}

}  // namespace gemmet::detail::cuda
