#include "backends/cuda/indexing/candidates.hpp"

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/indexing/plan.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace indexing {
namespace {

std::size_t winners_bytes(const IndexingProblem& problem) {
  return problem.gathers() ? 0 : problem.out.size(problem.axis) * sizeof(std::int32_t);
}

bool is_plain(const IndexingProblem& problem, const Slicing& slicing) {
  // The last block's units run past the end.
  constexpr std::int64_t most = int32_limit - (std::int64_t{4} * kernels::move_block_units);
  const std::int64_t per_unit = slicing.unit_bytes / bytes_of(problem.x.dtype);
  const auto fits = [&](const Operand& operand, std::int64_t divisor) {
    const Reach reach = reach_of(operand.shape, operand.strides);
    return (reach.highest - reach.lowest) / divisor < most;
  };
  return slicing.inner.size() <= 1 && slicing.positions.size() <= 1 && slicing.outer.size() <= 1 &&
         slicing.count * slicing.width < most && fits(problem.x, per_unit) &&
         fits(problem.out, per_unit) && fits(problem.indices, 1);
}

/// A scatter first finds its winners.
Offer offer_move(std::string name, kernels::Launcher<kernels::MoveParams> launcher,
                 const kernels::MoveParams& params, const IndexingProblem& problem,
                 const Slicing& slicing, const Planner& planner) {
  const bool gathers = problem.gathers();
  if (slicing.count == 0) return refusal("there are no indices");
  if (!gathers && slicing.count > int32_limit) return refusal("a position exceeds 32 bits");
  return offer<IndexingPlan>(
      std::move(name), planner, winners_bytes(problem),
      [=, matrix = matrix_params(problem, slicing)](
          const IndexingArguments& arguments, kernels::IndexFault fault,
          const kernels::Target& target, cudaStream_t stream) {
        const cudaError_t status =
            gathers ? cudaSuccess
                    : kernels::find_winners(bound_to(matrix, false, arguments, fault), false,
                                            target, stream);
        if (status != cudaSuccess) return status;
        return launcher(bound_to(params, gathers, arguments, fault), target, stream);
      });
}

kernels::MoveParams plain_params(const IndexingProblem& problem, const Slicing& slicing,
                                 const Slicing::Dim& inner) {
  auto params = common_params<kernels::MoveParams>(problem, slicing);
  append(params.units, {inner});
  append(params.units, {innermost(slicing.positions)}, true);
  append(params.units, {innermost(slicing.outer)});
  return params;
}

Offer plain(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing{problem, vector_bytes};
  if (!is_plain(problem, slicing)) {
    return refusal("there are more than three dimensions, or offsets exceed 32 bits");
  }
  return offer_move(
      "plain",
      kernels::move_launcher(static_cast<int>(slicing.unit_bytes), problem.gathers(), true),
      plain_params(problem, slicing, innermost(slicing.inner)), problem, slicing, planner);
}

Offer strided(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing{problem, vector_bytes};
  if (!fits_a_grid(slicing, kernels::move_block_units)) return refusal("the grid is too large");
  auto params = common_params<kernels::MoveParams>(problem, slicing);
  append(params.units, slicing.inner);
  append(params.units, slicing.positions, true);
  append(params.units, slicing.outer);
  return offer_move(
      "strided",
      kernels::move_launcher(static_cast<int>(slicing.unit_bytes), problem.gathers(), false),
      params, problem, slicing, planner);
}

Offer realigned(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing{problem, vector_bytes};
  const Slicing::Dim row = innermost(slicing.inner);
  const std::int64_t row_bytes = row.size * slicing.unit_bytes;
  if (row.table != 1 || row.slices != 1 || slicing.conjugates ||
      slicing.unit_bytes == vector_bytes || row_bytes > int32_limit / 2 ||
      !is_plain(problem, slicing)) {
    return refusal("the slices are not plain, contiguous rows that are out of alignment");
  }
  constexpr std::int64_t piece_bytes =
      vector_bytes * kernels::piece_threads * kernels::piece_thread_vectors;
  const std::int64_t pieces =
      std::max<std::int64_t>(divide_up(row_bytes - (row_bytes % vector_bytes), piece_bytes), 1);
  kernels::MoveParams params = plain_params(problem, slicing, {pieces * kernels::piece_threads});
  if (params.units.count > int32_limit - kernels::block_threads) {
    return refusal("the grid is too large");
  }
  params.unit_bytes = static_cast<int>(slicing.unit_bytes);
  params.row_bytes = static_cast<int>(row_bytes);
  return offer_move("realigned", kernels::realigned_move_launcher(problem.gathers()), params,
                    problem, slicing, planner);
}

/// Small units take too many instructions. But a row must fill enough of a piece to repay its two
/// ragged ends.
bool realigning_pays(const IndexingProblem& problem, const DeviceTraits& device) {
  const Slicing slicing{problem, vector_bytes};
  return slicing.unit_bytes <= 4 && innermost(slicing.inner).size >= 160 &&
         outlasts_a_launch(problem.slices(), device);
}

Offer batched(const IndexingProblem& problem, const Planner& planner) {
  Slicing slicing{problem, vector_bytes};
  const kernels::MatrixParams params = matrix_params(problem, slicing);
  slicing.count = std::min(slicing.count, kernels::scatter_batch);
  if (!fits_a_grid(slicing, 32)) return refusal("the grid is too large");
  return offer_matrix("batched",
                      kernels::batched_scatter_launcher(static_cast<int>(slicing.unit_bytes)),
                      params, planner);
}

/// It needs no table of winners, which takes two launches, and may be far larger than the slices.
bool batches_pay(const IndexingProblem& problem, const DeviceTraits& device) {
  const std::int64_t count = count_of(problem.indices.shape);
  const bool is_sparse = winners_bytes(problem) > device.cache_bytes;
  return count <= kernels::scatter_batch * (is_sparse ? 8 : 1);
}

/// The parameters of a gather from x's planes, or none if x has none that fit shared memory. A
/// scatter gathers by its winners.
std::optional<kernels::StagedParams> staged_params(const IndexingProblem& problem,
                                                   const Slicing& slicing,
                                                   const DeviceTraits& device) {
  const bool gathers = problem.gathers();
  const Slicing::Dim inner = innermost(slicing.inner);
  const Slicing::Dim step = innermost(slicing.positions);
  const Slicing::Dim outer = innermost(slicing.outer);
  const std::int64_t choices = gathers ? slicing.bound : slicing.count;
  const std::int64_t picks = (gathers ? slicing.count : slicing.bound) * inner.size;
  const std::int64_t plane_bytes = choices * inner.size * slicing.unit_bytes;
  if (slicing.conjugates || slicing.inner.size() > 1 || slicing.positions.size() != 1 ||
      slicing.outer.size() != 1 || (inner.size > 1 && (inner.table != 1 || inner.slices != 1)) ||
      (gathers ? slicing.axis_stride : step.slices) != inner.size || plane_bytes < vector_bytes ||
      plane_bytes + (2 * vector_bytes) > kernels::opt_in_shared_bytes() ||
      picks > int32_limit / 2 || outer.size > int32_limit / 2) {
    return std::nullopt;
  }
  const std::int64_t slice_stride = gathers ? step.slices : slicing.axis_stride;
  if (std::max(std::abs(slice_stride), std::abs(step.indices)) >
      int32_limit / 2 / std::max(picks / inner.size, slicing.count)) {
    return std::nullopt;
  }
  kernels::StagedParams params;
  params.indices = {nullptr, gathers ? step.indices : 1,
                    gathers && problem.indices.dtype == DType::i64};
  params.bound = choices;
  params.skips = !gathers;
  params.planes = outer.size;
  params.source_plane_bytes = (gathers ? outer.table : outer.slices) * slicing.unit_bytes;
  params.destination_plane = gathers ? outer.slices : outer.table;
  params.destination_slice = static_cast<int>(slice_stride);
  params.inner = kernels::Divisor{inner.size};
  params.picks = static_cast<int>(picks);
  params.plane_bytes = static_cast<int>(plane_bytes);
  params.plane_vectors = kernels::Divisor{plane_bytes / vector_bytes};
  params.pitch = static_cast<int>(plane_bytes +
                                  ((params.source_plane_bytes - plane_bytes) & (vector_bytes - 1)));
  // Up to four blocks share an SM, so that some load while others store. But a block reads all the
  // indices, and should have enough planes to outweigh them.
  const std::int64_t wanted =
      divide_up<std::int64_t>(sizeof(std::int64_t), inner.size * slicing.unit_bytes);
  const auto planes_with = [&](int blocks) {
    const int sm_bytes = kernels::opt_in_shared_bytes() + kernels::reserved_shared_bytes;
    return ((sm_bytes / blocks) - kernels::reserved_shared_bytes - vector_bytes) / params.pitch;
  };
  const std::int64_t most =
      divide_up<std::int64_t>(outer.size, std::int64_t{4} * device.multiprocessors);
  int blocks = 4;
  while (blocks > 1 && planes_with(blocks) < std::min(wanted, most)) blocks /= 2;
  params.block_planes = static_cast<int>(std::min(planes_with(blocks), most));
  params.threads = 4 * kernels::block_threads / blocks;
  const std::int64_t busy = divide_up<std::int64_t>(picks, kernels::StagedParams::picks_at_once);
  params.team_threads = kernels::Divisor{
      std::min<std::int64_t>({picks, round_up<std::int64_t>(busy, 32), params.threads})};
  params.teams = static_cast<int>(params.threads / params.team_threads.value);
  return params;
}

Offer staged(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing{problem, vector_bytes};
  const auto params = staged_params(problem, slicing, planner.backend().traits());
  if (!params) return refusal("x is not a row of contiguous planes that fit shared memory");
  const auto launcher = kernels::staged_launcher(static_cast<int>(slicing.unit_bytes));
  if (launcher == nullptr) return refusal("the kernel cannot have its shared memory");
  return offer<IndexingPlan>(
      "staged", planner, winners_bytes(problem),
      [launcher, known = *params, matrix = matrix_params(problem, slicing)](
          const IndexingArguments& arguments, kernels::IndexFault fault,
          const kernels::Target& target, cudaStream_t stream) {
        kernels::StagedParams own = known;
        own.source = arguments.data.x;
        own.destination = arguments.data.out;
        own.indices.data = own.skips ? arguments.workspace : arguments.data.indices;
        own.fault = fault;
        const cudaError_t status =
            own.skips ? kernels::find_winners(bound_to(matrix, false, arguments, fault), true,
                                              target, stream)
                      : cudaSuccess;
        return status == cudaSuccess ? launcher(own, target, stream) : status;
      });
}

/// Slices narrower than two sectors waste them, and staging pays once the picks touch most sectors
/// of the table. Planes must be enough to fill the card.
bool staging_pays(const IndexingProblem& problem, const DeviceTraits& device) {
  constexpr std::int64_t sector = 32;
  const Slicing slicing{problem};
  const std::int64_t slice_bytes = innermost(slicing.inner).size * slicing.unit_bytes;
  return slice_bytes < sector && innermost(slicing.outer).size >= device.multiprocessors &&
         slicing.count >= slicing.bound * slice_bytes / (2 * sector) &&
         outlasts_a_launch(problem.slices(), device);
}

}  // namespace
}  // namespace indexing

void add_indexing_candidates(CandidateTable& table) {
  using namespace indexing;
  table.add<IndexingProblem>(is_operation<Indexing::gather>,
                             {
                                 {"staged", staging_pays, staged},
                                 {"realigned", realigning_pays, realigned},
                                 {"plain", always, plain},
                                 {"strided", always, strided},
                             });
  table.add<IndexingProblem>(is_operation<Indexing::scatter>,
                             {
                                 {"staged", staging_pays, staged},
                                 {"batched", batches_pay, batched},
                                 {"realigned", realigning_pays, realigned},
                                 {"plain", always, plain},
                                 {"strided", always, strided},
                             });
  add_scatter_sum_candidates(table);
}

}  // namespace gemmet::detail::cuda
