#pragma once

// The epilogue as a kernel parameter. epilogue.cuh applies it, and bind.hpp fills it in.

#include <gemmet/activation.hpp>
#include <gemmet/dtype.hpp>

namespace gemmet::detail::cuda::kernels {

/// A scalar passed by value, or the element at `address` in device memory if that is not null.
struct Factor {
  double real = 0;
  double imaginary = 0;
  const void* address = nullptr;
  DType dtype = DType::f32;
  bool conjugate = false;
};

/// One value, such as a pointer or a stride, for each operand that an epilogue adds.
template <class T>
struct Addends {
  T bias{};
  T residual{};
  T out{};
};

/// out = activation(alpha * accumulator + beta * out + bias + residual).
struct Epilogue {
  /// An absent operand's is null.
  Addends<void*> data;
  Factor alpha;
  Factor beta;
  /// The activation's.
  double parameter = 0;
  ActivationKind activation = ActivationKind::identity;
  Addends<bool> conjugate;
};

}  // namespace gemmet::detail::cuda::kernels
