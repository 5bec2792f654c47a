#include "runtime/memory.hpp"

#include <new>

#include "core/errors.hpp"

namespace gemmet::detail {

MemorySource::MemorySource(const Backend& backend, Queue& queue, std::shared_ptr<Allocator> custom)
    : backend_(backend),
      is_custom_(custom != nullptr),
      allocator_(custom ? std::move(custom) : backend.default_allocator()),
      queue_(&queue) {}

void* MemorySource::allocate(std::size_t bytes) {
  void* block = nullptr;
  try {
    block = allocator_->allocate(bytes);
  } catch (const std::bad_alloc&) {
    block = nullptr;
  }
  if (block == nullptr) {
    throw OutOfMemory(
        fmt::format("cannot allocate {} bytes on {}", bytes, to_string(backend_.device())));
  }
  if (reinterpret_cast<std::uintptr_t>(block) % Allocator::alignment != 0) {
    allocator_->deallocate(block, bytes);
    refuse("allocator", "returned a block that is not aligned to {} bytes", Allocator::alignment);
  }
  return block;
}

void MemorySource::release(void* block, std::size_t bytes) noexcept {
  try {
    const DeviceScope scope{backend_};
    {
      const std::lock_guard lock{mutex_};
      if (queue_ != nullptr && (is_custom_ || saw_capture_) && queue_->is_capturing()) {
        kept_for_graphs_.emplace_back(block, bytes);
        return;
      }
      if (queue_ != nullptr && is_custom_) queue_->synchronize();
    }
    allocator_->deallocate(block, bytes);
  } catch (const std::exception&) {
    // The device is lost, shut down or another process's. Its memory cannot be reused.
    return;
  }
}

void MemorySource::set_stream(NativeStream stream) {
  const std::lock_guard lock{mutex_};
  queue_->set_stream(stream);
}

void MemorySource::detach() noexcept {
  std::unique_lock lock{mutex_};
  try {
    const DeviceScope scope{backend_};
    if (is_custom_ && !queue_->is_capturing()) queue_->synchronize();
  } catch (const std::exception&) {
    kept_for_graphs_.clear();
  }
  queue_ = nullptr;
  const auto kept = std::exchange(kept_for_graphs_, {});
  lock.unlock();
  for (const auto& [block, bytes] : kept) release(block, bytes);
}

}  // namespace gemmet::detail
