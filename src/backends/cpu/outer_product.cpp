// OpenBLAS's gemm packs and passes over out twice for this, and its ger may skip a factor of 0.

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/numbers.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"
#include "plan/blas_form.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
GEMMET_INLINE void update_line(const T* x, T factor, T beta, std::int64_t count, T* line) {
  if (beta == T{0}) {
    for (std::int64_t i = 0; i < count; ++i) line[i] = times(factor, x[i]);
  } else if (beta == T{1}) {
    for (std::int64_t i = 0; i < count; ++i) line[i] += times(factor, x[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) line[i] = times(factor, x[i]) + times(beta, line[i]);
  }
}

template <class T>
class OuterProduct final : public Plan {
 public:
  OuterProduct(const Problem& problem, const BlasForm& form)
      : Plan("outer_product"), form_(form), y_stride_(problem[form.b.slot].stride(form.n_dim())) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const auto* const x = reinterpret_cast<const T*>(arguments.data[form_.a.slot]);
    const auto* const y = reinterpret_cast<const T*>(arguments.data[form_.b.slot]);
    auto* const out = reinterpret_cast<T*>(arguments.data.out);
    const T alpha = scalar_as<T>(arguments.alpha.value);
    const T beta = scalar_as<T>(arguments.beta.value);
    parallel_for(form_.n, form_.m, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t line = begin; line < end; ++line) {
        update_line_(x, times(alpha, y[line * y_stride_]), beta, form_.m, out + (line * form_.ldc));
      }
    });
  }

 private:
  BlasForm form_;
  std::int64_t y_stride_;
  decltype(&update_line<T>) update_line_ = fastest<update_line<T>>();
};

}  // namespace

Offer outer_product(const Problem& problem, const Planner& /*planner*/) {
  const bool is_plain = problem.out.rank() == 2 && problem.a.size(1) == 1 && blas_takes(problem) &&
                        !problem.a.conjugate && !problem.b.conjugate;
  const auto form = is_plain ? blas_form(problem) : std::nullopt;
  if (!form || problem[form->a.slot].stride(form->m_dim) != 1) {
    return refusal("it is not one matrix of single terms, in contiguous lines");
  }
  return with_type(problem.out.dtype,
                   [&]<class T>() { return offer<OuterProduct<Wide<T>>>(problem, *form); });
}

}  // namespace gemmet::detail::cpu
