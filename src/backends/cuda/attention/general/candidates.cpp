#include "backends/cuda/attention/candidates.hpp"

#include "backends/cuda/attention/bind.hpp"
#include "backends/cuda/attention/general/params.hpp"
#include "backends/cuda/attention/rules.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace general = kernels::general;

/// Whether the FMA kernel can load what fills a vector of accumulators at once.
bool has_wide_loads(const Operand& operand) {
  const std::int64_t width = per_vector(accumulator_of(operand.dtype));
  const std::int64_t counts =
      operand.size(3) | operand.stride(0) | operand.stride(1) | operand.stride(2);
  return operand.stride(3) == 1 && counts % width == 0 &&
         operand.alignment >= width * bytes_of(operand.dtype);
}

bool fills_tall_tiles(const AttentionProblem& problem) {
  return rows_per_key_head(problem) > std::int64_t{2} * general::short_rows;
}

struct GeneralWork {
  general::Params params;
  std::int64_t partial_bytes = 0;
};

/// Splits the keys until there are as many parts as the card has `room` for.
GeneralWork share_out(const AttentionProblem& problem, std::int64_t tile_rows, std::int64_t room,
                      std::size_t workspace_limit) {
  const std::int64_t real_bytes = bytes_of(accumulator_of(problem.q.dtype));
  const std::int64_t step = general::step_bytes / real_bytes;
  general::Params params{kernel_params(problem)};
  params.fma_blocks = divide_up(problem.value_size(), general::fma_value_chunks * step);
  params.q_has_vectors = has_wide_loads(problem.q);
  params.k_has_vectors = has_wide_loads(problem.k);
  params.v_has_vectors = has_wide_loads(problem.v);

  const std::int64_t tiles = std::max<std::int64_t>(problem.sequences(), 1) * problem.key_heads() *
                             divide_up(rows_per_key_head(problem), tile_rows);
  const std::int64_t split_bytes = problem.out.size(0) * problem.query_heads() * problem.queries() *
                                   (problem.value_size() + 2) * real_bytes;
  params.splits = std::max<std::int64_t>(
      1, std::min({room / tiles, problem.keys() / (2 * step),
                   static_cast<std::int64_t>(workspace_limit / split_bytes)}));
  params.aligns_steps = problem.batch_invariant;
  if (problem.batch_invariant) params.splits = 1;
  const std::int64_t row_tiles = divide_up(problem.queries() * problem.group(), tile_rows);
  params.parts = (problem.query_starts ? kernels::packed_tiles(row_tiles, params.sequences)
                                       : row_tiles * params.sequences) *
                 problem.key_heads() * params.splits;
  return {params, params.splits > 1 ? params.splits * split_bytes : 0};
}

void bind_general(general::Params& params, const AttentionArguments& arguments) {
  bind(params, arguments);
  params.partials = arguments.workspace;
}

}  // namespace

Offer general_attention(const AttentionProblem& problem, const Planner& planner) {
  const bool is_tall = fills_tall_tiles(problem);
  const int tile_rows = is_tall ? general::tall_rows : general::short_rows;
  const std::int64_t blocks =
      std::int64_t{is_tall ? 3 : 4} * CudaBackend::of(planner).kernel_target().multiprocessors;
  const auto [params, partial_bytes] =
      share_out(problem, tile_rows, blocks, problem.workspace_limit);
  return offer_kernel<AttentionProblem>("general",
                                        general::fma_launcher(problem.q.dtype, tile_rows), params,
                                        bind_general, planner, partial_bytes);
}

bool chunked_attention_pays(const AttentionProblem& problem, const DeviceTraits& device) {
  if (is_16_bit_float(problem.q.dtype)) return true;
  // 3xTF32 has a higher peak than FMAs on data-centre cards alone, whose compute capability is x.0.
  return fills_tall_tiles(problem) && device.architecture % 10 == 0 && device.architecture <= 100;
}

Offer chunked_attention(const AttentionProblem& problem, const Planner& planner) {
  const DType dtype = problem.q.dtype;
  if (dtype == DType::f64) return refusal("it takes no f64");
  for (const Operand* operand : {&problem.q, &problem.k, &problem.v, &problem.out}) {
    if (!has_vector_rows(*operand)) return refusal("its rows must be aligned vectors");
  }
  const std::int64_t columns = general::tensor_row_bytes / bytes_of(dtype);
  const std::int64_t shared_bytes =
      general::tensor_header_bytes +
      ((general::tensor_stages + divide_up(problem.head_size(), columns)) *
       general::tensor_chunk_bytes);
  if (shared_bytes > kernels::opt_in_shared_bytes()) return refusal("q does not fit shared memory");
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const std::int64_t blocks =
      divide_up(problem.value_size(), general::tensor_value_chunks * columns);
  auto [params, partial_bytes] =
      share_out(problem, general::tall_rows, std::int64_t{2} * target.multiprocessors / blocks,
                problem.workspace_limit / 2);
  params.tensor_blocks = blocks;
  params.tensor_shared_bytes = static_cast<int>(shared_bytes);
  if (std::max(params.parts * blocks, 2 * problem.value_size()) > int32_limit) {
    return refusal("it counts blocks and columns in 32 bits");
  }
  const auto bytes = static_cast<std::size_t>(partial_bytes + (params.parts * blocks));
  if (bytes > problem.workspace_limit) return over_limit(bytes);

  const auto launcher = general::tensor_launcher(dtype);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  const auto binder = [offset = partial_bytes](general::Params& bound,
                                               const AttentionArguments& arguments) {
    bind_general(bound, arguments);
    bound.needs_redo = reinterpret_cast<bool*>(arguments.workspace + offset);
  };
  return offer<KernelPlan<AttentionProblem, general::Params>>("chunked", launcher, params, binder,
                                                              target, bytes);
}

}  // namespace gemmet::detail::cuda
