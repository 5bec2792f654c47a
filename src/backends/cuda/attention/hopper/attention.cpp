#include <numeric>

#include "backends/cuda/attention/bind.hpp"
#include "backends/cuda/attention/candidates.hpp"
#include "backends/cuda/attention/hopper/head_mapper.hpp"
#include "backends/cuda/attention/hopper/tiling.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"

namespace gemmet::detail::cuda {
namespace kernels::hopper_attention {

/// For KernelPlan.
inline IndexFault& fault_in(Params& params) { return params.attention.fault; }

}  // namespace kernels::hopper_attention

namespace {

using namespace kernels::hopper_attention;

/// A piece of a page fills whole repeats of the swizzle.
constexpr int least_piece_rows = 8;

/// At least as many as the kernel numbers.
double most_tiles(const AttentionProblem& problem) {
  const auto tiles = divide_up<std::int64_t>(problem.queries(), tile_rows);
  const std::int64_t of_head = problem.query_starts
                                   ? kernels::packed_tiles(tiles, problem.sequences())
                                   : tiles * problem.sequences();
  return static_cast<double>(of_head) * static_cast<double>(problem.query_heads());
}

/// Null if the kernel takes the problem.
const char* objection_to(const AttentionProblem& problem, const Planner& planner) {
  if (!CudaBackend::of(planner).kernel_target().has_wgmma || !is_16_bit_float(problem.q.dtype)) {
    return "it takes f16 and bf16, on a Hopper";
  }
  if (std::max(problem.head_size(), problem.value_size()) > std::rbegin(kernel_shapes)->head_size) {
    return "the heads are too large";
  }
  if (problem.mask) {
    // Its blocks would pass the length, where a cache may hold NaN.
    if (problem.lengths) return "it takes no mask beside lengths";
    if (const char* const obstacle = packing_obstacle(problem)) return obstacle;
  }
  if (!HeadMapper::takes(problem.q) || !HeadMapper::takes(problem.k) ||
      !HeadMapper::takes(problem.v) || !has_vector_rows(problem.out)) {
    return "it needs contiguous, aligned rows, and no negative stride";
  }
  if (problem.page_table && problem.k.size(2) % least_piece_rows != 0) {
    return "the page size is no multiple of 8";
  }
  if (problem.page_table && std::max(HeadMapper::vectors_in(problem.k),
                                     HeadMapper::vectors_in(problem.v)) > int32_limit / 2) {
    return "the pages span over 16 GiB";
  }
  if (problem.keys() == 0 || problem.keys() >= most_rows || most_tiles(problem) >= most_rows) {
    return "there are no keys, or too many rows";
  }
  return nullptr;
}

Params params_for(const AttentionProblem& problem, const HopperAttentionTiling& tiling) {
  const int block_keys = kernel_shapes[tiling.shape].block_keys;
  Params params{};
  params.attention = kernel_params(problem);
  params.policy = tiling.policy;
  if (problem.mask) params.mask = packed_mask(problem, false);
  params.piece_rows =
      problem.page_table ? std::gcd(static_cast<int>(problem.k.size(2)), block_keys) : block_keys;
  return params;
}

auto binder_for(const AttentionProblem& problem, int piece_rows) {
  const auto is_paged = static_cast<bool>(problem.page_table);
  return
      [q = HeadMapper{problem.q, tile_rows, false}, k = HeadMapper{problem.k, piece_rows, is_paged},
       v = HeadMapper{problem.v, piece_rows, is_paged},
       dtype = problem.q.dtype](Params& params, const AttentionArguments& arguments) {
        bind(params.attention, arguments);
        if (params.mask.bytes() > 0) bind(params.mask, arguments.workspace, dtype, arguments.scale);
        params.q = q.at(arguments.data.q);
        params.k = k.at(arguments.data.k);
        params.v = v.at(arguments.data.v);
        params.counter = reinterpret_cast<unsigned*>(arguments.counter);
      };
}

}  // namespace

Offer hopper_attention(const AttentionProblem& problem, const Planner& planner) {
  if (const char* const objection = objection_to(problem, planner)) return refusal(objection);
  const auto tilings = hopper_attention_tilings(problem, planner.backend().traits());
  const HopperAttentionTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("there is no such tiling");
  const auto launcher =
      (problem.q.dtype == DType::f16 ? f16_launcher : bf16_launcher)(tiling->shape);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  const Params params = params_for(problem, *tiling);
  if (params.mask.bytes() > problem.workspace_limit) return over_limit(params.mask.bytes());
  return offer<KernelPlan<AttentionProblem, Params>>(
      "hopper:" + tiling->name(), launcher, params, binder_for(problem, params.piece_rows),
      CudaBackend::of(planner).kernel_target(), params.mask.bytes());
}

std::vector<std::string> hopper_attention_variants(const AttentionProblem& problem,
                                                   const Planner& planner) {
  if (objection_to(problem, planner) != nullptr) return {};
  constexpr std::size_t most_tried = 6;
  return other_tilings(hopper_attention_tilings(problem, planner.backend().traits()), most_tried);
}

}  // namespace gemmet::detail::cuda
