#include "backends/cuda/row_gradient/norm_backward.hpp"

#include <optional>

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/norm/row_threads.hpp"
#include "backends/cuda/row_gradient/candidates.hpp"
#include "backends/cuda/row_gradient/nest_over.hpp"
#include "rewrites/stage_rows.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::NormBackwardParams;
using kernels::NormTiling;
using P = RowNormBackwardProblem;

int knob(const char* name, int otherwise) {              // KNOB
  const char* const text = std::getenv(name);            // KNOB
  return text != nullptr ? std::atoi(text) : otherwise;  // KNOB
}  // KNOB

/// The kernel's operands, in the order of the family's declaration.
std::array<kernels::TypedArray*, 9> arrays_of(NormBackwardParams& params) {
  return {&params.x,  &params.residual,  &params.scale,  &params.dout, &params.dsum,
          &params.dx, &params.dresidual, &params.dscale, &params.dbias};
}

/// The inputs that the pipelined kernel copies to shared memory.
std::array<std::pair<kernels::PipelinedArray*, const Operand*>, 4> inputs_of(
    NormBackwardParams& params, const P& problem) {
  return {{{&params.x, &problem.x},
           {&params.residual, &problem.residual},
           {&params.dout, &problem.dout},
           {&params.dsum, &problem.dsum}}};
}

/// The longest dimension that counts a group's rows, or -1.
int line_dim_of(const P& problem) {
  int line = -1;
  for (int dim = 0; dim < problem.outer_rank(); ++dim) {
    if (problem.counts_groups(dim)) continue;
    if (line < 0 || problem.x.size(dim) >= problem.x.size(line)) line = dim;
  }
  return line;
}

NormBackwardParams params_of(const P& problem, int line_dim = -1) {
  const auto strides_of = [&](int dim) -> kernels::NormBackwardOffsets {
    const auto all = problem.strides_along(dim);
    return {all.x,  all.residual,  all.scale,  all.dout, all.dsum,
            all.dx, all.dresidual, all.dscale, all.dbias};
  };
  const Dims& shape = problem.x.shape;
  const int outer = problem.outer_rank();
  NormBackwardParams params;
  const auto arrays = arrays_of(params);
  for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i]->dtype = problem.operand(i).dtype;
  for (const auto& [array, operand] : inputs_of(params, problem)) array->span = span_of(*operand);
  params.is_rms = problem.is_rms;
  params.accumulate = problem.accumulate;
  params.groups = nest_over(shape, strides_of, [&](int dim) { return problem.counts_groups(dim); });
  params.rows = nest_over(shape, strides_of, [&](int dim) {
    return dim < outer && dim != line_dim && !problem.counts_groups(dim);
  });
  if (line_dim >= 0) {
    params.line_rows = static_cast<int>(shape[line_dim]);
    params.row_pitch = strides_of(line_dim);
  }
  params.columns = nest_over(shape, strides_of, [&](int dim) { return dim >= outer; });
  params.inverse_length = 1 / static_cast<double>(params.columns.count);
  return params;
}

/// A plan that merges nothing has a null workspace in `partials`.
template <bool Merges>
void bind_gradients(NormBackwardParams& params, const RowNormBackwardArguments& arguments) {
  const auto arrays = arrays_of(params);
  for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i]->data = operand_at(arguments.data, i);
  for (kernels::PipelinedArray* input : {&params.x, &params.residual, &params.dout, &params.dsum}) {
    const auto first = reinterpret_cast<std::uintptr_t>(input->data);
    input->span = {first + input->span.begin, first + input->span.end};
  }
  params.epsilon = arguments.epsilon;
  if (Merges) params.partials = arguments.workspace;
}

/// Of one part of every group.
std::size_t partial_bytes(const P& problem, const NormBackwardParams& params) {
  if (!problem.has_parameter_gradients()) return 0;
  return 2 * params.groups.count * params.columns.count * bytes_of(accumulator_of(problem.x.dtype));
}

Offer offer_gradients(const char* name, kernels::Launcher<NormBackwardParams> launcher,
                      const NormBackwardParams& params, const Planner& planner, std::size_t bytes) {
  return offer_kernel<P>(name, launcher, params,
                         bytes > 0 ? bind_gradients<true> : bind_gradients<false>, planner, bytes);
}

