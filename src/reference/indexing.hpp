#pragma once

// The reference for gather, scatter and rope. All views are on the host, and indices are in range.

#include <gemmet/indexing.hpp>
#include <gemmet/rope.hpp>
#include <map>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

Expected gather(const ConstView& x, const ConstView& indices, int axis, const Dims& index);

class Scatter {
 public:
  /// `out` holds what it did before the call.
  Scatter(const ConstView& x, const ConstView& indices, const ConstView& out,
          const ScatterOptions& options);
  Expected operator()(const Dims& index) const;

 private:
  ConstView x_;
  ConstView out_;
  int axis_;
  bool adds_;
  /// Where each index stands among the indices, in order.
  std::map<std::int64_t, std::vector<Dims>> places_;
};

/// rope and rope_and_append, for tokens of one shape.
class Rope {
 public:
  /// `page_size` matters only with a page table.
  Rope(const Dims& q, const ConstView& cos, const ConstView& sin,
       const RopeAndAppendOptions& options, std::int64_t page_size = 1);

  Expected out(const ConstView& q, const Dims& index) const;
  /// A cache holds what it did before the call. Of two tokens with one slot, the later counts.
  Expected k_cache(const ConstView& k, const ConstView& cache, const Dims& index) const;
  Expected v_cache(const ConstView& v, const ConstView& cache, const Dims& index) const;

 private:
  using Pair = std::pair<std::int64_t, std::int64_t>;

  ConstView cos_;
  ConstView sin_;
  bool interleaved_;
  /// By batch and row, but for padding.
  std::map<Pair, std::int64_t> positions_;
  /// Batch and row, by page and slot.
  std::map<Pair, Pair> tokens_;
};

}  // namespace gemmet::reference
