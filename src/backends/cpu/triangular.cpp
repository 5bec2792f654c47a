#include "backends/cpu/candidates.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/numbers.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/integers.hpp"
#include "plan/blas_form.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

class BlasTriangular final : public Plan {
 public:
  BlasTriangular(const Problem& problem, const TriangularForm& form)
      : Plan("openblas"),
        routine_(problem.kind == Kind::syrk ? blas::syrk(problem.out.dtype)
                                            : blas::trsm(problem.out.dtype)),
        form_(form),
        is_unit_(problem.triangle.is_unit) {}

  void run(Queue& /*queue*/, const Arguments& given) const override {
    const Arguments arguments = Epilogue::resolve(given);
    const auto operation = operation_as<blas::Operation>(form_.a.transpose);
    routine_({form_.m,
              form_.n,
              form_.is_upper,
              form_.is_right,
              is_unit_,
              arguments.alpha.value,
              {arguments.data.a, operation, form_.a.leading},
              arguments.beta.value,
              arguments.data.out,
              form_.out_leading});
  }

 private:
  blas::RunTriangular routine_;
  TriangularForm form_;
  bool is_unit_;
};

template <class T>
class CopyTriangle final : public Plan {
 public:
  explicit CopyTriangle(const Problem& problem) : Plan("loops"), problem_(problem) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Operand& from = problem_.a;
    const Operand& to = problem_.out;
    const std::int64_t size = to.size(0);
    const std::int64_t skipped = problem_.triangle.is_unit ? 1 : 0;
    parallel_for(size, size, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        const auto [first, last] = problem_.triangle.is_upper
                                       ? std::pair{std::int64_t{0}, column - skipped}
                                       : std::pair{column + skipped, size - 1};
        for (std::int64_t row = first; row <= last; ++row) {
          const T value = reinterpret_cast<const T*>(
              arguments.data.a)[(row * from.stride(0)) + (column * from.stride(1))];
          reinterpret_cast<T*>(arguments.data.out)[(row * to.stride(0)) + (column * to.stride(1))] =
              from.conjugate != to.conjugate ? conjugated_if<true>(value) : value;
        }
      }
    });
  }

 private:
  Problem problem_;
};

}  // namespace

Offer blas_triangular(const Problem& problem, const Planner& /*planner*/) {
  const auto form = triangular_form(problem);
  if (!form || std::max({form->m, form->n, form->a.leading, form->out_leading}) > int32_limit) {
    return refusal("OpenBLAS does not take this layout");
  }
  return offer<BlasTriangular>(problem, *form);
}

Offer copy_triangle(const Problem& problem, const Planner& /*planner*/) {
  return with_type(problem.out.dtype, [&]<class T>() { return offer<CopyTriangle<T>>(problem); });
}

}  // namespace gemmet::detail::cpu
