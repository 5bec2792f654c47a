#include "backends/cuda/row_gradient/norm_backward.hpp"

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

template <bool Merges>
void bind_gradients(NormBackwardParams& params, const RowNormBackwardArguments& arguments) {
  const auto arrays = arrays_of(params);
  for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i]->data = operand_at(arguments.data, i);
  for (kernels::PipelinedArray* input : {&params.x, &params.residual, &params.dout, &params.dsum}) {
    const auto first = reinterpret_cast<std::uintptr_t>(input->data);
    input->span = {first + input->span.begin, first + input->span.end};
  }
  params.epsilon = arguments.epsilon;
  params.split.workspace = arguments.workspace;
  if (Merges) params.partials = arguments.workspace + params.split.bytes();
}

/// Of one part of every group.
std::size_t partial_bytes(const P& problem, const NormBackwardParams& params) {
  if (!problem.has_parameter_gradients()) return 0;
  return 2 * params.groups.count * params.columns.count * bytes_of(accumulator_of(problem.x.dtype));
}

/// `bytes` are the partials'.
Offer offer_gradients(const char* name, kernels::Launcher<NormBackwardParams> launcher,
                      const NormBackwardParams& params, const Planner& planner, std::size_t bytes) {
  return offer_kernel<P>(name, launcher, params,
                         bytes > 0 ? bind_gradients<true> : bind_gradients<false>, planner,
                         params.split.bytes() + bytes);
}

bool is_contiguous(const P& problem, const Operand* operand) {
  return !*operand ||
         (problem.row_rank == 1 && (operand->stride(-1) == 1 || operand->size(-1) == 1));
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

/// Which of the pipelined kernels takes a problem.
struct Form {
  explicit Form(const P& problem) {
    const std::int64_t length = problem.x.size(-1);
    const auto operands = problem.column_operands();
    is_narrow = is_16_bit_float(problem.x.dtype) && !problem.residual && !problem.dresidual &&
                std::ranges::all_of(operands, [&](const Operand* one) {
                  return !*one || one == &problem.scale || one->dtype == problem.x.dtype;
                });
    const bool has_vectors =
        length % 8 == 0 && std::ranges::all_of(operands, [](const Operand* one) {
          return rows_are_aligned(*one, one->rank() - 1);
        });
    const bool has_quads = std::ranges::all_of(operands, has_aligned_quads);
    // Short rows would leave most of its registers empty.
    is_narrow = is_narrow && length > (has_vectors ? 64 : 384);
    is_aligned = is_narrow ? has_vectors : has_quads;
    width = is_aligned ? (is_narrow ? 8 : kernels::quad) : 1;
  }

  const NormTiling& tiling() const {
    return is_narrow ? kernels::narrow_tiling : kernels::mixed_tiling;
  }
  /// Of a row's threads, whose accesses should fill a cache line, or else a 32-byte sector. But an
  /// empty slot costs as much as a full one, so short rows get no more than are `spare` for each.
  int least_threads_log(std::int64_t columns, std::int64_t spare) const {
    if (is_narrow) return is_aligned ? (columns >= 128 ? 3 : 2) : 5;
    return clamped_log2(
        std::min(columns / width, std::max<std::int64_t>(spare, columns > 16 ? 4 : 2)), 0,
        is_aligned ? 2 : 4);
  }

  bool is_narrow;
  bool is_aligned;
  /// The elements in a thread's access.
  int width;
};

/// Lays out the slots for `block_columns`.
void lay_out_slot(NormBackwardParams& params, const P& problem, const Form& form) {
  params.slot_bytes = 0;
  for (const auto& [array, operand] : inputs_of(params, problem)) {
    if (!*operand) continue;
    array->offset = params.slot_bytes;
    const std::int64_t skew = rows_are_aligned(*operand, operand->rank() - 1) ? 0 : vector_bytes;
    params.slot_bytes += static_cast<int>(
        round_up(params.block_columns * bytes_of(operand->dtype), vector_bytes) + skew);
  }
  // The rows of one warp then start in different banks.
  const int access_bytes =
      params.row_threads * form.width * static_cast<int>(bytes_of(problem.x.dtype));
  if (access_bytes < 128 && params.slot_bytes % 128 == 0) {
    params.slot_bytes += round_up(access_bytes, 16);
  }
}

/// Takes the fewest blocks a row whose columns fit the registers, and twice the shared memory. It
/// returns false if there are too few.
bool tile(NormBackwardParams& params, const P& problem, const Form& form,
          const kernels::Target& target) {
  const NormTiling& tiling = form.tiling();
  const std::int64_t length = params.columns.count;
  const int room = kernels::opt_in_shared_bytes() - kernels::norm_static_shared_bytes;
  const int most_blocks = std::min(kernels::most_blocks_per_row, target.most_cluster_blocks);
  // Few rows get more threads each.
  const std::int64_t all_threads = std::int64_t{target.multiprocessors} * tiling.most_threads;
  const auto per_thread = std::clamp<std::int64_t>(
      round_up<std::int64_t>(divide_up<std::int64_t>(count_of(problem.x.shape), all_threads), 8), 8,
      tiling.per_thread);
  for (int blocks = 1; blocks <= most_blocks; ++blocks) {
    const std::int64_t columns =
        blocks == 1 ? length : round_up<std::int64_t>(divide_up<std::int64_t>(length, blocks), 64);
    if (columns > std::int64_t{tiling.per_thread} * tiling.most_threads) continue;
    params.blocks_per_row = blocks;
    params.block_columns = static_cast<int>(columns);
    params.row_threads = threads_for(
        std::min<std::int64_t>(divide_up(columns, per_thread), tiling.most_threads),
        form.least_threads_log(columns, all_threads * length / count_of(problem.x.shape)));
    lay_out_slot(params, problem, form);
    const int in_warp = divide_up(32, params.row_threads);
    const int sum_bytes =
        2 * round_up(params.block_columns, kernels::quad) * static_cast<int>(sizeof(float));
    std::int64_t rows =
        std::min(blocks == 1 ? tiling.most_threads / params.row_threads : 1,
                 room / std::max(kernels::norm_stages * params.slot_bytes, sum_bytes));
    rows = std::min(rows - (rows % in_warp), round_up<std::int64_t>(params.line_rows, in_warp));
    if (rows == 0) continue;
    params.rows_per_block = static_cast<int>(rows);
    params.shared_bytes =
        params.rows_per_block * std::max(kernels::norm_stages * params.slot_bytes, sum_bytes);
    return true;
  }
  return false;
}

}  // namespace