/// The scale is read only once, with any stride.
bool is_contiguous(const P& problem, const Operand* operand) {
  return !*operand ||
         (problem.row_rank == 1 &&
          (operand == &problem.scale || operand->stride(-1) == 1 || operand->size(-1) == 1));
}

bool has_contiguous_rows(const P& problem) {
  return std::ranges::all_of(problem.column_operands(),
                             [&](const Operand* one) { return is_contiguous(problem, one); });
}

/// A power of two up to a warp, or else whole warps.
int threads_for(std::int64_t wanted, int least_log) {
  return wanted > 32 ? static_cast<int>(round_up<std::int64_t>(wanted, 32))
                     : 1 << clamped_log2(wanted, least_log, 5);
}

/// Lays out the slots for `block_columns`.
void lay_out_slot(NormBackwardParams& params, const P& problem) {
  params.slot_bytes = 0;
  for (const auto& [array, operand] : inputs_of(params, problem)) {
    if (!*operand) continue;
    array->offset = params.slot_bytes;
    const std::int64_t skew = rows_are_aligned(*operand, operand->rank() - 1) ? 0 : vector_bytes;
    params.slot_bytes += static_cast<int>(
        round_up(params.block_columns * bytes_of(operand->dtype), vector_bytes) + skew);
  }
  // The rows of one warp then start in different banks.
  if (params.row_threads < 16 && params.slot_bytes % 64 == 0) params.slot_bytes += 32;
}

/// Takes the fewest blocks a row whose columns fit the registers, and twice the shared memory.
std::optional<NormBackwardParams> tiled(NormBackwardParams params, const P& problem,
                                        const NormTiling& tiling, const kernels::Target& target) {
  const std::int64_t length = params.columns.count;
  const int room = kernels::opt_in_shared_bytes() - kernels::norm_static_shared_bytes;
  const int most_blocks = std::min(kernels::most_blocks_per_row, target.most_cluster_blocks);
  for (int blocks = 1; blocks <= most_blocks; ++blocks) {
    const std::int64_t columns =
        blocks == 1 ? length : round_up<std::int64_t>(divide_up<std::int64_t>(length, blocks), 64);
    if (columns > std::int64_t{tiling.per_thread} * tiling.most_threads) continue;
    params.blocks_per_row = blocks;
    params.block_columns = static_cast<int>(columns);
    // A group's stores fill 32-byte sectors.
    params.row_threads =
        threads_for(divide_up<std::int64_t>(columns, tiling.per_thread),
                    clamped_log2(columns / tiling.width, 0, tiling.width == 1 ? 4 : 2));
    lay_out_slot(params, problem);
    const int in_warp = divide_up(32, params.row_threads);
    const int sum_bytes = 2 * params.block_columns * static_cast<int>(sizeof(float));
    std::int64_t rows = std::min({blocks == 1 ? tiling.most_threads / params.row_threads : 1,
                                  room / std::max(2 * params.slot_bytes, sum_bytes)});
    rows = std::min(rows - (rows % in_warp), round_up<std::int64_t>(params.line_rows, in_warp));
    if (rows == 0) continue;
    params.rows_per_block = static_cast<int>(rows);
    const int stage_bytes = params.rows_per_block * params.slot_bytes;
    params.stages = std::min(room / stage_bytes, knob("STAGES", kernels::most_norm_stages));
    params.shared_bytes = std::max(params.stages * stage_bytes, params.rows_per_block * sum_bytes);
    return params;
  }
  return std::nullopt;
}

/// The share of an SM's registers that hold real columns.
double occupancy_of(const NormBackwardParams& params, const NormTiling& tiling) {
  return static_cast<double>(params.rows_per_block * params.block_columns) /
         (tiling.per_thread * tiling.most_threads);
}

}  // namespace

