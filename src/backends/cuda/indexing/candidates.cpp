#include "backends/cuda/indexing/candidates.hpp"

#include "backends/cuda/indexing/plan.hpp"
#include "backends/cuda/indexing/staged.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace indexing {
namespace {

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

Offer short_rows(const IndexingProblem& problem, const Planner& planner) {
  constexpr std::int64_t most_row_bytes = 1024;
  // Eight such blocks fill an SM.
  constexpr std::int64_t block_bytes = 24 << 10;
  const Slicing slicing{problem};
  const Slicing::Dim row = innermost(slicing.inner);
  const Slicing::Dim step = innermost(slicing.positions);
  const std::int64_t row_bytes = row.size * slicing.unit_bytes;
  if (slicing.conjugates || slicing.inner.size() != 1 || slicing.positions.size() != 1 ||
      !slicing.outer.empty() || row.table != 1 || row.slices != 1 || step.slices != row.size ||
      problem.out.alignment < vector_bytes || row_bytes < vector_bytes ||
      row_bytes > most_row_bytes || slicing.count == 0 || slicing.count > int32_limit) {
    return refusal("the slices are not short, contiguous rows of a dense, aligned out");
  }
  const std::int64_t vectors = divide_up(row_bytes - 1, vector_bytes) + 1;
  const std::int64_t rows =
      std::min<std::int64_t>(block_bytes / (vectors * vector_bytes), kernels::block_threads);
  kernels::ShortRowsParams params;
  params.table_row_bytes = slicing.axis_stride * slicing.unit_bytes;
  params.indices = {nullptr, step.indices, problem.indices.dtype == DType::i64};
  params.bound = slicing.bound;
  params.rows = slicing.count;
  params.row_bytes = kernels::Divisor{row_bytes};
  params.row_vectors = kernels::Divisor{vectors};
  params.block_rows = static_cast<int>(rows - (rows % 16));
  params.span = span_of(problem.x);
  const auto bind = [](kernels::ShortRowsParams& own, const IndexingArguments& arguments) {
    own.table = reinterpret_cast<std::uintptr_t>(arguments.data.x);
    own.span = {own.table + own.span.begin, own.table + own.span.end};
    own.out = reinterpret_cast<char*>(arguments.data.out);
    own.indices.data = arguments.data.indices;
  };
  return offer<KernelPlan<IndexingProblem, kernels::ShortRowsParams>>(
      "short_rows", kernels::launch_short_rows, params, bind,
      CudaBackend::of(planner).kernel_target(), 0);
}

/// `plain` keeps up with units of 4 bytes, and `realigned` while the rows come from the cache.
bool short_rows_pay(const IndexingProblem& problem, const DeviceTraits& device) {
  if (realigning_pays(problem, device)) {
    return 2 * distinct_bytes(problem.out) > static_cast<double>(device.cache_bytes);
  }
  return Slicing{problem, vector_bytes}.unit_bytes <= 2 && outlasts_a_launch(problem.out, device);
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

}  // namespace
}  // namespace indexing

void add_indexing_candidates(CandidateTable& table) {
  using namespace indexing;
  table.add<IndexingProblem>(is_operation<Indexing::gather>,
                             {
                                 {"long_planes", long_planes_pay, long_planes},
                                 {"staged", staging_pays, staged},
                                 {"short_rows", short_rows_pay, short_rows},
                                 {"realigned", realigning_pays, realigned},
                                 {"plain", always, plain},
                                 {"strided", always, strided},
                             },
                             Serves::both);
  table.add<IndexingProblem>(is_operation<Indexing::scatter>,
                             {
                                 {"long_planes", long_planes_pay, long_planes},
                                 {"staged", staging_pays, staged},
                                 {"batched", batches_pay, batched},
                                 {"realigned", realigning_pays, realigned},
                                 {"plain", always, plain},
                                 {"strided", always, strided},
                             },
                             Serves::both);
  add_scatter_sum_candidates(table);
}

}  // namespace gemmet::detail::cuda
