#pragma once

#include <memory>
#include <utility>

#include "runtime/memory.hpp"

namespace gemmet::detail {

/// A framework's stream-ordered allocator, on a Context's stream.
class StreamPool {
 public:
  StreamPool() = default;
  StreamPool(const StreamPool&) = delete;
  StreamPool& operator=(const StreamPool&) = delete;
  virtual ~StreamPool() = default;

  /// Aligned as an Allocator's block is. It may be dropped once its work is enqueued, as only later
  /// work on the stream gets it next. Throws OutOfMemory.
  virtual std::shared_ptr<std::byte> borrow(std::size_t bytes) = 0;
  /// Whether it knows of the capture in progress, and keeps what is borrowed for that graph.
  virtual bool serves_capture(std::uint64_t id) = 0;
};

/// The scratch memory of a Context's ordinary calls. It grows on demand.
class Workspace {
 public:
  explicit Workspace(std::shared_ptr<MemorySource> source) : source_(std::move(source)) {}

  /// At least `bytes`, which is above 0 and within `limit`.
  std::byte* reserve(std::size_t bytes, std::size_t limit);
  void release();
  /// Of its own block, and not of a loan.
  std::size_t size_in_use() const { return size_; }

  /// Ends any loan. While there is a pool, all but the smallest needs are borrowed from that.
  void set_pool(StreamPool* pool);
  StreamPool* pool() const { return pool_; }
  /// At least `bytes` from the pool, until the next `set_pool`.
  std::byte* borrow(std::size_t bytes);
  /// A block for the caller to own, from the pool or else the Context's allocator.
  std::shared_ptr<std::byte> allocate(std::size_t bytes) const;

 private:
  void grow(std::size_t bytes);

  std::shared_ptr<MemorySource> source_;
  std::unique_ptr<Block> block_;
  std::size_t size_ = 0;
  StreamPool* pool_ = nullptr;
  std::shared_ptr<std::byte> loan_;
  std::size_t loan_size_ = 0;
};

}  // namespace gemmet::detail
