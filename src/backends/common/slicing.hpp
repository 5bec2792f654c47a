#pragma once

#include <cstdint>
#include <vector>

#include "families/indexing.hpp"

namespace gemmet::detail {

/// A gather or a scatter as a matrix of slices: a row for each position among the indices, and a
/// column for each element of a slice. Both sides are lists of merged dimensions, outermost first,
/// with none of size 1.
struct Slicing {
  struct Dim {
    std::int64_t size = 1;
    /// Strides. Those in the table and the slices count units.
    std::int64_t table = 0;
    std::int64_t slices = 0;
    std::int64_t indices = 0;
  };

  /// A unit is an element, or with `widest` up to so many bytes of neighbours, if every row of them
  /// is aligned for that.
  explicit Slicing(const IndexingProblem& problem, std::int64_t widest = 1);

  /// In row-major order, which decides the last of equal indices.
  std::vector<Dim> positions;
  /// The columns that memory has outside the positions, and those inside.
  std::vector<Dim> outer;
  std::vector<Dim> inner;
  /// The table's size and stride along the axis.
  std::int64_t bound;
  std::int64_t axis_stride;
  std::int64_t unit_bytes;
  /// The number of positions, and of columns.
  std::int64_t count;
  std::int64_t width;
  /// Whether exactly one of x and out is a conjugated view.
  bool conjugates;
};

/// The innermost dimension, or one of size 1 if there is none.
inline Slicing::Dim innermost(const std::vector<Slicing::Dim>& dims) {
  return dims.empty() ? Slicing::Dim{} : dims.back();
}

}  // namespace gemmet::detail
