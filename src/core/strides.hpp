#pragma once

// Arithmetic on shapes and strides. An "order" lists dimensions from outermost to contiguous.

#include <cstdint>
#include <gemmet/dims.hpp>
#include <optional>

namespace gemmet::detail {

Dims filled(int rank, std::int64_t value);
/// `dims` from index `begin` up to but not including `end`.
Dims part_of(const Dims& dims, int begin, int end);
Dims without(const Dims& dims, int index);
Dims joined(Dims front, const Dims& back);
Dims permuted(const Dims& dims, const Dims& order);

/// The product of the sizes. It cannot overflow for the shape of a Layout.
inline std::int64_t count_of(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// The index of the element at `position`, counting through `sizes` in row-major order.
inline Dims index_at(std::int64_t position, Dims sizes) {
  for (int dim = sizes.size() - 1; dim >= 0; --dim) {
    const std::int64_t size = sizes[dim];
    sizes[dim] = position % size;
    position /= size;
  }
  return sizes;
}

/// Moves to the next index in row-major order.
inline void advance(Dims& index, const Dims& sizes) {
  for (int dim = sizes.size() - 1; dim >= 0 && ++index[dim] == sizes[dim]; --dim) index[dim] = 0;
}

/// The offset of an index, which covers the strides from `first_dim` on.
inline std::int64_t offset_of(const Dims& index, const Dims& strides, int first_dim = 0) {
  std::int64_t offset = 0;
  for (int dim = 0; dim < index.size(); ++dim) offset += index[dim] * strides[first_dim + dim];
  return offset;
}

Dims row_major_order(int rank);
/// Row-major, except for the last two dimensions, which are swapped.
Dims column_major_order(int rank);
Dims channels_last_order(int rank);
/// The order that `strides` follow. Broadcast dimensions and those of size 1 come first.
Dims order_of(const Dims& shape, const Dims& strides);

/// Strides with no gaps. Throws if the elements are too many to count.
Dims dense_strides(const Dims& shape, const Dims& order);
/// The same strides, with those of dimensions of size 1 set to fit `order`.
Dims strides_in(const Dims& shape, Dims strides, const Dims& order);
/// Whether the elements fill a block of memory, in `order`.
bool is_dense(const Dims& shape, const Dims& strides, const Dims& order);
/// Like is_dense, but each outer stride may be padded, as a leading dimension is.
bool is_nested(const Dims& shape, const Dims& strides, const Dims& order);

/// The least and the greatest offset of any element from the first. The shape is not empty.
struct Reach {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};
inline Reach reach_of(const Dims& shape, const Dims& strides) {
  Reach reach;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const std::int64_t distance = (shape[dim] - 1) * strides[dim];
    (distance < 0 ? reach.lowest : reach.highest) += distance;
  }
  return reach;
}

/// Strides that show the same elements under `target`, if there are any. The counts are equal.
std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& target);
/// Strides that repeat the elements to fill `target`, if the shapes broadcast.
std::optional<Dims> broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target);

}  // namespace gemmet::detail
