#include "plan/blas_form.hpp"

namespace gemmet::detail {
namespace {

std::optional<BlasInput> input_of(const Problem& problem, Slot slot, int m_dim) {
  const Operand& operand = problem[slot];
  // BLAS conjugates only as it transposes.
  const auto lines = operand.conjugate ? lines_along(operand, -3 - m_dim) : lines_of(operand);
  if (!lines) return std::nullopt;
  if (lines->contiguous == m_dim) return BlasInput{slot, Transpose::no, lines->leading};
  return BlasInput{slot, operand.conjugate ? Transpose::conjugate : Transpose::yes, lines->leading};
}

std::optional<BlasForm> form_along(const Problem& problem, int m_dim) {
  const auto out = lines_along(problem.out, m_dim);
  if (!out) return std::nullopt;
  const auto a = input_of(problem, m_dim == -2 ? Slot::a : Slot::b, m_dim);
  const auto b = input_of(problem, m_dim == -2 ? Slot::b : Slot::a, m_dim);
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

std::optional<MatrixLines> lines_along(const Operand& operand, int contiguous) {
  const int outer = -3 - contiguous;
  const std::int64_t length = operand.size(contiguous);
  if (length > 1 && operand.stride(contiguous) != 1) return std::nullopt;
  if (operand.size(outer) == 1) return MatrixLines{contiguous, length};
  if (operand.stride(outer) < length) return std::nullopt;
  return MatrixLines{contiguous, operand.stride(outer)};
}

std::optional<MatrixLines> lines_of(const Operand& operand) {
  const int longer = operand.size(-2) > operand.size(-1) ? -2 : -1;
  const auto lines = lines_along(operand, longer);
  return lines ? lines : lines_along(operand, -3 - longer);
}

std::optional<BlasForm> blas_form(const Problem& problem) {
  const auto out = lines_of(problem.out);
  if (!out || problem.out.conjugate) return std::nullopt;
  const auto form = form_along(problem, out->contiguous);
  // A vector is a row or a column, and a conjugated input may suit only one of those.
  return form ? form : form_along(problem, -3 - out->contiguous);
}

std::optional<TriangularForm> triangular_form(const Problem& problem) {
  const auto out = lines_of(problem.out);
  if (!out || problem.out.conjugate) return std::nullopt;
  // BLAS sees a row-major out as its transpose.
  const bool is_turned = out->contiguous == -1;
  if (problem.kind == Kind::syrk) {
    const std::int64_t n = problem.a.size(0);
    const std::int64_t k = problem.a.size(1);
    const auto a = k == 0 ? BlasInput{Slot::a, Transpose::no, n} : input_of(problem, Slot::a, -2);
    if (!a || (problem.a.conjugate && k > 0)) return std::nullopt;
    return TriangularForm{n, k, *a, out->leading, problem.triangle.is_upper != is_turned, false};
  }
  const auto a = input_of(problem, Slot::a, out->contiguous);
  if (!a) return std::nullopt;
  const bool a_is_turned = is_turned == (a->transpose == Transpose::no);
  return TriangularForm{problem.out.size(out->contiguous),
                        problem.out.size(-3 - out->contiguous),
                        *a,
                        out->leading,
                        problem.triangle.is_upper != a_is_turned,
                        is_turned};
}

}  // namespace gemmet::detail
