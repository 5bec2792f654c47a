#include "runtime/workspace.hpp"

#include <algorithm>
#include <gemmet/error.hpp>

namespace gemmet::detail {

namespace {

/// Kept even when there is a pool, whose allocations cost the host microseconds. Reductions and
/// many of cuBLASLt's kernels need only a few bytes.
constexpr std::size_t small_bytes = std::size_t{64} << 10U;

}  // namespace

std::byte* Workspace::reserve(std::size_t bytes, std::size_t limit) {
  if (bytes <= size_) return block_->data();
  if (pool_ != nullptr && bytes > small_bytes) return borrow(bytes);
  // Some room to grow, so that a slowly growing problem does not reallocate at every call.
  const std::size_t roomy =
      std::clamp(pool_ != nullptr ? small_bytes : size_ + (size_ / 2), bytes, limit);
  try {
    grow(roomy);
  } catch (const OutOfMemory&) {
    if (pool_ != nullptr) return borrow(bytes);
    if (roomy == bytes) throw;
    grow(bytes);
  }
  return block_->data();
}

void Workspace::grow(std::size_t bytes) {
  release();
  block_ = std::make_unique<Block>(source_, bytes);
  size_ = bytes;
}

void Workspace::release() {
  size_ = 0;
  block_.reset();
}

void Workspace::set_pool(StreamPool* pool) {
  loan_size_ = 0;
  loan_.reset();
  pool_ = pool;
}

std::byte* Workspace::borrow(std::size_t bytes) {
  if (bytes > loan_size_) {
    set_pool(pool_);
    loan_ = pool_->borrow(bytes);
    loan_size_ = bytes;
  }
  return loan_.get();
}

std::shared_ptr<std::byte> Workspace::allocate(std::size_t bytes) const {
  if (pool_ != nullptr) return pool_->borrow(bytes);
  const auto block = std::make_shared<Block>(source_, bytes);
  return {block, block->data()};
}

}  // namespace gemmet::detail
