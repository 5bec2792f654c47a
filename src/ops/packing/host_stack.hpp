#pragma once

#include <gemmet/context.hpp>
#include <string_view>

#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail {

/// Refuses an array that is neither on the host nor on the device of `ctx`.
void check_reachable(const Context& ctx, const ConstView& view, std::string_view name);
/// Refuses all but f16, bf16, f32 and f64.
void check_floats(const ConstView& view, std::string_view name);
/// Refuses all but a reachable matrix or stack. `dims` names the dimensions of a matrix.
void check_matrices(const Context& ctx, const ConstView& view, std::string_view name,
                    std::string_view dims);

/// A matrix as a stack of one, or a stack as it is.
ConstView as_stack(const ConstView& view);

/// A stack of matrices that the host can read: the caller's own, or a copy of the device's.
class HostStack {
 public:
  HostStack(Context& ctx, const ConstView& matrices);

  DType dtype() const { return dtype_; }
  std::int64_t matrices() const { return shape_[0]; }
  std::int64_t rows() const { return shape_[1]; }
  std::int64_t columns() const { return shape_[2]; }
  /// In elements.
  std::int64_t row_stride() const { return strides_[1]; }
  std::int64_t column_stride() const { return strides_[2]; }

  template <class T>
  const T* row(std::int64_t matrix, std::int64_t index) const {
    return static_cast<const T*>(first_) + (matrix * strides_[0]) + (index * strides_[1]);
  }
  /// A row of floats of any dtype. f64 is rounded.
  void read(std::int64_t matrix, std::int64_t index, float* values) const;

 private:
  Tensor copy_;
  const void* first_;
  DType dtype_;
  std::array<std::int64_t, 3> shape_{};
  std::array<std::int64_t, 3> strides_{};
  cpu::LoadRow load_ = nullptr;
};

}  // namespace gemmet::detail
