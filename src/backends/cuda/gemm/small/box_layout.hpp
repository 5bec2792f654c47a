#pragma once

// Lays out an operand's box in shared memory.

#include <array>
#include <optional>

#include "backends/cuda/gemm/small/params.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail::cuda {

/// A box's dimensions are the batch, the rows and the columns, in that order.
struct BoxDim {
  /// In a whole step, and in the last.
  int size = 1;
  int last_size = 1;
  std::int64_t stride = 0;
};
using BoxDims = std::array<BoxDim, 3>;
using BoxIndex = std::array<int, 3>;

/// How tiles read or write a box.
struct BoxAccess {
  /// The element that each lane of a warp takes at once.
  std::array<BoxIndex, 32> lanes{};
  /// How many such accesses a step makes.
  double count = 0;
  int element_bytes = 0;
  bool is_input = false;
};

struct BoxLayout {
  kernels::small::Box box{};
  int bytes = 0;
  /// The dimensions by their strides, innermost first. Those of one element come last.
  BoxIndex order{};
  /// Whether every run of every step begins on a 16-byte boundary.
  bool is_aligned = false;
};

/// Pads the box's lines and matrices where that saves more in bank conflicts than it costs.
/// `origin_strides` is the bitwise or of the strides that lead to a box. There is no layout for a
/// negative or a huge stride, nor for three dimensions of which none is contiguous.
std::optional<BoxLayout> lay_out_box(const Operand& operand, const BoxDims& dims,
                                     std::int64_t origin_strides, const BoxAccess& access);

}  // namespace gemmet::detail::cuda
