#pragma once

#include <span>

#include "backends/common/slicing.hpp"
#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail::cpu {

/// A Slicing as the CPU walks it. A row is the part of one slice along its innermost dimension, and
/// a line has the same row of every slice.
struct Lines {
  explicit Lines(const IndexingProblem& given);

  /// Refuses the first index that is out of range.
  void check(const std::byte* indices) const;

  IndexingProblem problem;
  Slicing slicing;
  Slicing::Dim row;
  /// The other columns, which tell lines apart, and the product of their sizes.
  std::vector<Slicing::Dim> dims;
  std::int64_t count;
  /// Null unless the dtype is floating.
  LoadRow load_x = nullptr;
  LoadRow load_out = nullptr;
  StoreRow store_out = nullptr;
};

/// The offsets of an element, counted in row-major order. `size` is how many are left of the
/// innermost dimension from there on.
inline Slicing::Dim place_in(std::span<const Slicing::Dim> dims, std::int64_t element) {
  Slicing::Dim place;
  for (std::size_t dim = dims.size(); dim-- > 0;) {
    const std::int64_t at = dim == 0 ? element : element % dims[dim].size;
    if (dim > 0) element /= dims[dim].size;
    if (dim + 1 == dims.size()) place.size = dims[dim].size - at;
    place.table += at * dims[dim].table;
    place.slices += at * dims[dim].slices;
    place.indices += at * dims[dim].indices;
  }
  return place;
}

}  // namespace gemmet::detail::cpu
