#include "families/blas_form.hpp"

namespace gemmet::detail {
namespace {

std::optional<BlasInput> input_of(const Operand& operand, int m_dim) {
  // BLAS conjugates only as it transposes.
  const auto order = operand.conjugate ? matrix_order(operand, -3 - m_dim) : matrix_order(operand);
  if (!order) return std::nullopt;
  if (order->contiguous == m_dim) return BlasInput{Transpose::no, order->leading};
  return BlasInput{operand.conjugate ? Transpose::conjugate : Transpose::yes, order->leading};
}

std::optional<BlasForm> form_along(const MatmulProblem& problem, int m_dim) {
  const auto out = matrix_order(problem.out, m_dim);
  if (!out) return std::nullopt;
  const auto a = input_of(m_dim == -2 ? problem.a : problem.b, m_dim);
  const auto b = input_of(m_dim == -2 ? problem.b : problem.a, m_dim);
  if (!a || !b) return std::nullopt;
  return BlasForm{.m = problem.out.size(m_dim),
                  .n = problem.out.size(-3 - m_dim),
                  .k = problem.a.size(-1),
                  .a = *a,
                  .b = *b,
                  .ldc = out->leading,
                  .m_dim = m_dim};
}

}  // namespace

std::optional<MatrixOrder> matrix_order(const Operand& operand, int contiguous) {
  const int outer = -3 - contiguous;
  const std::int64_t length = operand.size(contiguous);
  if (length > 1 && operand.stride(contiguous) != 1) return std::nullopt;
  if (operand.size(outer) == 1) return MatrixOrder{contiguous, length};
  if (operand.stride(outer) < length) return std::nullopt;
  return MatrixOrder{contiguous, operand.stride(outer)};
}

std::optional<MatrixOrder> matrix_order(const Operand& operand) {
  const int longer = operand.size(-2) > operand.size(-1) ? -2 : -1;
  const auto order = matrix_order(operand, longer);
  return order ? order : matrix_order(operand, -3 - longer);
}

std::optional<BlasForm> blas_form(const MatmulProblem& problem) {
  const auto out = matrix_order(problem.out);
  if (!out || problem.out.conjugate) return std::nullopt;
  const auto form = form_along(problem, out->contiguous);
  // A vector is a row or a column, and a conjugated input may suit only one of those.
  return form ? form : form_along(problem, -3 - out->contiguous);
}

std::optional<TriangularForm> triangular_form(const TriangularProblem& problem) {
  const auto out = matrix_order(problem.out);
  if (!out || problem.out.conjugate) return std::nullopt;
  // BLAS sees a row-major out as its transpose.
  const bool is_transposed = out->contiguous == -1;
  if (!problem.is_trsm) {
    const std::int64_t n = problem.a.size(0);
    const std::int64_t k = problem.a.size(1);
    const auto a = k == 0 ? BlasInput{Transpose::no, n} : input_of(problem.a, -2);
    if (!a || (problem.a.conjugate && k > 0)) return std::nullopt;
    return TriangularForm{n,    k, *a, out->leading, problem.triangle.is_upper != is_transposed,
                          false};
  }
  const auto a = input_of(problem.a, out->contiguous);
  if (!a) return std::nullopt;
  const bool a_is_transposed = is_transposed == (a->transpose == Transpose::no);
  return TriangularForm{problem.out.size(out->contiguous),
                        problem.out.size(-3 - out->contiguous),
                        *a,
                        out->leading,
                        problem.triangle.is_upper != a_is_transposed,
                        is_transposed};
}

}  // namespace gemmet::detail
