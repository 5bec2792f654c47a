#pragma once

// Packed weights, from their plain codes, scales and zeros, and how far a device may round them.

#include <span>
#include <vector>

#include "reference/sums.hpp"

namespace gemmet::reference {

struct PackedWeight {
  int code;
  double scale;
  double zero;
};

enum class ZeroKind : std::uint8_t {
  /// All of the matrix's zeros are codes: (code - zero) * scale.
  code,
  /// The same, with any zeros.
  number,
  /// code * scale + zero.
  offset,
};

/// One output's weights, each with the error that `device` may give it beside rows of `dtype`.
std::vector<Expected> dequantised(std::span<const PackedWeight> row, int bits, ZeroKind zeros,
                                  Device device, DType dtype);

/// A sum of products whose factors have tolerances.
class InexactSum {
 public:
  [[gnu::always_inline]] void add(const Expected& x, const Expected& y) {
    sum_.add(x.value, y.value);
    if (x.tolerance > 0) slack_ += x.tolerance * (size_of(y.value) + y.tolerance);
    if (y.tolerance > 0) slack_ += y.tolerance * size_of(x.value);
  }

  /// For apply_epilogue.
  Sum total() const {
    Sum sum = sum_;
    if (slack_ > 0) {
      sum.size += slack_;
      sum.accumulation_error = slack_ / sum.size;
    }
    return sum;
  }

 private:
  Sum sum_;
  double slack_ = 0;
};

}  // namespace gemmet::reference
