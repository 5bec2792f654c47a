// A GEMM with k = 1. OpenBLAS's gemm would pack it and pass over out twice, and its ger may skip a
// factor of 0, and so lose a NaN.

#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
GEMMET_INLINE void update_column(const T* x, T factor, T beta, std::int64_t count, T* column) {
  if (beta == T{0}) {
    for (std::int64_t i = 0; i < count; ++i) column[i] = times(factor, x[i]);
  } else if (beta == T{1}) {
    for (std::int64_t i = 0; i < count; ++i) column[i] += times(factor, x[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) {
      column[i] = times(factor, x[i]) + times(beta, column[i]);
    }
  }
}

template <class T>
class OuterProduct final : public PlanFor<MatmulProblem> {
 public:
  OuterProduct(const MatmulProblem& problem, const BlasForm& form)
      : PlanFor("outer_product"),
        form_(form),
        batch_(part_of(problem.out.shape, 0, problem.out.rank() - 2)),
        x_strides_(form.a_of(problem.named()).strides),
        y_strides_(form.b_of(problem.named()).strides),
        out_strides_(problem.out.strides),
        y_stride_(form.b_of(problem.named()).stride(form.n_dim())) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    parallel_for(count_of(batch_) * form_.n, form_.m, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t first = begin - (begin % form_.n); first < end; first += form_.n) {
        update_columns(arguments, index_at(first / form_.n, batch_),
                       std::max<std::int64_t>(begin - first, 0), std::min(end - first, form_.n));
      }
    });
  }

 private:
  void update_columns(const Arguments& arguments, const Dims& index, std::int64_t begin,
                      std::int64_t end) const {
    const T* const x =
        reinterpret_cast<const T*>(form_.a_of(arguments.data)) + offset_of(index, x_strides_);
    const T* const y =
        reinterpret_cast<const T*>(form_.b_of(arguments.data)) + offset_of(index, y_strides_);
    T* const out = reinterpret_cast<T*>(arguments.data.out) + offset_of(index, out_strides_);
    const T alpha = scalar_as<T>(arguments.alpha.value);
    const T beta = scalar_as<T>(arguments.beta.value);
    for (std::int64_t column = begin; column < end; ++column) {
      update_column_(x, times(alpha, y[column * y_stride_]), beta, form_.m,
                     out + (column * form_.ldc));
    }
  }

  BlasForm form_;
  Dims batch_;
  Dims x_strides_;
  Dims y_strides_;
  Dims out_strides_;
  std::int64_t y_stride_;
  decltype(&update_column<T>) update_column_ = dispatch_avx2<update_column<T>>();
};

}  // namespace

bool suits_outer_product(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  // It makes a call for each line, so a batch of short ones is better left to the GEMM kernels.
  return problem.out.rank() == 2 || std::min(problem.out.size(-2), problem.out.size(-1)) >= 48;
}

Offer outer_product(const MatmulProblem& problem, const Planner& /*planner*/) {
  const bool is_plain = problem.a.size(-1) == 1 && openblas_supports(problem) &&
                        !problem.a.conjugate && !problem.b.conjugate;
  const auto form = is_plain ? blas_form(problem) : std::nullopt;
  if (!form || form->a_of(problem.named()).stride(form->m_dim) != 1) {
    return refusal("it is not a product of single terms, in contiguous lines");
  }
  return with_type(problem.out.dtype,
                   [&]<class T>() { return offer<OuterProduct<Accumulator<T>>>(problem, *form); });
}

}  // namespace gemmet::detail::cpu
