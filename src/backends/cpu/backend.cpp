#include "backends/cpu/backend.hpp"

#include <omp.h>
#include <pthread.h>

#include <cstring>
#include <fstream>
#include <new>

#include "backends/cpu/candidates.hpp"
#include "core/errors.hpp"
#include "vendor/onednn.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Work on the CPU is done by the time its call returns, so there is nothing to queue.
class CpuQueue final : public Queue {
 public:
  NativeStream stream() const override { return nullptr; }
  void set_stream(NativeStream /*stream*/) override { refuse("stream", "the CPU has no streams"); }
  bool begin_work() override { return false; }
  void transfer(void* destination, const void* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  std::shared_ptr<const Marker> record() override { return nullptr; }
  void wait(const Marker& marker) override { marker.synchronize(); }
  bool is_capturing() const override { return false; }
  void synchronize() const override {}
};

class HostAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes) override {
    return ::operator new(bytes, std::align_val_t{alignment}, std::nothrow);
  }
  void deallocate(void* block, std::size_t /*bytes*/) noexcept override {
    ::operator delete(block, std::align_val_t{alignment});
  }
};

std::string processor_name() {
  std::ifstream info{"/proc/cpuinfo"};
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend(Device::cpu(), {.name = processor_name()}, candidate_table()) {
    // A forked child would wait for ever on OpenMP threads that it does not have.
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  }

  std::unique_ptr<Queue> make_queue(std::optional<NativeStream> borrowed) const override {
    auto queue = std::make_unique<CpuQueue>();
    if (borrowed && *borrowed != nullptr) queue->set_stream(*borrowed);
    return queue;
  }

  std::shared_ptr<Allocator> default_allocator() const override { return allocator_; }

 private:
  std::shared_ptr<Allocator> allocator_ = std::make_shared<HostAllocator>();
};

}  // namespace

std::unique_ptr<Backend> make_backend() { return std::make_unique<CpuBackend>(); }

std::vector<vendor::LibraryStatus> libraries() {
  return {vendor::openblas::status(), vendor::onednn::status()};
}

}  // namespace gemmet::detail::cpu
