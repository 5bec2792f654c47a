#include "backends/cuda/indexing/staged.hpp"

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/indexing/plan.hpp"

namespace gemmet::detail::cuda::indexing {
namespace {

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

Offer offer_staged(std::string name, kernels::Launcher<kernels::StagedParams> launcher,
                   const kernels::StagedParams& params, const IndexingProblem& problem,
                   const Slicing& slicing, const Planner& planner) {
  if (launcher == nullptr) return refusal("no kernel takes such units, or has its shared memory");
  return offer<IndexingPlan>(
      std::move(name), planner, winners_bytes(problem),
      [launcher, known = params, matrix = matrix_params(problem, slicing)](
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

}  // namespace

Offer staged(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing{problem, vector_bytes};
  const auto params = staged_params(problem, slicing, planner.backend().traits());
  if (!params) return refusal("x is not a row of contiguous planes that fit shared memory");
  return offer_staged("staged", kernels::staged_launcher(static_cast<int>(slicing.unit_bytes)),
                      *params, problem, slicing, planner);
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

Offer long_planes(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing{problem, vector_bytes};
  auto params = staged_params(problem, slicing, planner.backend().traits());
  if (!params || params->inner.value != 1 || params->destination_slice != 1 ||
      params->picks > kernels::most_held_picks || params->bound > kernels::most_held_bound) {
    return refusal(
        "it takes up to 64512 single elements of contiguous rows that fit shared memory");
  }
  // Each buffer has room for any misalignment.
  params->pitch =
      static_cast<int>(round_up<std::int64_t>(params->plane_bytes, vector_bytes) + vector_bytes);
  params->block_planes =
      std::min((kernels::opt_in_shared_bytes() - int{vector_bytes}) / params->pitch, 2);
  if (params->block_planes == 0) return refusal("a row does not fit shared memory");
  return offer_staged("long_planes",
                      kernels::long_planes_launcher(static_cast<int>(slicing.unit_bytes)), *params,
                      problem, slicing, planner);
}

/// With shorter planes, a block's barriers cost more than `staged`'s reading of the indices.
bool long_planes_pay(const IndexingProblem& problem, const DeviceTraits& device) {
  constexpr std::int64_t least_plane = 14000;
  return staging_pays(problem, device) && problem.x.size(problem.axis) >= least_plane;
}

}  // namespace gemmet::detail::cuda::indexing
