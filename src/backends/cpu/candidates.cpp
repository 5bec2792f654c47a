#include "backends/cpu/candidates.hpp"

#include "backends/cpu/arithmetic/candidates.hpp"
#include "backends/cpu/attention/backward/candidates.hpp"
#include "backends/cpu/attention/candidates.hpp"
#include "backends/cpu/blas/candidates.hpp"
#include "backends/cpu/channel_norm/candidates.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/gradients/candidates.hpp"
#include "backends/cpu/elementwise/candidates.hpp"
#include "backends/cpu/gated/candidates.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "backends/cpu/gradients/candidates.hpp"
#include "backends/cpu/grouped_gradients/candidates.hpp"
#include "backends/cpu/indexing/candidates.hpp"
#include "backends/cpu/norm/candidates.hpp"
#include "backends/cpu/pool/candidates.hpp"
#include "backends/cpu/reduce/candidates.hpp"
#include "backends/cpu/rope/candidates.hpp"
#include "backends/cpu/routing/candidates.hpp"
#include "backends/cpu/row_gemm/candidates.hpp"
#include "backends/cpu/row_gradient/candidates.hpp"
#include "backends/cpu/top_k/candidates.hpp"

namespace gemmet::detail::cpu {

CandidateTable candidate_table() {
  CandidateTable table;
  add_arithmetic_candidates(table);
  add_attention_candidates(table);
  add_gradient_candidates(table);
  add_attention_backward_candidates(table);
  add_indexing_candidates(table);
  add_rope_candidates(table);
  add_blas_candidates(table);
  add_channel_norm_candidates(table);
  add_conv_candidates(table);
  add_conv_gradient_candidates(table);
  add_elementwise_candidates(table);
  add_gated_candidates(table);
  add_gemm_candidates(table);
  add_norm_candidates(table);
  add_pool_candidates(table);
  add_reduce_candidates(table);
  add_row_gemm_candidates(table);
  add_row_gradient_candidates(table);
  add_grouped_gradient_candidates(table);
  add_routing_candidates(table);
  add_top_k_candidates(table);
  return table;
}

}  // namespace gemmet::detail::cpu
