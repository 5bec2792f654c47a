#pragma once

#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/dtype.hpp>

namespace gemmet::detail::cuda::kernels {

/// One value for each operand.
template <class T>
struct Each {
  T a{};
  T b{};
  T bias{};
  T residual{};
  T out{};
};

/// The address of an operand's lowest byte, and of the byte after its highest.
struct Span {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

/// A number, or the element at `address` if that is not null.
struct Factor {
  double real = 0;
  double imaginary = 0;
  const void* address = nullptr;
  DType dtype = DType::f32;
  bool conjugate = false;
};

/// out = activation(alpha * result + beta * out + bias + residual). An absent operand is null.
struct Formula {
  Each<void*> data;
  Factor alpha;
  Factor beta;
  double parameter = 0;
  ActivationKind activation = ActivationKind::identity;
  Each<bool> conjugate;
};

}  // namespace gemmet::detail::cuda::kernels
