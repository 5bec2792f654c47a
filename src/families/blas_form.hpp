#pragma once

// The lowering of a GEMM to column-major BLAS, shared by every vendor.

#include <cstdint>
#include <optional>

#include "families/blas_triangular.hpp"
#include "families/matmul.hpp"

namespace gemmet::detail {

/// How BLAS would address a matrix.
struct MatrixOrder {
  /// -2 for column-major, and -1 for row-major.
  int contiguous;
  /// The leading dimension.
  std::int64_t leading;
};

/// Empty if BLAS cannot address the operand's last two dimensions.
/// A vector is taken along its length where its stride allows.
std::optional<MatrixOrder> matrix_order(const Operand& operand);

/// The same, with one dimension as the contiguous one.
std::optional<MatrixOrder> matrix_order(const Operand& operand, int contiguous);

enum class Transpose : std::uint8_t { no, yes, conjugate };

/// As a vendor's enum that has these names.
template <class Operation>
constexpr Operation operation_as(Transpose transpose) {
  if (transpose == Transpose::no) return Operation::none;
  return transpose == Transpose::yes ? Operation::transpose : Operation::conjugate_transpose;
}

struct BlasInput {
  Transpose transpose;
  std::int64_t leading;
};

/// C = op(A) op(B). A row-major out is reached as its transpose, with a and b changing places.
struct BlasForm {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  BlasInput a;
  BlasInput b;
  std::int64_t ldc;
  /// The dimension of out that m counts, -2 or -1.
  int m_dim;

  int n_dim() const { return -3 - m_dim; }
  /// What BLAS takes as A and as B, of a problem's operands, pointers or strides.
  template <class T>
  const T& a_of(const MatmulOperands<T>& operands) const {
    return m_dim == -2 ? operands.a : operands.b;
  }
  template <class T>
  const T& b_of(const MatmulOperands<T>& operands) const {
    return m_dim == -2 ? operands.b : operands.a;
  }
};

/// Empty if a, b or out would have to be copied first. Batch dimensions are the caller's concern.
std::optional<BlasForm> blas_form(const MatmulProblem& problem);

/// syrk, where op(A) is m by n; or trsm, where B is m by n.
struct TriangularForm {
  std::int64_t m;
  std::int64_t n;
  BlasInput a;
  std::int64_t out_leading;
  /// Of the triangular matrix as it is stored.
  bool is_upper;
  /// For trsm, whether A stands to the right of X.
  bool is_right;
};

/// Empty if a or out would have to be copied first.
std::optional<TriangularForm> triangular_form(const TriangularProblem& problem);

}  // namespace gemmet::detail
