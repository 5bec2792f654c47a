#include "backends/cuda/gemm/candidates.hpp"

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/gemm/fused_candidates.hpp"
#include "backends/cuda/gemm/hopper/streamed/candidates.hpp"
#include "backends/cuda/gemm/invariant.hpp"
#include "backends/cuda/gemm/rules.hpp"
#include "backends/cuda/gemm/short_k/candidates.hpp"
#include "rewrites/split.hpp"
#include "rewrites/stage_matmul.hpp"
#include "rewrites/unfuse_matmul.hpp"

namespace gemmet::detail::cuda {
namespace {

bool has_several_batch_dims(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  return problem.out.rank() > 3;
}

}  // namespace

void add_gemm_candidates(CandidateTable& table) {
  table.add<MatmulProblem>(
      is_scaled, {
                     {"cublaslt", scaled_cublaslt_pays, cublaslt_matmul, cublaslt_variants},
                     {"hopper", always, hopper_matmul, hopper_variants},
                     {"split_batch", has_several_batch_dims, split_batch},
                     {"unfuse", fallback, unfuse_scaled},
                     {"widen", fallback, widen_scaled},
                     {"loops", fallback, naive_scaled, nullptr, naive_seconds},
                 });
  table.add<MatmulProblem>({
      {"outer_product", outer_product_pays, outer_product},
      {"short_k", short_k_pays<MatmulProblem>, short_k<MatmulProblem>,
       short_k_variants<MatmulProblem>},
      {"small", small_matmul_pays, small_matmul, small_matmul_variants},
      {"streamed", streamed_pays<MatmulProblem>, streamed<MatmulProblem>,
       streamed_variants<MatmulProblem>},
      {"few_rows", few_rows_pay, few_rows, few_rows_variants},
      {"small_split_k", small_split_k_pays, small_split_k, small_split_k_variants},
      {"split_batch", splitting_batch_pays, split_batch},
      {"hopper", hopper_pays, hopper_matmul, hopper_variants},
      {"as_conv", as_conv_pays, matmul_as_conv, as_conv_variants},
      {"pad", padding_pays, pad_matmul},
      {"stage", matmul_needs_staging, stage_matmul},
      {"cublaslt", always, cublaslt_matmul, cublaslt_variants},
      {"unfuse", always, unfuse_for<cublaslt_fuses>},
      {"split_huge", always, split_huge},
      {"loops", fallback, naive, nullptr, naive_seconds},
  });
  table.add<FusedMatmulProblem>(
      {
          {"streamed", streamed_pays<FusedMatmulProblem>, streamed<FusedMatmulProblem>,
           streamed_variants<FusedMatmulProblem>},
          {"hopper", hopper_gated_pays, hopper_gated, hopper_gated_variants},
          {"unfuse", always, unfuse_matmul},
      },
      Serves::both);
  add_invariant_gemm_candidates(table);
  table.add<GatedActivateProblem>({{"elementwise", always, gated_activate}}, Serves::both);
}

}  // namespace gemmet::detail::cuda
