#pragma once

#include <cstdint>

namespace gemmet::detail {

/// What dout is multiplied by, in terms of the forward call's inputs x and y.
enum class Derivative : std::uint8_t {
  one,
  /// activation'(x), times y if there is one.
  activation,
  /// activation(x)
  activated,
  /// 1 / x, which is also that of log(x).
  reciprocal,
  /// -y / x^2, of y / x.
  divisor,
  /// Of maximum(x, y) and minimum(x, y).
  maximum,
  minimum,
  exp,
  sqrt,
  rsqrt,
  /// 1 where x equals y, and else 0.
  equal,
};

}  // namespace gemmet::detail
