#pragma once

#include <gemmet/allocator.hpp>
#include <gemmet/vendor/buffers.hpp>

namespace gemmet::detail {

/// A GPU's default allocator, over one runtime's Allocation.
template <class Allocation>
class DeviceAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes) override {
    return Allocation{vendor::MemoryKind::device, bytes}.release();
  }
  void deallocate(void* block, std::size_t /*bytes*/) noexcept override {
    const Allocation freed{vendor::adopt, vendor::MemoryKind::device, block};
  }
};

}  // namespace gemmet::detail
