#pragma once

#include <vector_types.h>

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
  T c{};
  T d{};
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
  double epsilon = 0;
  double root_of_epsilon = 0;
  void* workspace = nullptr;
  /// What a move takes when it has no a.
  uint4 pattern{};
  ActivationKind activation = ActivationKind::identity;
  Each<bool> conjugate;
};

}  // namespace gemmet::detail::cuda::kernels
