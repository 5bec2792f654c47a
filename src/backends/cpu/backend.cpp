#include "backends/cpu/backend.hpp"

#include <malloc.h>
#include <omp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <fstream>
#include <new>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/common/thread_team.hpp"
#include "core/errors.hpp"
#include "families/recorded.hpp"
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
  std::function<double()> timed(std::function<void()> work) override {
    return [work = std::move(work)] {
      const auto start = std::chrono::steady_clock::now();
      work();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
  }
  bool is_capturing() const override { return false; }
  void synchronize() const override {}
};

class HostAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes) override {
    void* const block = ::operator new(bytes, std::align_val_t{alignment}, std::nothrow);
    // With 4 KiB pages, faulting in a new workspace takes half as long as a convolution.
    constexpr std::size_t huge_page = std::size_t{2} << 20U;
    void* first = block;
    if (block != nullptr && std::align(huge_page, 2 * huge_page, first, bytes) != nullptr) {
      madvise(first, bytes, MADV_HUGEPAGE);
    }
    return block;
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

std::size_t cache_bytes() {
  // Servers report the sum over all their dies, of which a thread reaches one.
  constexpr long most = 32L << 20U;
  const long reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return static_cast<std::size_t>(reported > 0 ? std::min(reported, most) : most);
}

/// Null until the CPU is used.
std::atomic<std::mutex*> timing_mutex = nullptr;

/// A forked child would wait for ever on OpenMP threads that it does not have, whoever started
/// them.
void before_fork() { omp_pause_resource_all(omp_pause_soft); }

/// A tuner runs the user's callbacks under this lock, so it cannot hold a ForkGuard.
void in_child() {
  if (timing_mutex != nullptr) std::construct_at(timing_mutex.load());
}

[[maybe_unused]] const int registered = pthread_atfork(before_fork, nullptr, in_child);

class CpuBackend final : public Backend {
 public:
  CpuBackend()
      : Backend(Device::cpu(), {.name = processor_name(), .cache_bytes = cache_bytes()},
                candidate_table()) {
    // A back end is made under a ForkGuard, so no child finds these statics half initialised.
    thread_count();
#ifdef __x86_64__
    has_avx2();
#endif
    timing_mutex = &timing();
  }

  std::unique_ptr<Queue> make_queue(std::optional<NativeStream> borrowed) const override {
    auto queue = std::make_unique<CpuQueue>();
    if (borrowed && *borrowed != nullptr) queue->set_stream(*borrowed);
    return queue;
  }

  std::shared_ptr<Allocator> default_allocator() const override { return allocator_; }

  void release_caches() const override {
    vendor::onednn::clear_cache();
#ifdef __GLIBC__
    malloc_trim(0);  // Plans are many small blocks, whose pages the heap would keep.
#endif
  }

  std::string model() const override {
    return fmt::format("{}, {} threads", traits().name, thread_count());
  }

  std::string libraries_for(const Problem& problem) const override {
    const std::string blas = name_and_version(vendor::openblas::status());
    return is_convolution(problem) ? blas + ", " + name_and_version(vendor::onednn::status())
                                   : blas;
  }

  /// Linux overcommits, so asking for too much would bring the OOM killer and not a refusal.
  std::size_t spare_bytes() const override {
    std::ifstream info{"/proc/meminfo"};
    std::size_t kibibytes = 0;
    for (std::string word; info >> word;) {
      if (word == "MemAvailable:" && info >> kibibytes) return kibibytes / 4 * 3 * 1024;
    }
    return SIZE_MAX;
  }

 private:
  std::shared_ptr<Allocator> allocator_ = std::make_shared<HostAllocator>();
};

}  // namespace

std::unique_ptr<Backend> make_backend() { return std::make_unique<CpuBackend>(); }

std::vector<vendor::LibraryStatus> libraries() {
  return {vendor::openblas::status(), vendor::onednn::status()};
}

}  // namespace gemmet::detail::cpu
