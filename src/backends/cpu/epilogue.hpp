#pragma once

#include "backends/cpu/lines.hpp"

namespace gemmet::detail::cpu {

/// A line of out, and the matching lines of the formula's other operands: offsets and strides in
/// elements.
struct OutputLine {
  PerSlot<std::int64_t> offsets;
  PerSlot<std::int64_t> strides;
  std::int64_t count = 0;
};

/// The line of `count` elements along `dim` that starts at `index`. It covers a as well, in an
/// element-wise problem.
OutputLine output_line(const Problem& problem, const Dims& index, int dim, std::int64_t count);

/// Applies a problem's formula to lines of results, and writes them to out.
class Epilogue {
 public:
  explicit Epilogue(const Problem& problem);

  /// The arguments, with scalars that lie in memory read.
  static Arguments resolve(const Arguments& arguments);

  /// `results` holds values of the problem's sum_dtype, and is overwritten. The arguments are
  /// resolved.
  void finish(const Arguments& arguments, std::byte* results, const OutputLine& line) const;

 private:
  using Scale = void (*)(std::complex<double> factor, std::int64_t count, std::byte* values);
  using Combine = void (*)(const std::byte* terms, std::int64_t count, std::byte* values);

  std::int64_t out_bytes_;
  std::int64_t result_bytes_;
  bool has_result_;
  bool activates_first_;
  Activation activation_;
  /// Null for an absent operand.
  PerSlot<Widen> widen_;
  Narrow narrow_ = nullptr;
  /// For exact sums that are kept in f64.
  Narrow to_f32_ = nullptr;
  /// Null for an i32 out.
  Activate activate_ = nullptr;
  Scale scale_ = nullptr;
  Combine add_ = nullptr;
  Combine multiply_ = nullptr;
};

}  // namespace gemmet::detail::cpu
