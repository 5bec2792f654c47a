#pragma once

#include <gemmet/grouped_matmul.hpp>

#include "reference/bounded.hpp"

namespace gemmet::reference {

/// The addends of each gradient's elements. The table of an absent operand is never added to.
struct GroupedGradientSums {
  Table<BoundedSum> dx;
  Table<BoundedSum> dw;
  Table<BoundedSum> dbias;
  Table<BoundedSum> dgate;
  Table<BoundedSum> dgate_bias;
  Table<BoundedSum> drow_weights;
  Table<BoundedSum> dresidual;
};

/// All views are on the host, and indices are in range.
GroupedGradientSums grouped_matmul_backward(const ConstView& x, const ConstView& w,
                                            const ConstView& ends, const ConstView& dout,
                                            const GroupedMatmulOptions& options);

}  // namespace gemmet::reference
