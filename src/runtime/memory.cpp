#include "runtime/memory.hpp"

#include <new>
#include <optional>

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

bool MemorySource::must_keep() const try {
  const DeviceScope scope{backend_};
  if (queue_->is_capturing()) return true;
  if (is_custom_) queue_->synchronize();
  return false;
} catch (const Error&) {
  return true;  // Work may still be using the block.
}

void MemorySource::release(void* block, std::size_t bytes) noexcept try {
  {
    const std::lock_guard lock{mutex_};
    if (queue_ != nullptr && (is_custom_ || saw_capture_) && must_keep()) {
      kept_.emplace_back(block, bytes);
      return;
    }
  }
  std::optional<DeviceScope> scope;
  try {
    scope.emplace(backend_);
  } catch (const Error&) {
    // The device is shut down or another process's. Only the vendor's allocator is ready for that.
    if (is_custom_) return;
  }
  allocator_->deallocate(block, bytes);
} catch (const std::exception&) {
  return;  // The host has no memory even to note the block down.
}

void MemorySource::set_stream(NativeStream stream) {
  const std::lock_guard lock{mutex_};
  queue_->set_stream(stream);
}

void MemorySource::detach() noexcept {
  std::unique_lock lock{mutex_};
  try {
    // The vendor's own allocator waits for the device itself.
    if (is_custom_) {
      const DeviceScope scope{backend_};
      if (!queue_->is_capturing()) queue_->synchronize();
    }
  } catch (const std::exception&) {
    kept_.clear();
  }
  queue_ = nullptr;
  const auto kept = std::exchange(kept_, {});
  lock.unlock();
  for (const auto& [block, bytes] : kept) release(block, bytes);
}

}  // namespace gemmet::detail
