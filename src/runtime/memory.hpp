#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "plan/backend.hpp"

namespace gemmet::detail {

/// A Context's allocator, and the rule that no block goes back while queued work may use it.
/// Blocks share it, so it can outlive the Context.
class MemorySource {
 public:
  MemorySource(const Backend& backend, Queue& queue, std::shared_ptr<Allocator> custom);

  void* allocate(std::size_t bytes);
  void release(void* block, std::size_t bytes) noexcept;

  /// From now on, a block that is dropped during a capture is kept for the graph's sake.
  void note_capture() { saw_capture_.store(true, std::memory_order_relaxed); }
  /// Changes the queue's stream, which `release` may be reading on another thread.
  void set_stream(NativeStream stream);
  /// Called as the Context ends.
  void detach() noexcept;

 private:
  /// Whether a dropped block must wait for the end of the Context.
  bool must_keep() const;

  const Backend& backend_;
  bool is_custom_;
  std::shared_ptr<Allocator> allocator_;
  std::atomic<bool> saw_capture_ = false;
  std::mutex mutex_;
  Queue* queue_;
  /// What was dropped during a capture, or when the device did not answer.
  std::vector<std::pair<void*, std::size_t>> kept_;
};

/// One allocation.
class Block {
 public:
  Block(std::shared_ptr<MemorySource> source, std::size_t bytes)
      : source_(std::move(source)), bytes_(bytes), data_(source_->allocate(bytes)) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { source_->release(data_, bytes_); }

  std::byte* data() const { return static_cast<std::byte*>(data_); }
  std::size_t size() const { return bytes_; }

 private:
  std::shared_ptr<MemorySource> source_;
  std::size_t bytes_;
  void* data_;
};

}  // namespace gemmet::detail
