#include <algorithm>
#include <bit>
#include <gemmet/layout.hpp>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"

namespace gemmet {
namespace {

using detail::refuse;

// Far beyond any memory, and low enough that sums of a few spans stay within 64 bits.
constexpr std::int64_t byte_limit = std::int64_t{1} << 58U;

void check_geometry(DType dtype, const Dims& shape, const Dims& strides) {
  if (size_in_bits(dtype) == 0) refuse("dtype", "{} is no DType", static_cast<int>(dtype));
  if (strides.size() != shape.size()) {
    refuse("strides", "{} do not match shape {}", to_string(strides), to_string(shape));
  }
  const std::int64_t element_limit = byte_limit / detail::bytes_of(dtype);
  std::int64_t count = 1;
  std::int64_t span = 0;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] < 0) refuse("shape", "{} has a negative size", to_string(shape));
    if (shape[dim] <= 1) continue;
    if (__builtin_mul_overflow(count, shape[dim], &count) || count > element_limit) {
      refuse("shape", "{} has too many elements", to_string(shape));
    }
    std::int64_t distance = 0;
    if (__builtin_mul_overflow(shape[dim] - 1, strides[dim], &distance) ||
        distance > element_limit - span || distance < span - element_limit) {
      refuse("strides", "{} reach too far for shape {}", to_string(strides), to_string(shape));
    }
    span += std::abs(distance);
  }
}

}  // namespace

Layout::Layout(DType dtype, const Dims& shape)
    : Layout(dtype, shape, detail::dense_strides(shape, detail::row_major_order(shape.size()))) {}

Layout::Layout(DType dtype, const Dims& shape, const Dims& strides, std::size_t alignment)
    : dtype_(dtype), shape_(shape), strides_(strides), alignment_(alignment) {
  check_geometry(dtype, shape, strides);
  if (!std::has_single_bit(alignment)) refuse("alignment", "{} is no power of two", alignment);
}

Layout Layout::column_major(DType dtype, const Dims& shape) {
  return {dtype, shape, detail::dense_strides(shape, detail::column_major_order(shape.size()))};
}

Layout Layout::channels_last(DType dtype, const Dims& shape) {
  return {dtype, shape, detail::dense_strides(shape, detail::channels_last_order(shape.size()))};
}

std::int64_t Layout::element_count() const noexcept { return detail::count_of(shape_); }

std::size_t Layout::span_bytes() const noexcept {
  if (element_count() == 0) return 0;
  const detail::Reach reach = detail::reach_of(shape_, strides_);
  return static_cast<std::size_t>((reach.highest - reach.lowest + 1) * detail::bytes_of(dtype_));
}

}  // namespace gemmet
