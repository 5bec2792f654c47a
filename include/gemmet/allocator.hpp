#pragma once

#include <cstddef>
#include <gemmet/export.hpp>

namespace gemmet {

/// Where a Context takes its device memory from: tensors, prepared operands and workspace.
/// A captured graph's workspace comes from it only if cudaMalloc or hipMalloc is out of memory.
/// It is kept alive until the last block is returned, which may happen on any thread.
class GEMMET_API Allocator {
 public:
  /// Every block starts at a multiple of this.
  static constexpr std::size_t alignment = 256;

  Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  virtual ~Allocator() = default;

  /// `bytes` is never 0. With no memory left, throw OutOfMemory or std::bad_alloc, or return null.
  virtual void* allocate(std::size_t bytes) = 0;
  /// All work that the Context had enqueued has completed, so the block can be reused at once.
  virtual void deallocate(void* block, std::size_t bytes) noexcept = 0;
};

}  // namespace gemmet
