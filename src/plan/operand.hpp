#pragma once

#include <cstdint>
#include <gemmet/layout.hpp>

namespace gemmet::detail {

/// The widest access that any plan makes. More alignment than this changes nothing.
inline constexpr std::int64_t vector_bytes = 16;

/// A view without its address.
struct Operand {
  bool present = false;
  DType dtype = DType::f32;
  bool conjugate = false;
  /// Of the first element, in bytes, up to vector_bytes.
  std::uint8_t alignment = 0;
  Dims shape;
  Dims strides;

  explicit operator bool() const { return present; }
  int rank() const { return shape.size(); }
  /// The size and the stride of a dimension that may be counted from the end. Both are 0 for an
  /// absent operand, which kernels take as a null pointer that never moves.
  std::int64_t size(int dim) const { return present ? shape[dim] : 0; }
  std::int64_t stride(int dim) const { return present ? strides[dim] : 0; }
  friend bool operator==(const Operand& left, const Operand& right) {
    return left.present == right.present &&
           (!left.present || (left.dtype == right.dtype && left.conjugate == right.conjugate &&
                              left.alignment == right.alignment && left.shape == right.shape &&
                              left.strides == right.strides));
  }
};

/// The bytes of the elements that an operand really has, not counting broadcast repeats.
double distinct_bytes(const Operand& operand);
/// Inserts a dimension of size 1 before `dim`, if the operand is present.
void unsqueeze(Operand& operand, int dim);

}  // namespace gemmet::detail
