#pragma once

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/arithmetic_math.hpp"

namespace gemmet::detail::cuda::kernels {

/// Dimensions count from the innermost.
struct ArithmeticOperand {
  /// Null for the input that is a number, and for a unary operation's b.
  void* data = nullptr;
  std::int64_t strides[8]{};
  /// Whether each element's offset is its linear index.
  bool is_contiguous = false;
  bool conjugate = false;
};

struct ArithmeticParams {
  ArithmeticOperand a;
  ArithmeticOperand b;
  ArithmeticOperand out;
  /// The bytes of one accumulator.
  uint4 number{};
  Arithmetic operation = Arithmetic::add;
  Divisor sizes[8];
  int rank = 1;
  std::int64_t count = 0;
};

/// With `is_huge`, indices and offsets have 64 bits.
Launcher<ArithmeticParams> arithmetic_launcher(DType dtype, bool is_huge);
/// For up to two dimensions, with rows of whole, aligned vectors, a dense out and 32-bit offsets.
Launcher<ArithmeticParams> arithmetic_vectors_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
