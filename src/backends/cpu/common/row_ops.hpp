#pragma once

// Vectorised operations on rows. A row is any run of evenly spaced elements of an operand. It is
// loaded into a contiguous buffer of the accumulator's dtype, worked on there, and stored.
// The dtype and the instruction set are chosen once, when a function is looked up.

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <gemmet/activation.hpp>

#include "plan/operand.hpp"

namespace gemmet::detail::cpu {

/// The most elements that are handled at once where a buffer is on the stack.
inline constexpr std::int64_t row_capacity = 512;

struct RowBuffer {  // Left uninitialised: it is always written first.
  std::byte* data() { return bytes.data(); }
  alignas(64) std::array<std::byte, row_capacity * sizeof(std::complex<double>)> bytes;
};

/// Strides count elements.
using LoadRow = void (*)(const std::byte* first, std::int64_t stride, std::int64_t count,
                         std::byte* buffer);
using StoreRow = void (*)(const std::byte* buffer, std::int64_t count, std::byte* first,
                          std::int64_t stride);
/// For a float or complex operand of 16 bits or more. Both apply its conjugation.
LoadRow row_loader(const Operand& operand);
StoreRow row_storer(const Operand& operand);

/// Copies elements bit for bit.
using CopyRow = void (*)(const std::byte* source, std::int64_t source_stride, std::int64_t count,
                         std::byte* destination, std::int64_t destination_stride);
CopyRow row_copier(DType dtype);

/// sum[i] += x[i] * y[i], on buffers.
using MultiplyAddRow = void (*)(const std::byte* x, const std::byte* y, std::int64_t count,
                                std::byte* sum);
MultiplyAddRow row_multiply_adder(DType accumulator);

/// On buffers. `results` may be `values`.
using ActivateRow = void (*)(Activation activation, const std::byte* values, std::int64_t count,
                             std::byte* results);
ActivateRow row_activator(DType accumulator);

}  // namespace gemmet::detail::cpu
