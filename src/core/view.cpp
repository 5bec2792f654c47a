#include <algorithm>
#include <gemmet/allocator.hpp>
#include <gemmet/view.hpp>
#include <limits>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet {
namespace {

using detail::bytes_of;
using detail::refuse;

const void* advance(const void* address, std::int64_t elements, DType dtype) {
  return static_cast<const std::byte*>(address) + (elements * bytes_of(dtype));
}

const void* first_element(const void* storage, std::size_t bytes, const Layout& layout,
                          std::int64_t offset) {
  if (layout.element_count() == 0) return storage;
  if (storage == nullptr) refuse("storage", "is null");
  // Dividing first keeps the count within 63 bits for all but single bytes.
  const auto held = static_cast<std::int64_t>(
      std::min<std::size_t>(bytes / static_cast<std::size_t>(bytes_of(layout.dtype())),
                            std::numeric_limits<std::int64_t>::max() / 16));
  const detail::Reach reach = detail::reach_of(layout.shape(), layout.strides());
  if (offset < -reach.lowest || offset >= held - reach.highest) {
    refuse("storage", "holds {} elements, but shape {} with strides {} at offset {} leaves it",
           held, to_string(layout.shape()), to_string(layout.strides()), offset);
  }
  return advance(storage, offset, layout.dtype());
}

Layout at_address(const Layout& layout, const void* first, Device device) {
  const std::size_t alignment =
      detail::alignment_of(reinterpret_cast<std::uintptr_t>(first), Allocator::alignment);
  // std::complex is aligned like its parts, but a GPU loads it whole.
  const bool by_parts = detail::is_complex(layout.dtype()) && device.kind() == DeviceKind::cpu;
  const auto needed = static_cast<std::size_t>(bytes_of(layout.dtype()) / (by_parts ? 2 : 1));
  if (layout.element_count() > 0) {
    if (first == nullptr) refuse("storage", "is null");
    if (alignment < needed) {
      refuse("storage", "is aligned to {} bytes, but {} needs {}", alignment,
             to_string(layout.dtype()), needed);
    }
  }
  return {layout.dtype(), layout.shape(), layout.strides(), alignment};
}

int dimension(std::int64_t dim, int rank, std::string_view argument) {
  if (dim < -rank || dim >= rank) {
    refuse(argument, "a view of rank {} has no dimension {}", rank, dim);
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

/// Replaces a size of -1 by what the element count leaves for it.
Dims with_inferred_size(Dims shape, const Layout& source) {
  auto* const unknown = std::ranges::find(shape, -1);
  if (unknown == shape.end()) return shape;
  if (std::ranges::count_if(shape, [](std::int64_t size) { return size < 0; }) > 1) {
    refuse("shape", "{} has a negative size beside its -1", to_string(shape));
  }
  *unknown = 1;
  const std::int64_t known = Layout{source.dtype(), shape}.element_count();
  if (known == 0) refuse("shape", "a size of -1 is ambiguous beside a size of 0");
  *unknown = source.element_count() / known;
  return shape;
}

}  // namespace

ConstView::ConstView(Device device, const void* storage, std::size_t bytes, const Layout& layout,
                     std::int64_t offset)
    : ConstView(device, first_element(storage, bytes, layout, offset), layout) {}

ConstView::ConstView(Device device, const void* first, const Layout& layout)
    : layout_(at_address(layout, first, device)), data_(first), device_(device) {}

ConstView ConstView::derive(const Dims& shape, const Dims& strides, std::int64_t offset) const {
  const Layout layout{dtype(), shape, strides};
  ConstView view{device_, layout.element_count() > 0 ? advance(data_, offset, dtype()) : data_,
                 layout};
  view.conjugate_ = conjugate_;
  return view;
}

ConstView ConstView::t() const {
  if (rank() < 2) refuse("view", "shape {} has no two dimensions to swap", to_string(shape()));
  return permute(detail::column_major_order(rank()));
}

ConstView ConstView::h() const { return t().conj(); }

ConstView ConstView::conj() const {
  ConstView view = *this;
  view.conjugate_ = detail::is_complex(dtype()) && !conjugate_;
  return view;
}

ConstView ConstView::real() const {
  if (!detail::is_complex(dtype())) return *this;
  Dims of_parts = strides();
  for (int dim = 0; dim < rank(); ++dim) {
    // The stride of a size of 1, or of an empty view, may be anything, and must not overflow.
    if (shape()[dim] > 1 && layout_.element_count() > 0) of_parts[dim] *= 2;
  }
  return {device_, data_, Layout{detail::real_part_of(dtype()), shape(), of_parts}};
}

ConstView ConstView::imag() const {
  if (!detail::is_complex(dtype())) refuse("view", "{} has no imaginary part", to_string(dtype()));
  if (conjugate_) refuse("view", "is conjugated, so its imaginary parts lie in no memory");
  const ConstView parts = real();
  return parts.derive(parts.shape(), parts.strides(), 1);
}

ConstView ConstView::permute(const Dims& order) const {
  Dims from_start = order;
  for (std::int64_t& dim : from_start) dim = dimension(dim, rank(), "order");
  if (!std::ranges::is_permutation(from_start, detail::row_major_order(rank()))) {
    refuse("order", "{} must name each of {} dimensions once", to_string(order), rank());
  }
  return derive(detail::permuted(shape(), from_start), detail::permuted(strides(), from_start));
}

ConstView ConstView::slice(int dim, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  dim = dimension(dim, rank(), "dim");
  if (step == 0) refuse("step", "must not be 0");
  const std::int64_t size = shape()[dim];
  const bool in_range = step > 0 ? 0 <= begin && begin <= end && end <= size
                                 : -1 <= end && end <= begin && begin < size;
  if (!in_range) {
    refuse("begin, end", "{} to {} by {} does not lie within a size of {}", begin, end, step, size);
  }
  Dims new_shape = shape();
  Dims new_strides = strides();
  new_shape[dim] = begin == end ? 0 : 1 + ((end - begin - (step > 0 ? 1 : -1)) / step);
  if (new_shape[dim] > 1) new_strides[dim] *= step;
  return derive(new_shape, new_strides, new_shape[dim] > 0 ? begin * strides()[dim] : 0);
}

ConstView ConstView::select(int dim, std::int64_t index) const {
  dim = dimension(dim, rank(), "dim");
  const std::int64_t size = shape()[dim];
  if (index < -size || index >= size) {
    refuse("index", "{} does not lie within a size of {}", index, size);
  }
  return derive(detail::without(shape(), dim), detail::without(strides(), dim),
                (index < 0 ? index + size : index) * strides()[dim]);
}

ConstView ConstView::reshape(const Dims& shape) const {
  const Dims target = with_inferred_size(shape, layout_);
  if (Layout{dtype(), target}.element_count() != layout_.element_count()) {
    refuse("shape", "{} does not hold the {} elements of {}", to_string(shape),
           layout_.element_count(), to_string(layout_.shape()));
  }
  const auto new_strides = detail::reshaped_strides(layout_.shape(), strides(), target);
  if (!new_strides) {
    refuse("shape", "{} needs a copy of a view of shape {} with strides {}", to_string(shape),
           to_string(layout_.shape()), to_string(strides()));
  }
  return derive(target, *new_strides);
}

ConstView ConstView::broadcast_to(const Dims& shape) const {
  const auto new_strides = detail::broadcast_strides(layout_.shape(), strides(), shape);
  if (!new_strides) {
    refuse("shape", "{} does not broadcast to {}", to_string(layout_.shape()), to_string(shape));
  }
  return derive(shape, *new_strides);
}

}  // namespace gemmet
