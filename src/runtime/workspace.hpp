#pragma once

#include <memory>
#include <vector>

#include "runtime/memory.hpp"

namespace gemmet::detail {

/// A Context's scratch memory. It grows on demand, and never frees what a graph has seen.
class Workspace {
 public:
  explicit Workspace(std::shared_ptr<MemorySource> source) : source_(std::move(source)) {}

  /// At least `bytes`, which is within `limit`. Under capture it throws rather than allocate.
  std::byte* reserve(std::size_t bytes, std::size_t limit, bool capturing);
  /// Gives up the block in use.
  void release();

  std::size_t size_in_use() const { return block_ ? block_->size() : 0; }
  std::size_t size_held() const;

 private:
  std::shared_ptr<MemorySource> source_;
  std::shared_ptr<Block> block_;
  std::vector<std::shared_ptr<Block>> seen_by_graphs_;
};

}  // namespace gemmet::detail
