#include "backends/rocm/blas/candidates.hpp"
#include "backends/rocm/common/calls.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"

namespace gemmet::detail::rocm {

Offer rocblas_triangular(const TriangularProblem& problem, const Planner& planner) {
  const auto taken = triangular_form(problem);
  if (!taken) return refusal("rocBLAS does not take this layout");
  const auto calls = [problem, form = *taken](rocblas::Handle& handle,
                                              const TriangularArguments& arguments) {
    using rocblas::Diagonal, rocblas::Fill, rocblas::Side;
    // These call GEMMs internally, and an earlier plan may have left XF32 on.
    handle.set_math_mode(rocblas::MathMode::standard);
    const rocblas::Scalars scalars{value_of(arguments.alpha, handle.stream()),
                                   value_of(arguments.beta, handle.stream())};
    const Fill fill = form.is_upper ? Fill::upper : Fill::lower;
    const auto op = operation_as<rocblas::Operation>(form.a.transpose);
    const rocblas::Output a = native_operand(problem.a, arguments.data.a, form.a.leading);
    const rocblas::Output out = native_operand(problem.out, arguments.data.out, form.out_leading);
    if (!problem.is_trsm) {
      return rocblas::syrk(handle, fill, op, form.m, form.n, scalars, a, out);
    }
    rocblas::trsm(handle,
                  {form.m, form.n, form.is_right ? Side::right : Side::left, fill, op,
                   problem.triangle.is_unit ? Diagonal::unit : Diagonal::non_unit},
                  scalars.alpha(), a, out);
  };
  return offer_with_size_query("rocblas", problem, planner, calls);
}

Offer copy_triangle(const CopyTriangleProblem& problem, const Planner& /*planner*/) {
  return offer_calls<CopyTriangleProblem>(
      "rocblas", [problem](rocblas::Handle& handle, const CopyTriangleArguments& arguments) {
        const std::int64_t order = problem.out.size(0);
        const std::int64_t skipped = problem.triangle.is_unit ? 1 : 0;
        for (std::int64_t column = 0; column < order; ++column) {
          const std::int64_t first = problem.triangle.is_upper ? 0 : column + skipped;
          const std::int64_t count =
              (problem.triangle.is_upper ? column + 1 - skipped : order) - first;
          if (count == 0) continue;
          const auto part = [&](const Operand& all, std::byte* data) {
            const std::int64_t step = count > 1 ? all.stride(0) : 1;
            return native_operand(
                {.dtype = all.dtype, .shape = {count}, .strides = {step}},
                data + (offset_of({first, column}, all.strides) * bytes_of(all.dtype)), step);
          };
          const rocblas::Output to = part(problem.out, arguments.data.out);
          rocblas::copy(handle, count, part(problem.a, arguments.data.a), to);
          if (problem.a.conjugate == problem.out.conjugate) continue;
          const DType real = real_part_of(problem.out.dtype);
          const auto half = static_cast<std::size_t>(bytes_of(real));
          rocblas::scal(handle, count, -1,
                        {rocblas::data_type(real),
                         {static_cast<std::byte*>(to.data()) + half, to.memory.bytes() - half},
                         2 * std::abs(to.step)});
        }
      });
}

}  // namespace gemmet::detail::rocm
