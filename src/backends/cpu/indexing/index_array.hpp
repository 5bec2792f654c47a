#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/operand.hpp"

namespace gemmet::detail::cpu {

/// The entries of an operand of i32 or i64.
class IndexArray {
 public:
  IndexArray(const Operand& operand, const std::byte* data)
      : data_(data), is_wide_(operand.dtype == DType::i64) {}

  std::int64_t operator[](std::int64_t offset) const {
    return is_wide_ ? reinterpret_cast<const std::int64_t*>(data_)[offset]
                    : reinterpret_cast<const std::int32_t*>(data_)[offset];
  }

 private:
  const std::byte* data_;
  bool is_wide_;
};

}  // namespace gemmet::detail::cpu
