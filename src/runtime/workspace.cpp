#include "runtime/workspace.hpp"

#include <algorithm>
#include <gemmet/error.hpp>

namespace gemmet::detail {

std::byte* Workspace::reserve(std::size_t bytes, std::size_t limit, bool capturing) {
  if (bytes == 0) return nullptr;
  if (bytes > size_in_use()) {
    if (capturing) throw_under_capture("allocate workspace");
    // Some room to grow, so that a slowly growing problem does not reallocate at every call.
    const std::size_t roomy = std::clamp(size_in_use() + (size_in_use() / 2), bytes, limit);
    release();
    try {
      block_ = std::make_shared<Block>(source_, roomy);
    } catch (const OutOfMemory&) {
      if (roomy == bytes) throw;
      block_ = std::make_shared<Block>(source_, bytes);
    }
  }
  if (capturing && (seen_by_graphs_.empty() || seen_by_graphs_.back() != block_)) {
    seen_by_graphs_.push_back(block_);
  }
  return block_->data();
}

void Workspace::release() { block_.reset(); }

std::size_t Workspace::size_held() const {
  std::size_t bytes = size_in_use();
  for (const auto& block : seen_by_graphs_) {
    if (block != block_) bytes += block->size();
  }
  return bytes;
}

}  // namespace gemmet::detail
