#pragma once

#include <gemmet/gemmet.hpp>
#include <map>

namespace gemmet::test {

/// Counts the blocks that it hands out, and refuses those above a size, or one by its number. For
/// one thread.
class TestAllocator final : public Allocator {
 public:
  explicit TestAllocator(Device device) : source_(device) {}

  void* allocate(std::size_t bytes) override {
    if (bytes > most_bytes || requests++ == refused_request) return nullptr;
    Tensor block = source_.empty(DType::u8, {bytes});
    void* const address = block.data();
    blocks_.emplace(address, std::move(block));
    ++allocations;
    return address;
  }
  void deallocate(void* block, std::size_t /*bytes*/) noexcept override { blocks_.erase(block); }
  std::size_t live_blocks() const { return blocks_.size(); }

  std::size_t most_bytes = SIZE_MAX;
  int allocations = 0;
  int requests = 0;
  int refused_request = -1;

 private:
  Context source_;
  std::map<void*, Tensor> blocks_;
};

}  // namespace gemmet::test
