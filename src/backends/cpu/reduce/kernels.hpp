#pragma once

// The inner loops of the reductions over axes. The dtype and the instruction set are chosen once,
// when they are looked up.

#include <cstddef>
#include <cstdint>

#include "families/reduce.hpp"

namespace gemmet::detail::cpu::over_axes {

inline constexpr std::int64_t most_outputs = 2048;
/// A step's number fits 16 bits.
inline constexpr std::int64_t most_steps = 1 << 15;

/// The partial results of neighbouring outputs. A value has up to 8 bytes.
struct States {
  std::byte* values;
  /// Only argmax uses them.
  std::int64_t* indices;
};

/// Up to `most_steps` elements for each of up to `most_outputs` outputs. Strides count elements.
struct Block {
  const std::byte* x;
  std::int64_t outputs;
  std::int64_t output_stride;
  std::int64_t steps;
  std::int64_t step_stride;
  /// argmax's index at the first step, and how it rises.
  std::int64_t index;
  std::int64_t index_step;
};

struct Settings {
  ReduceOp operation;
  DType dtype;
  /// A mean's divisor.
  double count;
};

struct Kernels {
  void (*start)(States states, std::int64_t count);
  /// For any strides, and vectorised along the steps where those are contiguous.
  void (*add_rows)(Settings settings, States states, Block block);
  /// For an output stride of 1.
  void (*add_columns)(Settings settings, States states, Block block);
  /// Takes `count` of `others` from `first` on, with `index` added to each one's index.
  void (*merge)(States states, States others, std::int64_t first, std::int64_t count,
                std::int64_t index);
  void (*store)(Settings settings, States states, std::int64_t count, std::byte* out,
                std::int64_t stride);
};

Kernels sum_kernels(DType x, DType out);
/// For amax, amin and argmax.
Kernels order_kernels(ReduceOp operation, DType x, DType out);

}  // namespace gemmet::detail::cpu::over_axes
