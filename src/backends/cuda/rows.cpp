#include "backends/cuda/kernels/rows.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::block_threads_log;
using kernels::RowFunction;

constexpr std::array row_slots{Slot::a, Slot::b, Slot::bias, Slot::out};

RowFunction function_of(Kind kind) {
  switch (kind) {
    case Kind::softmax: return RowFunction::softmax;
    case Kind::log_softmax: return RowFunction::log_softmax;
    case Kind::layer_norm: return RowFunction::layer_norm;
    default: return RowFunction::rms_norm;
  }
}

kernels::Rows work_of(const Problem& problem) {
  const int outer = problem.out.rank() - problem.rows.rank;
  return {.formula = kernel_formula(problem),
          .is_wide = wide_operands(problem),
          .rows = nest_of(problem, 0, outer),
          .entries = nest_of(problem, outer, problem.out.rank()),
          .share = 1 / static_cast<double>(
                           count_of(part_of(problem.out.shape, outer, problem.out.rank()))),
          .causal = problem.rows.causal,
          .queries = problem.rows.queries};
}

bool is_masked(const Problem& problem) {
  return (problem.kind == Kind::softmax || problem.kind == Kind::log_softmax) &&
         (problem.c || problem.d);
}

/// Whether rows follow one another, or with `goes_across` lie side by side, in aligned runs.
bool lies_in_runs(const Operand& operand, bool goes_across) {
  const int rank = operand.rank();
  if (goes_across) return operand.stride(-2) == 1 && lines_are_aligned(operand, rank - 2);
  Operand starts = operand;
  starts.strides[rank - 2] = 0;
  return operand.stride(-1) == 1 && operand.stride(-2) == operand.size(-1) &&
         lines_are_aligned(starts, rank - 1);
}

/// How many threads it takes to keep the device busy.
std::int64_t busy_threads(const kernels::Target& target) {
  return std::int64_t{target.multiprocessors} * 1024;
}

}  // namespace

Offer contiguous_rows(const Problem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  kernels::Rows work = work_of(problem);
  if (problem.rows.rank != 1 || std::ranges::any_of(row_slots, [&](Slot slot) {
        return problem[slot] && problem[slot].stride(-1) != 1;
      })) {
    return refusal("the rows are not contiguous");
  }
  if (work.entries.count > int32_limit / 2 || work.rows.count > int32_limit / 16) {
    return refusal("it counts in 32 bits");
  }
  work.is_ragged = !std::ranges::all_of(row_slots, [&](Slot slot) {
    return lines_are_aligned(problem[slot], problem.out.rank() - 1);
  });
  const auto is_plain = [&](const Operand& weights) {
    return weights && weights.dtype == problem.a.dtype;
  };
  work.has_plain_weights = !work.is_ragged && is_plain(problem.b) &&
                           (problem.kind == Kind::rms_norm || is_plain(problem.bias));

  const bool has_tail = is_masked(problem) || work.entries.count % per_vector(problem.a.dtype) != 0;
  // Several vectors a thread repay its share of the two reductions. Few rows get more threads.
  const std::int64_t vectors =
      std::max<std::int64_t>(work.entries.count / per_vector(problem.a.dtype), 1);
  const std::int64_t each =
      std::clamp<std::int64_t>(vectors * work.rows.count / busy_threads(target), 1, 6);
  work.lanes_log = log_of_lanes(
      divide_up(vectors, each),
      work.is_ragged ? 4 : (has_tail ? 3 : log_of_lanes(vectors / 2, 0, 2)), block_threads_log);
  if (work.lanes_log == block_threads_log) {
    const std::int64_t in_one_block = std::max<std::int64_t>(4, 2 * each) << block_threads_log;
    work.blocks_per_row = static_cast<int>(
        std::min<std::int64_t>(divide_up(vectors, in_one_block),
                               std::min(kernels::most_blocks_per_row, target.most_cluster_blocks)));
  }
  work.kept_vectors = static_cast<int>(std::min<std::int64_t>(
      divide_up(vectors, std::int64_t{work.blocks_per_row} << work.lanes_log),
      kernels::most_kept_vectors));
  return offer_kernel("contiguous_rows",
                      kernels::contiguous_rows_launcher(function_of(problem.kind), problem.a.dtype),
                      work, planner);
}

Offer staged_rows(const Problem& problem, const Planner& planner) {
  kernels::Rows work = work_of(problem);
  if (problem.rows.rank != 1 || work.rows.rank == 0 || is_masked(problem) ||
      work.rows.count > int32_limit / 2) {
    return refusal("it takes plain rows, without a mask");
  }
  work.goes_across = problem.a.stride(-1) != 1;
  if (!lies_in_runs(problem.a, work.goes_across) || !lies_in_runs(problem.out, work.goes_across)) {
    return refusal("the rows do not lie in aligned runs");
  }
  // Seven tiles of the usual size fit a multiprocessor. The least has 16 rows, and so whole
  // sectors.
  constexpr std::int64_t usual_bytes = 28 << 10;
  constexpr std::int64_t most_bytes = 40 << 10;
  constexpr int most_lanes_log = block_threads_log - 4;
  const std::int64_t bytes = work.entries.count * bytes_of(problem.a.dtype);
  if (bytes > most_bytes >> 4) return refusal("the rows are too long for a tile");
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const std::int64_t wanted = busy_threads(target) / work.rows.count;
  const std::int64_t lanes = std::max({divide_up(bytes * kernels::block_threads, usual_bytes),
                                       kernels::block_threads / problem.a.size(-2),
                                       std::min(wanted, work.entries.count / 4)});
  work.lanes_log = log_of_lanes(lanes, 0, most_lanes_log);
  // Tiles of very short rows grow, as long as blocks enough are left.
  const auto can_double = [&](std::int64_t rows) {
    return 2 * rows * bytes <= usual_bytes && rows < problem.a.size(-2) &&
           work.rows.count / rows > busy_threads(target) / 128;
  };
  work.tile_rows_log = block_threads_log - work.lanes_log;
  while (can_double(std::int64_t{1} << work.tile_rows_log)) ++work.tile_rows_log;
  return offer_kernel("staged_rows",
                      kernels::staged_rows_launcher(function_of(problem.kind), problem.a.dtype),
                      work, planner);
}

bool staging_rows_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  const Operand& x = problem.a;
  const std::int64_t bytes = x.size(-1) * bytes_of(x.dtype);
  return x.stride(-1) != 1 || bytes < 32 || (bytes % vector_bytes != 0 && bytes < 256);
}

Offer any_rows(const Problem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  kernels::Rows work = work_of(problem);
  work.goes_across = work.rows.count > 1 && std::abs(work.rows.dims[0].strides.a) <
                                                std::abs(work.entries.dims[0].strides.a);
  // Rows side by side want a warp's width of them, unless they are too few to fill the device.
  const int most = work.goes_across ? log_of_lanes(divide_up(busy_threads(target), work.rows.count),
                                                   3, block_threads_log)
                                    : block_threads_log;
  work.lanes_log = log_of_lanes(divide_up<std::int64_t>(work.entries.count, 8), 0, most);
  return offer_kernel("any_rows",
                      kernels::any_rows_launcher(function_of(problem.kind), problem.a.dtype), work,
                      planner);
}

}  // namespace gemmet::detail::cuda
