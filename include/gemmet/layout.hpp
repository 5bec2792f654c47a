#pragma once

#include <cstddef>
#include <cstdint>
#include <gemmet/dims.hpp>
#include <gemmet/dtype.hpp>
#include <gemmet/export.hpp>

namespace gemmet {

/// How an array is laid out in memory: dtype, shape, strides in elements, and the alignment in
/// bytes of its first element. It is checked when made, so that no size or offset derived from it
/// can overflow.
class GEMMET_API Layout {
 public:
  /// What malloc, operator new and every device allocator give at least.
  static constexpr std::size_t default_alignment = 16;

  /// Dense and row-major: the last dimension is contiguous. For images this is NCHW.
  Layout(DType dtype, const Dims& shape);
  /// Any strides, zero and negative too. The alignment is a power of two.
  Layout(DType dtype, const Dims& shape, const Dims& strides,
         std::size_t alignment = default_alignment);
  /// Dense matrices whose columns are contiguous. Batch dimensions stay outermost.
  static Layout column_major(DType dtype, const Dims& shape);
  /// Dense images or filters `[N, C, spatial...]` whose channels are contiguous: NHWC.
  static Layout channels_last(DType dtype, const Dims& shape);

  DType dtype() const noexcept { return dtype_; }
  int rank() const noexcept { return shape_.size(); }
  const Dims& shape() const noexcept { return shape_; }
  const Dims& strides() const noexcept { return strides_; }
  std::size_t alignment() const noexcept { return alignment_; }
  /// The product of the shape.
  std::int64_t element_count() const noexcept;
  /// The bytes from the lowest element to the end of the highest, gaps included.
  std::size_t span_bytes() const noexcept;

  friend bool operator==(const Layout&, const Layout&) = default;

 private:
  DType dtype_;
  Dims shape_;
  Dims strides_;
  std::size_t alignment_;
};

}  // namespace gemmet
