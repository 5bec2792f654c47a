#pragma once

// All arithmetic on the CPU that OpenBLAS does not do. It works on lines: evenly spaced elements
// of an operand, which are widened into a contiguous buffer of the accumulator's dtype.
// The dtype and the instruction set are chosen once, when a function is looked up.

#include <array>
#include <cstddef>
#include <cstdint>

#include "plan/plan.hpp"

namespace gemmet::detail::cpu {

/// The most elements that are handled at once where a buffer is on the stack.
inline constexpr std::int64_t line_capacity = 512;

struct LineBuffer {  // Left uninitialised: it is always written first.
  std::byte* data() { return bytes.data(); }
  alignas(64) std::array<std::byte, line_capacity * sizeof(std::complex<double>)> bytes;
};

/// Strides count elements.
using Widen = void (*)(const std::byte* first, std::int64_t stride, std::int64_t count,
                       std::byte* wide);
Widen widener(const Operand& operand);

using Narrow = void (*)(const std::byte* wide, std::int64_t count, std::byte* first,
                        std::int64_t stride);
Narrow narrower(const Operand& operand);

/// Copies elements as they are.
using Move = void (*)(const std::byte* source, std::int64_t source_stride, std::int64_t count,
                      std::byte* destination, std::int64_t destination_stride);
Move mover(DType dtype);

/// sum[i] += x[i] * y[i], on wide values.
using MultiplyAdd = void (*)(const std::byte* x, const std::byte* y, std::int64_t count,
                             std::byte* sum);
MultiplyAdd multiply_adder(DType wide);

/// On wide values. `results` may be `values`.
using Activate = void (*)(Activation activation, const std::byte* values, std::int64_t count,
                          std::byte* results);
Activate activator(DType wide);

}  // namespace gemmet::detail::cpu
