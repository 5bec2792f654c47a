#include "core/strides.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "core/errors.hpp"

namespace gemmet {

std::string to_string(const Dims& dims) { return fmt::format("({})", fmt::join(dims, ", ")); }

namespace detail {

void throw_rank_too_high() { refuse("shape", "has more than {} dimensions", max_rank); }

void throw_integer_too_large(std::uint64_t value) {
  refuse("shape", "{} does not fit a signed 64-bit integer", value);
}

void throw_no_such_index(std::int64_t index, int size) {
  refuse("index", "{} names none of {} dimensions", index, size);
}

Dims filled(int rank, std::int64_t value) {
  Dims dims;
  for (int dim = 0; dim < rank; ++dim) dims.push_back(value);
  return dims;
}

Dims part_of(const Dims& dims, int begin, int end) {
  Dims part;
  for (int dim = begin; dim < end; ++dim) part.push_back(dims[dim]);
  return part;
}

Dims without(const Dims& dims, int index) {
  return joined(part_of(dims, 0, index), part_of(dims, index + 1, dims.size()));
}

Dims joined(Dims front, const Dims& back) {
  for (const std::int64_t value : back) front.push_back(value);
  return front;
}

Dims permuted(const Dims& dims, const Dims& order) {
  Dims result;
  for (const std::int64_t dim : order) result.push_back(dims[static_cast<int>(dim)]);
  return result;
}

Dims row_major_order(int rank) {
  Dims order;
  for (int dim = 0; dim < rank; ++dim) order.push_back(dim);
  return order;
}

Dims column_major_order(int rank) {
  Dims order = row_major_order(rank);
  if (rank >= 2) std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

Dims channels_last_order(int rank) {
  Dims order = row_major_order(rank);
  if (rank >= 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dims order_of(const Dims& shape, const Dims& strides) {
  const auto key = [&](std::int64_t index) {
    const int dim = static_cast<int>(index);
    const bool steps = shape[dim] > 1 && strides[dim] != 0;
    return std::pair{steps ? -std::abs(strides[dim]) : std::numeric_limits<std::int64_t>::min(),
                     dim};
  };
  Dims order = row_major_order(shape.size());
  // An insertion sort: the lists are short, and nearly always in order already.
  for (int next = 1; next < order.size(); ++next) {
    for (int at = next; at > 0 && key(order[at]) < key(order[at - 1]); --at) {
      std::swap(order[at], order[at - 1]);
    }
  }
  return order;
}

Dims dense_strides(const Dims& shape, const Dims& order) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int at = order.size() - 1; at >= 0; --at) {
    const int dim = static_cast<int>(order[at]);
    strides[dim] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[dim], 1), &stride)) {
      refuse("shape", "{} has too many elements", to_string(shape));
    }
  }
  return strides;
}

Dims strides_in(const Dims& shape, Dims strides, const Dims& order) {
  std::int64_t next = 1;
  for (int at = order.size() - 1; at >= 0; --at) {
    const int dim = static_cast<int>(order[at]);
    if (shape[dim] == 1) strides[dim] = next;
    next = strides[dim] * shape[dim];
  }
  return strides;
}

bool is_dense(const Dims& shape, const Dims& strides, const Dims& order) {
  return is_nested(shape, strides, order) &&
         reach_of(shape, strides).highest + 1 == count_of(shape);
}

bool is_nested(const Dims& shape, const Dims& strides, const Dims& order) {
  std::int64_t least = 1;
  for (int at = order.size() - 1; at >= 0; --at) {
    const int dim = static_cast<int>(order[at]);
    if (shape[dim] == 1) continue;
    if (strides[dim] < least || (at == order.size() - 1 && strides[dim] != 1)) return false;
    least = strides[dim] * shape[dim];
  }
  return true;
}

std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  if (count_of(shape) == 0) return dense_strides(target, row_major_order(target.size()));
  Dims result = target;
  int source = shape.size() - 1;
  // The run of evenly spaced elements that target's dimensions are being cut from.
  std::int64_t run_size = 1;
  std::int64_t run_stride = 1;
  for (int dim = target.size() - 1; dim >= 0; --dim) {
    for (; run_size % target[dim] != 0; --source) {
      if (shape[source] == 1) continue;
      if (run_size == 1) run_stride = strides[source];
      if (strides[source] != run_stride * run_size) return std::nullopt;
      run_size *= shape[source];
    }
    result[dim] = run_stride;
    run_size /= target[dim];
    run_stride *= target[dim];
  }
  return result;
}

std::optional<Dims> broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  const int added = target.size() - shape.size();
  if (added < 0) return std::nullopt;
  Dims result = filled(target.size(), 0);
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    if (shape[dim] != target[dim + added]) return std::nullopt;
    result[dim + added] = strides[dim];
  }
  return result;
}

}  // namespace detail
}  // namespace gemmet
