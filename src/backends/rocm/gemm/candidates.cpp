#include "backends/rocm/gemm/candidates.hpp"

#include "backends/rocm/common/read_scalars.hpp"
#include "core/dtypes.hpp"
#include "families/blas_form.hpp"
#include "rewrites/split.hpp"
#include "rewrites/stage_matmul.hpp"
#include "rewrites/unfuse.hpp"

namespace gemmet::detail::rocm {
namespace {

bool is_unscaled(const MatmulProblem& problem) { return !is_scaled(problem); }

bool needs_staging(const MatmulProblem& problem, const DeviceTraits& device) {
  return cheapest_staging(problem, 1, device).seconds > 0;
}

/// The batch has no single stride, and a few calls cost less than copying it to one.
bool splitting_pays(const MatmulProblem& problem, const DeviceTraits& device) {
  const Dims& shape = problem.out.shape;
  if (shape.size() == 2 || !blas_form(problem)) return false;
  const auto calls = static_cast<double>(*std::min_element(shape.begin(), shape.end() - 2));
  return calls * device.launch_seconds <= cheapest_staging(problem, 1, device).seconds;
}

bool only_bias_is_left(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  return unfuses_in_place(problem, rocblas_fuses);
}

Offer unfuse_addends(const MatmulProblem& problem, const Planner& planner) {
  if (is_16_bit_float(problem.out.dtype)) {
    return refusal("rocBLAS has no kernel that rounds f32 to 16 bits");
  }
  return unfuse(problem, planner, rocblas_fuses);
}

Offer read_scalars(const MatmulProblem& problem, const Planner& planner) {
  if (!is_16_bit_float(problem.out.dtype) || !problem.epilogue.needs_own_scalars()) {
    return refusal(no_scalars_to_read);
  }
  MatmulProblem on_host = problem;
  for (ScalarUse* const use : {&on_host.epilogue.alpha, &on_host.epilogue.beta}) {
    *use = std::min(*use, ScalarUse::host);
  }
  Offer usual = planner.plan(on_host);
  return usual ? offer<ReadScalars<MatmulProblem>>(usual.plan, nullptr) : usual;
}

}  // namespace

void add_gemm_candidates(CandidateTable& table) {
  const std::initializer_list<CandidateFor<MatmulProblem>> candidates{
      {"gemv", always, rocblas_gemv},
      {"ger", always, rocblas_ger},
      {"rocblas", always, rocblas_gemm, rocblas_solutions},
      {"read_scalars", always, read_scalars},
      {"split_batch", splitting_pays, split_batch},
      {"stage_out", always, stage_out},
      {"stage", needs_staging, stage_matmul},
      {"unfuse", only_bias_is_left, unfuse_addends},
      {"gather", always, gather_addends},
      {"compact", fallback, compact},
      {"split_huge", fallback, split_huge},
  };
  table.add(is_unscaled, candidates);
}

}  // namespace gemmet::detail::rocm
