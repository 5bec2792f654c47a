#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <gemmet/precision.hpp>
#include <optional>
#include <string>

#include "lists/routine.hpp"

namespace gemmet::tools {

/// A product as BLAS states it: column-major, with a and b perhaps transposed.
struct Product {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  /// 'N', 'T' or 'C'.
  char trans_a = 'N';
  char trans_b = 'N';
  std::int64_t batch = 1;
  /// 0 stands for packed.
  std::int64_t lda = 0;
  std::int64_t ldb = 0;
  std::int64_t ldc = 0;
  /// Between the matrices of a batch, where they do not follow one another.
  std::optional<std::int64_t> stride_a = std::nullopt;
  std::optional<std::int64_t> stride_b = std::nullopt;
  std::optional<std::int64_t> stride_c = std::nullopt;
  /// 'T' for an output that is row-major.
  char trans_c = 'N';
  /// Whether beta is anything but 0. No plan depends on its value, nor on alpha's.
  bool adds_out = false;
  /// Whether 16-bit inputs give f32.
  bool has_wide_out = false;
  Precision precision = Precision::strict;

  std::int64_t a_rows() const { return trans_a == 'N' ? m : k; }
  std::int64_t b_rows() const { return trans_b == 'N' ? k : n; }
  std::int64_t c_rows() const { return trans_c == 'N' ? m : n; }
  std::int64_t a_columns() const { return trans_a == 'N' ? k : m; }
  std::int64_t b_columns() const { return trans_b == 'N' ? n : k; }
  std::int64_t c_columns() const { return trans_c == 'N' ? n : m; }
  std::int64_t a_leading() const { return std::max({lda, a_rows(), std::int64_t{1}}); }
  std::int64_t b_leading() const { return std::max({ldb, b_rows(), std::int64_t{1}}); }
  std::int64_t c_leading() const { return std::max({ldc, c_rows(), std::int64_t{1}}); }

  /// Sets has_wide_out. Throws Unsupported for a mix that matmul does not take.
  void set_dtypes(DType a, DType b, DType out);
  /// The one form that all ways of stating this product share. Throws InvalidArgument for a leading
  /// dimension that makes columns overlap.
  Product checked() const;
  auto operator<=>(const Product&) const = default;
};

/// N, T or C in lower case, or 0, 1, false or true. Empty is N. Throws InvalidArgument.
char parse_transpose(std::string_view text, std::string_view name);

WorkloadLayouts layouts_of(const Product& product, DType dtype);
std::string to_text(const Product& product);

}  // namespace gemmet::tools
