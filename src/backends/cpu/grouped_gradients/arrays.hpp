#pragma once

// The operands of one run of a grouped product's gradient steps.

#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "core/bad_index.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu::grouped {

/// A list of indices, or if it is absent, each place itself.
class List {
 public:
  List(const Operand& operand, const std::byte* data)
      : entries_(operand, data), size_(operand.size(0)), stride_(operand.stride(0)) {}

  std::int64_t operator[](std::int64_t place) const {
    return size_ == 0 ? place : entries_[place * stride_];
  }

  /// For `ends`.
  std::int64_t start_of(std::int64_t group) const { return group == 0 ? 0 : (*this)[group - 1]; }
  /// Refuses ends that are out of range, and returns the last.
  std::int64_t checked_end(std::int64_t rows) const {
    for (std::int64_t group = 0; group < size_; ++group) {
      const std::int64_t end = (*this)[group];
      if (end >= start_of(group) && end <= rows) continue;
      refuse_index(BadIndex::ends, group, end, start_of(group), rows);
    }
    return start_of(size_);
  }

 private:
  IndexArray entries_;
  std::int64_t size_;
  std::int64_t stride_;
};

/// A matrix, or a vector as one column, whose rows move to and from the accumulator's dtype.
class Matrix {
 public:
  /// Of a stack, it is the last two dimensions.
  Matrix(const Operand& operand, std::byte* data)
      : data_(data),
        bytes_(bytes_of(operand.dtype)),
        row_stride_(operand.stride(operand.rank() == 3 ? 1 : 0)),
        column_stride_(operand.stride(-1)),
        load_(row_loader(operand)),
        store_(row_storer(operand)) {}

  explicit operator bool() const { return data_ != nullptr; }
  std::byte* at(std::int64_t row, std::int64_t column) const {
    return data_ + (((row * row_stride_) + (column * column_stride_)) * bytes_);
  }
  /// These two do nothing if it is absent.
  void load(std::int64_t row, std::int64_t column, std::int64_t count, void* to) const {
    if (*this) load_(at(row, column), column_stride_, count, static_cast<std::byte*>(to));
  }
  void store(std::int64_t row, std::int64_t column, std::int64_t count, const void* from) const {
    if (*this) store_(static_cast<const std::byte*>(from), count, at(row, column), column_stride_);
  }

 private:
  std::byte* data_;
  std::int64_t bytes_;
  std::int64_t row_stride_;
  std::int64_t column_stride_;
  LoadRow load_;
  StoreRow store_;
};

}  // namespace gemmet::detail::cpu::grouped
