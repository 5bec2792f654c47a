#pragma once

#include <algorithm>
#include <gemmet/error.hpp>
#include <utility>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "tune/host_operands.hpp"

namespace gemmet::detail {

/// The memory of an operand of indices, from its lowest element on. `values_of()` gives them in
/// row-major order, and is called only if they are few enough.
template <class ValuesOf>
std::vector<std::byte> index_memory(const Operand& operand, const ValuesOf& values_of) {
  const std::size_t bytes = Layout{operand.dtype, operand.shape, operand.strides}.span_bytes();
  constexpr std::int64_t most = 1 << 26;
  if (std::cmp_greater(bytes, most) || count_of(operand.shape) > most) {
    throw OutOfMemory("its indices are too many to make up");
  }
  std::vector<std::byte> memory(bytes);
  const std::int64_t size = bytes_of(operand.dtype);
  const std::int64_t lowest = reach_of(operand.shape, operand.strides).lowest;
  Dims index = filled(operand.rank(), 0);
  for (const std::int64_t value : values_of()) {
    std::copy_n(encoded(static_cast<double>(value), operand.dtype).begin(), size,
                memory.begin() + ((offset_of(index, operand.strides) - lowest) * size));
    advance(index, operand.shape);
  }
  return memory;
}

}  // namespace gemmet::detail