Offer pipelined_norm_backward(const P& problem, const Planner& planner) {
  if (!problem.is_plain() || problem.x.dtype == DType::f64 || !has_contiguous_rows(problem)) {
    return refusal("it takes contiguous rows with plain gradients, and no f64");
  }
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  NormBackwardParams params = params_of(problem, line_dim_of(problem));
  if (count_of(problem.x.shape) / params.columns.count > int32_limit / 16) {
    return refusal("it counts rows in 32 bits");
  }
  const Form form{problem};
  if (!tile(params, problem, form, target)) return refusal("the rows are too long");
  const auto [launcher, resident] = (form.is_narrow ? kernels::narrow_norm : kernels::mixed_norm)(
      params, form.is_aligned, target);
  const std::int64_t lines = params.rows.count;
  const auto trips = divide_up<std::int64_t>(params.line_rows, params.rows_per_block);
  std::int64_t line_parts = std::min(resident / (params.groups.count * lines), trips);
  const std::size_t bytes = partial_bytes(problem, params);
  if (bytes > 0) {
    line_parts = std::min<std::size_t>(line_parts, problem.workspace_limit / (lines * bytes));
    // A second trip costs less than the merge's launch.
    if (trips <= 2) line_parts = 1;
  }
  params.line_parts = kernels::Divisor{std::max<std::int64_t>(line_parts, 1)};
  params.parts = static_cast<int>(lines * params.line_parts.value);
  return offer_gradients("pipelined_rows", launcher, params, planner,
                         params.parts > 1 ? params.parts * bytes : 0);
}

Offer split_norm_backward(const P& problem, const Planner& planner) {
  if (!problem.is_plain() || problem.x.dtype == DType::f64 || !has_contiguous_rows(problem) ||
      !is_contiguous(problem, &problem.dscale) || !is_contiguous(problem, &problem.dbias)) {
    return refusal("it takes contiguous rows with plain gradients, and no f64");
  }
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  NormBackwardParams params = params_of(problem);
  params.split = split_of(params.groups.count * params.rows.count, params.columns.count, target);
  if (params.split.blocks == 0) return refusal("the rows are too short, too long or too many");
  // One wave of blocks, whose partials are few beside their rows.
  std::int64_t parts = params.rows.count;
  const std::size_t bytes = partial_bytes(problem, params);
  if (bytes > 0) {
    const std::int64_t tiles =
        params.groups.count * divide_up(params.split.length, kernels::NormSplit::gradient_tile);
    const std::size_t room = problem.workspace_limit -
                             std::min<std::size_t>(problem.workspace_limit, params.split.bytes());
    parts = std::min<std::size_t>(
        std::min(parts / 2, std::int64_t{2} * target.multiprocessors / tiles), room / bytes);
  }
  params.parts = static_cast<int>(std::max<std::int64_t>(parts, 1));
  const bool has_quads = std::ranges::all_of(problem.column_operands(), has_aligned_quads) &&
                         has_aligned_quads(&problem.dscale) && has_aligned_quads(&problem.dbias);
  return offer_gradients("split_rows", kernels::split_norm_backward_launcher(has_quads), params,
                         planner, parts > 1 ? parts * bytes : 0);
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
  const std::int64_t wanted = divide_up<std::int64_t>(problem.x.size(-1), 8);
  params.row_threads = threads_for(std::min<std::int64_t>(wanted, most_threads), 0);
  params.rows_per_block = std::max(1, kernels::block_threads / params.row_threads);
  // A long row takes a cluster. That also makes the parts, which each keep a row of sums, few.
  params.blocks_per_row = static_cast<int>(
      std::clamp<std::int64_t>(wanted / most_threads, 1,
                               std::min(kernels::most_blocks_per_row, target.most_cluster_blocks)));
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
