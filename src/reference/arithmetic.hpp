#pragma once

// The reference for element-wise arithmetic, on values that `read` gave.

#include <cstdint>
#include <string_view>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// `operation` is the public function's name. A unary one ignores b. With an integer dtype the
/// values must be below 2^53, where a double holds them.
Expected arithmetic(std::string_view operation, Value a, Value b, DType dtype);
/// For integers of any size.
std::int64_t integer_arithmetic(std::string_view operation, std::int64_t a, std::int64_t b,
                                DType dtype);

}  // namespace gemmet::reference
