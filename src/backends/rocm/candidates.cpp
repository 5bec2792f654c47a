#include "backends/rocm/candidates.hpp"

#include <array>

#include "backends/rocm/passes.hpp"
#include "core/dtypes.hpp"
#include "plan/blas_form.hpp"
#include "rewrites/split.hpp"
#include "rewrites/stage_matmul.hpp"
#include "rewrites/stage_triangular.hpp"
#include "rewrites/unfuse.hpp"

namespace gemmet::detail::rocm {
namespace {

bool needs_staging(const Problem& problem, const DeviceTraits& device) {
  return cheapest_staging(problem, 1, device).seconds > 0;
}

/// The batch has no single stride, and a few calls cost less than copying it to one.
bool splitting_pays(const Problem& problem, const DeviceTraits& device) {
  const Dims& shape = problem.out.shape;
  if (shape.size() == 2 || !blas_form(problem)) return false;
  const auto calls = static_cast<double>(*std::min_element(shape.begin(), shape.end() - 2));
  return calls * device.launch_seconds <= cheapest_staging(problem, 1, device).seconds;
}

bool only_bias_is_left(const Problem& problem, const DeviceTraits& /*device*/) {
  return unfuses_in_place(problem, rocblas_fuses);
}

Offer unfuse_terms(const Problem& problem, const Planner& planner) {
  if (is_16_bit_float(problem.out.dtype)) {
    return refusal("rocBLAS has no kernel that rounds f32 to 16 bits");
  }
  return unfuse(problem, planner, rocblas_fuses);
}

constexpr std::array table{
    Candidate{Kind::copy, "lines", is_contiguous, copy_by_lines},
    Candidate{Kind::copy, "rocblas", always, copy_by_rocblas},
    Candidate{Kind::copy, "doubling", always, copy_by_doubling},
    Candidate{Kind::copy, "conjugating", always, conjugating_copy},
    Candidate{Kind::fill, "copying", always, fill_by_copying},
    Candidate{Kind::epilogue, "passes", always, epilogue_by_passes},

    Candidate{Kind::matmul, "gemv", always, rocblas_gemv},
    Candidate{Kind::matmul, "ger", always, rocblas_ger},
    Candidate{Kind::matmul, "rocblas", always, rocblas_gemm, rocblas_solutions},
    Candidate{Kind::matmul, "read_scalars", always, read_scalars},
    Candidate{Kind::matmul, "split_batch", splitting_pays, split_batch},
    Candidate{Kind::matmul, "stage_out", always, stage_out},
    Candidate{Kind::matmul, "stage", needs_staging, stage_matmul},
    Candidate{Kind::matmul, "unfuse", only_bias_is_left, unfuse_terms},
    Candidate{Kind::matmul, "gather", always, gather_terms},
    Candidate{Kind::matmul, "compact", way_back, compact},
    Candidate{Kind::matmul, "split_huge", way_back, split_huge},

    Candidate{Kind::vector, "update", always, update_vector},
    Candidate{Kind::vector, "read_scalars", always, read_scalars},
    Candidate{Kind::vector, "reduction", always, rocblas_reduction},
    Candidate{Kind::vector, "stage", always, stage_reduction},
    Candidate{Kind::syrk, "rocblas", always, rocblas_triangular},
    Candidate{Kind::syrk, "stage", always, stage_triangular},
    Candidate{Kind::trsm, "rocblas", always, rocblas_triangular},
    Candidate{Kind::trsm, "stage", always, stage_triangular},
    Candidate{Kind::copy_triangle, "rocblas", always, copy_triangle},
};

}  // namespace

std::span<const Candidate> candidate_table() { return table; }

}  // namespace gemmet::detail::rocm
