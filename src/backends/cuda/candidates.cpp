#include "backends/cuda/candidates.hpp"

#include "backends/cuda/arithmetic/candidates.hpp"
#include "backends/cuda/attention/backward_steps/candidates.hpp"
#include "backends/cuda/attention/candidates.hpp"
#include "backends/cuda/blas/candidates.hpp"
#include "backends/cuda/channel_norm/candidates.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/gradients/candidates.hpp"
#include "backends/cuda/elementwise/candidates.hpp"
#include "backends/cuda/experts/candidates.hpp"
#include "backends/cuda/experts/gradients/candidates.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "backends/cuda/gradients/candidates.hpp"
#include "backends/cuda/indexing/candidates.hpp"
#include "backends/cuda/norm/candidates.hpp"
#include "backends/cuda/packed/candidates.hpp"
#include "backends/cuda/pool/candidates.hpp"
#include "backends/cuda/reduce/candidates.hpp"
#include "backends/cuda/rope/candidates.hpp"
#include "backends/cuda/row_gradient/candidates.hpp"
#include "backends/cuda/top_k/candidates.hpp"

namespace gemmet::detail::cuda {

CandidateTable candidate_table() {
  CandidateTable table;
  add_arithmetic_candidates(table);
  add_gradient_candidates(table);
  add_indexing_candidates(table);
  add_rope_candidates(table);
  add_attention_backward_steps(table);
  add_attention_candidates(table);
  add_elementwise_candidates(table);
  add_gemm_candidates(table);
  add_packed_candidates(table);
  add_expert_candidates(table);
  add_grouped_gradient_candidates(table);
  add_conv_candidates(table);
  add_conv_gradient_candidates(table);
  add_blas_candidates(table);
  add_pool_candidates(table);
  add_channel_norm_candidates(table);
  add_norm_candidates(table);
  add_reduce_candidates(table);
  add_row_gradient_candidates(table);
  add_top_k_candidates(table);
  return table;
}

}  // namespace gemmet::detail::cuda
