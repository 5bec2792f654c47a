#include "backends/cpu/candidates.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

class BlasMatmul final : public Plan {
 public:
  BlasMatmul(const Problem& problem, const BlasForm& form)
      : Plan("openblas"),
        problem_(problem),
        form_(form),
        batch_(part_of(problem.out.shape, 0, problem.out.rank() - 2)),
        multiply_(blas::multiplier(problem.out.dtype)),
        // A thread for each product beats all threads on each, once there are enough products.
        shares_out_batch_(blas::shares_openmp_threads() &&
                          count_of(batch_) >= std::int64_t{2} * omp_get_max_threads()) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const auto run_range = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t position = begin; position < end; ++position) {
        multiply(arguments, index_at(position, batch_));
      }
    };
    if (shares_out_batch_) {
      parallel_for(count_of(batch_), (form_.m + form_.n) * form_.k, run_range);
    } else {
      run_range(0, count_of(batch_));
    }
  }

 private:
  void multiply(const Arguments& arguments, const Dims& index) const {
    const auto matrix = [&](Slot slot) {
      return arguments.data[slot] +
             (offset_of(index, problem_[slot].strides) * bytes_of(problem_.out.dtype));
    };
    const auto input = [&](const BlasInput& form) {
      return blas::Input{matrix(form.slot), operation_as<blas::Operation>(form.transpose),
                         form.leading};
    };
    multiply_({form_.m, form_.n, form_.k, arguments.alpha.value, input(form_.a), input(form_.b),
               arguments.beta.value, matrix(Slot::out), form_.ldc});
  }

  Problem problem_;
  BlasForm form_;
  Dims batch_;
  blas::Multiply multiply_;
  bool shares_out_batch_;
};

std::optional<BlasForm> openblas_form(const Problem& problem) {
  if (is_16_bit_float(problem.a.dtype) || problem.bias || problem.residual ||
      problem.formula.has_activation() || problem.formula.needs_own_scalars()) {
    return std::nullopt;
  }
  const auto form = blas_form(problem);
  if (!form || std::max({form->m, form->n, form->k, form->a.leading, form->b.leading, form->ldc}) >
                   int32_limit) {
    return std::nullopt;
  }
  return form;
}

}  // namespace

bool blas_takes(const Problem& problem) { return openblas_form(problem).has_value(); }

Offer blas_matmul(const Problem& problem, const Planner& /*planner*/) {
  const auto form = openblas_form(problem);
  if (!form) return refusal("OpenBLAS does not take this dtype, layout or epilogue");
  return offer<BlasMatmul>(problem, *form);
}

}  // namespace gemmet::detail::cpu
