#pragma once

// One run's groups, and their rows cut into slabs. A slab has the rows of a tile.

#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/row_gemm/row_gemm.hpp"

namespace gemmet::detail::cpu {

struct Slab {
  std::int64_t group;
  std::int64_t row;
  std::int64_t rows;
};

class RowGroups {
 public:
  /// Refuses `ends` and `take` that are out of range.
  RowGroups(const RowGemm& gemm, const RowGemmExtras<std::byte*>& data);

  /// Of all groups together, and the first that belongs to none.
  std::int64_t used_rows() const { return has_ends_ ? start_of(groups_) : groups_ * rows_; }
  std::int64_t first_spare_row() const { return has_ends_ ? start_of(groups_) : rows_; }
  /// The row of a that a row of the product reads, if there is a `take`.
  std::int64_t taken(std::int64_t row) const { return take_[row * take_stride_]; }

  /// An empty group has no slab.
  std::int64_t count_slabs(std::int64_t height) const;

  /// Where a search ended. A worker's slabs mostly come in order, so the next starts there.
  struct Cursor {
    std::int64_t group = 0;
    std::int64_t first_slab = 0;
  };
  Slab slab_at(std::int64_t number, std::int64_t height, Cursor& cursor) const;

 private:
  std::int64_t start_of(std::int64_t group) const {
    return group == 0 ? 0 : ends_[(group - 1) * ends_stride_];
  }
  std::int64_t rows_of(std::int64_t group) const {
    return has_ends_ ? start_of(group + 1) - start_of(group) : rows_;
  }

  std::int64_t groups_;
  std::int64_t rows_;
  bool has_ends_;
  IndexArray ends_;
  std::int64_t ends_stride_;
  IndexArray take_;
  std::int64_t take_stride_;
};

}  // namespace gemmet::detail::cpu
