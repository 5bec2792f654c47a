#pragma once

// A GEMM as gemmet's kernels see it: C = A B, where C is out, or out's transpose with a and b
// changing places.

#include <cstdlib>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/matmul.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail::cpu {

/// A or B as lines along k: the rows of A, or the columns of B. Strides count elements.
struct GemmInput {
  GemmInput(const Operand& operand, int line_dim)
      : dtype(operand.dtype),
        conjugate(operand.conjugate && is_complex(dtype)),
        element_bytes(bytes_of(dtype)),
        lines(operand.size(line_dim)),
        line_stride(lines == 1 ? 0 : operand.stride(line_dim)),
        k_stride(operand.size(-3 - line_dim) == 1 ? 1 : operand.stride(-3 - line_dim)),
        strides(operand.strides) {}

  /// Whether a line's elements lie nearer to each other than the lines do.
  bool is_k_major() const {
    return line_stride == 0 || std::abs(k_stride) <= std::abs(line_stride);
  }
  const std::byte* matrix(const std::byte* first, const Dims& batch_index) const {
    return first + (offset_of(batch_index, strides) * element_bytes);
  }
  const std::byte* at(const std::byte* matrix, std::int64_t line, std::int64_t k) const {
    return matrix + (((line * line_stride) + (k * k_stride)) * element_bytes);
  }

  DType dtype;
  bool conjugate;
  std::int64_t element_bytes;
  std::int64_t lines;
  std::int64_t line_stride;
  std::int64_t k_stride;
  /// The operand's, for its batch.
  Dims strides;
};

struct GemmForm {
  GemmForm(const MatmulProblem& problem, bool transposed)
      : is_transposed(transposed),
        a(a_of(problem.named()), row_dim()),
        b(b_of(problem.named()), column_dim()),
        m(a.lines),
        n(b.lines),
        k(problem.a.size(-1)),
        batch(part_of(problem.out.shape, 0, problem.out.rank() - 2)) {}

  /// The dimensions of out that C's rows and columns count.
  int row_dim() const { return is_transposed ? -1 : -2; }
  int column_dim() const { return -3 - row_dim(); }
  /// Of a problem's operands or pointers.
  template <class T>
  const T& a_of(const MatmulOperands<T>& operands) const {
    return is_transposed ? operands.b : operands.a;
  }
  template <class T>
  const T& b_of(const MatmulOperands<T>& operands) const {
    return is_transposed ? operands.a : operands.b;
  }
  /// In the family's declaration.
  std::size_t position_of_b() const {
    return is_transposed ? MatmulProblem::position_of("a") : MatmulProblem::position_of("b");
  }

  bool is_transposed;
  GemmInput a;
  GemmInput b;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Dims batch;
};

/// Whether out is more nearly contiguous along C's rows than down its columns.
inline bool has_row_major_c(const MatmulProblem& problem, const GemmForm& form) {
  if (form.m == 1 || form.n == 1) return form.m == 1;
  return std::abs(problem.out.stride(form.column_dim())) <=
         std::abs(problem.out.stride(form.row_dim()));
}

/// The form whose C is row-major.
inline GemmForm row_major_form(const MatmulProblem& problem) {
  return {problem, !has_row_major_c(problem, {problem, false})};
}

/// Whether out is the accumulators, rounded to its dtype.
inline bool is_bare(const MatmulProblem& problem) {
  return !has_epilogue(problem) && !problem.a_scale && !problem.b_scale;
}

/// For a plan that can prepare B alone: whether it is given that.
inline bool has_prepared_b(const Plan& plan, const Resources& given) {
  return given.prepared_operand && plan.preparation(*given.prepared_operand).bytes > 0;
}

/// The most addends that a kernel for few outputs takes in one running sum. So many equal ones
/// drift by about 4e-6 in f32.
inline constexpr std::int64_t most_running_addends = 512;

/// Products of i8 reach 2^14, so i32 holds every sum of fewer than 2^17.
inline bool overflows_i32(const MatmulProblem& problem) {
  return problem.a.dtype == DType::i8 && problem.a.size(-1) >= 1 << 17;
}

}  // namespace gemmet::detail::cpu
