#include "backends/cpu/gemm/candidates.hpp"

#include "backends/cpu/common/naive.hpp"
#include "backends/cpu/gemm/gemm_form.hpp"
#include "backends/cpu/gemm/kernels/instruction_sets.hpp"
#include "rewrites/unfuse.hpp"
#include "vendor/onednn.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

/// oneDNN is the faster where it has an instruction that gemmet's microkernels lack.
bool suits_onednn_matmul(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  const DType dtype = problem.a.dtype;
  const double batch = static_cast<double>(count_of(GemmForm{problem, false}.batch));
  // A smaller GEMM does not repay the cost of a call.
  if ((dtype != DType::i8 && dtype != DType::f16) || operation_count(problem) / batch < 1 << 22 ||
      !vendor::onednn::is_present()) {
    return false;
  }
  if (!has(InstructionSet::avx2)) return true;
  const std::string isa = vendor::onednn::isa_name();
  if (dtype == DType::i8) return isa.starts_with("avx2_vnni");
  return dtype == DType::f16 && (isa.ends_with("amx_fp16") || isa.ends_with("amx_2"));
}

/// Whether OpenBLAS has taken this processor for one with narrower vectors, or cannot be loaded.
bool is_openblas_crippled() {
  if (!vendor::openblas::status().version) return true;
  const std::string core = vendor::openblas::core_name();
  return core == "Prescott" || core == "Katmai" ||
         (has(InstructionSet::avx512) && (core == "Haswell" || core == "Zen"));
}

bool suits_packed(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  const bool is_plain = openblas_supports(problem);
  if (!is_plain && !unfuses_in_place(problem, openblas_supports)) return true;
  const GemmForm form{problem, false};
  // In a batch of tiny GEMMs, threads contend for OpenBLAS's buffers.
  const auto batch = static_cast<double>(count_of(form.batch));
  if (batch >= 16 && operation_count(problem) / batch <= 16384) return true;
  // Its tiles would be mostly padding. And a very long gemv has compensated sums with OpenBLAS.
  const std::int64_t side = std::min(form.m, form.n);
  if (side == 1 || form.m * form.n <= 64 || is_left_to_openblas(problem)) return false;
  // Complex inputs are packed element by element, so OpenBLAS's kernels are a little ahead.
  return !is_complex(problem.a.dtype) || (!is_plain && side >= 64) || is_openblas_crippled();
}

bool suits_openblas(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  return openblas_supports(problem);
}

bool suits_openblas_unfused(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  return unfuses_in_place(problem, openblas_supports);
}

Offer blas_matmul_unfused(const MatmulProblem& problem, const Planner& planner) {
  if (!unfuses_in_place(problem, openblas_supports)) return refusal("OpenBLAS cannot write to out");
  return unfuse(problem, planner, openblas_supports);
}

bool multiplies_integers(const MatmulProblem& problem) { return problem.a.dtype == DType::i8; }

}  // namespace

bool is_left_to_openblas(const MatmulProblem& problem) {
  return operation_count(problem) <= 512 && openblas_supports(problem);
}

void add_gemm_candidates(CandidateTable& table) {
  const CandidateFor<MatmulProblem> tiles{"tiles", always, tiled_matmul};
  const CandidateFor<MatmulProblem> loops{"loops", fallback, naive, nullptr, naive_seconds};
  const CandidateFor<MatmulProblem> few_rows{"gemv", suits_gemv, gemv, gemv_variants};
  const CandidateFor<MatmulProblem> packed{"packed", suits_packed, packed_matmul, packed_variants};
  const CandidateFor<MatmulProblem> onednn{"onednn", suits_onednn_matmul, onednn_matmul,
                                           onednn_matmul_variants};
  table.add<MatmulProblem>(is_scaled, {few_rows, onednn, packed, tiles, loops});
  // Sums of integers are exact in any order.
  table.add<MatmulProblem>(multiplies_integers, {few_rows, packed, loops}, Serves::invariant);
  table.add<MatmulProblem>({
      {"outer_product", suits_outer_product, outer_product},
      {"small_batch", suits_small_batch, small_batch},
      {"tall_skinny", suits_tall_skinny, tall_skinny},
      few_rows,
      onednn,
      packed,
      {"openblas", suits_openblas, blas_matmul},
      {"unfuse", suits_openblas_unfused, blas_matmul_unfused},
      tiles,
      loops,
  });
}

}  // namespace gemmet::detail::cpu
