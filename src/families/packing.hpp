#pragma once

// What the families with packed weights share.
//
// Packed weights are an operand of u8 `[matrices, format.bytes()]`, aligned to 16 bytes, which no
// work in a queue ever writes. Their order, if they have one, is i32 `[matrices, format.depth]` and
// contiguous: the column of the rows that each place multiplies, or -1 for padding. Without one,
// the depth is the rows' length.

#include "core/packed_format.hpp"
#include "plan/attributes.hpp"

namespace gemmet::detail {

struct Packing {
  PackedFormat format;
  /// Its bits are 0 if there is no packed gate.
  PackedFormat gate_format;
  /// Whether there is a gate whose format or order is not that of the weights.
  bool gate_differs = false;

  bool is_packed() const { return format.bits != 0; }
  void attributes(AttributeVisitor& visit);
};

}  // namespace gemmet::detail