Offer pipelined_norm_backward(const P& problem, const Planner& planner) {
  if (!problem.is_plain() || problem.x.dtype == DType::f64 || !has_contiguous_rows(problem)) {
    return refusal("it takes contiguous rows with plain gradients, and no f64");
  }
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const NormBackwardParams plain = params_of(problem, line_dim_of(problem));
  const std::int64_t lines = plain.rows.count;
  if (count_of(problem.x.shape) / plain.columns.count > int32_limit / 16 ||
      std::abs(problem.scale.stride(-1)) > int32_limit / plain.columns.count) {
    return refusal("it counts in 32 bits");
  }
  const bool has_quads = std::ranges::all_of(problem.column_operands(), [&](const Operand* one) {
    return one == &problem.scale || has_aligned_quads(one);
  });
  std::optional<NormBackwardParams> best;
  int chosen = 0;
  for (int i = 0; i < std::ssize(kernels::norm_tilings); ++i) {
    const NormTiling& tiling = kernels::norm_tilings[i];
    if (has_quads != (tiling.width == kernels::quad)) continue;
    if (has_quads && knob("TILING", i) != i) continue;  // KNOB
    const auto params = tiled(plain, problem, tiling, target);
    if (params && (!best || occupancy_of(*params, tiling) >
                                occupancy_of(*best, kernels::norm_tilings[chosen]))) {
      best = params;
      chosen = i;
    }
  }
  if (!best) return refusal("the rows are too long");
  int resident = 0;
  const auto launcher = pipelined_norm_launcher(*best, chosen, target, resident);
  const auto trips = divide_up<std::int64_t>(best->line_rows, best->rows_per_block);
  std::int64_t line_parts = std::min(resident / (best->groups.count * lines), trips);
  const std::size_t bytes = partial_bytes(problem, *best);
  if (bytes > 0) {
    line_parts = std::min<std::size_t>(line_parts, problem.workspace_limit / (lines * bytes));
    // A second trip costs less than the merge's launch.
    if (trips <= 2) line_parts = 1;
  }
  best->parts = static_cast<int>(lines * std::max<std::int64_t>(line_parts, 1));
  return offer_gradients("pipelined_rows", launcher, *best, planner,
                         best->parts > 1 ? best->parts * bytes : 0);
}

Offer staged_norm_backward(const P& problem, const Planner& planner) {
  if (!problem.is_plain() || problem.x.dtype == DType::f64 || has_contiguous_rows(problem)) {
    return refusal("copies would not bring it to the pipelined kernel");
  }
  for (int dim = problem.outer_rank(); dim + 1 < problem.x.rank(); ++dim) {
    for (const Operand* gradient : {&problem.dscale, &problem.dbias}) {
      if (*gradient && !can_merge(*gradient, dim, dim + 1)) {
        return refusal("a parameter's gradient is not row-major");
      }
    }
  }
  return stage_rows(problem, planner,
                    [&](const Operand* one) { return is_contiguous(problem, one); });
}

Offer any_norm_backward(const P& problem, const Planner& planner) {
  if (!problem.is_plain()) return refusal("a gradient needs another sum");
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  constexpr int most_threads = kernels::most_any_norm_threads;
  NormBackwardParams params = params_of(problem);
  const std::int64_t wanted = divide_up<std::int64_t>(params.columns.count, 8);
  const std::int64_t all_rows = params.groups.count * params.rows.count;
  params.row_threads = threads_for(std::min<std::int64_t>(wanted, most_threads), 0);
  params.rows_per_block = std::max(1, kernels::block_threads / params.row_threads);
  if (wanted > most_threads) {
    params.blocks_per_row = static_cast<int>(std::min<std::int64_t>(
        {wanted / most_threads, divide_up(busy_threads(target) / most_threads, all_rows),
         kernels::most_blocks_per_row, target.most_cluster_blocks}));
  }
  if (params.groups.count > int32_limit / 16) return refusal("the grid is too large");
  const std::int64_t threads = params.groups.count * params.row_threads * params.blocks_per_row;
  std::int64_t parts = std::min(params.rows.count, divide_up(busy_threads(target), threads));
  const std::size_t bytes = partial_bytes(problem, params);
  if (bytes > 0) parts = std::min<std::size_t>(parts, problem.workspace_limit / bytes);
  if (parts == 0) return over_limit(bytes);
  params.parts = static_cast<int>(parts);
  return offer_gradients("any_rows", any_norm_launcher(params), params, planner, parts * bytes);
}

}  // namespace gemmet::detail::cuda
