#include "backends/cuda/indexing/candidates.hpp"

#include <bit>
#include <ranges>

#include "backends/common/slicing.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/indexing/params.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using SliceDims = std::vector<Slicing::Dim>;
using Enqueue = std::function<cudaError_t(const IndexingArguments&, kernels::IndexFault,
                                          const kernels::Target&, cudaStream_t)>;

/// One launch or several.
class IndexingPlan final : public PlanFor<IndexingProblem> {
 public:
  IndexingPlan(std::string name, const Planner& planner, std::size_t workspace_bytes,
               Enqueue enqueue)
      : PlanFor(std::move(name), workspace_bytes),
        call_("gemmet's kernel " + this->name()),
        target_(CudaBackend::of(planner).kernel_target()),
        enqueue_(std::move(enqueue)) {}

  void equip(Queue& queue) const override { CudaQueue::of(queue).index_fault(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    CudaQueue& own = CudaQueue::of(queue);
    vendor::cuda::check(enqueue_(arguments, own.index_fault(), target_, own.native()),
                        call_.c_str());
  }

 private:
  std::string call_;
  kernels::Target target_;
  Enqueue enqueue_;
};

/// Adds dimensions outside those that the nest has.
void append(kernels::SliceNest& nest, const SliceDims& dims, bool are_positions = false) {
  std::int64_t positions = are_positions ? 1 : 0;
  for (const Slicing::Dim& dim : std::views::reverse(dims)) {
    nest.dims[nest.rank++] = {kernels::Divisor{std::max<std::int64_t>(dim.size, 1)},
                              {dim.table, dim.slices, dim.indices, positions}};
    nest.count *= dim.size;
    positions *= dim.size;
  }
}

template <class Params>
Params common_params(const IndexingProblem& problem, const Slicing& slicing) {
  constexpr std::uint32_t sign = 1U << 31U;
  Params params;
  params.indices = kernel_indices(problem.indices);
  params.bound = slicing.bound;
  params.axis_stride = slicing.axis_stride;
  params.signs[0] = slicing.conjugates && problem.x.dtype == DType::c64 ? sign : 0;
  params.signs[1] = slicing.conjugates ? sign : 0;
  return params;
}

template <class Params = kernels::MatrixParams>
Params matrix_params(const IndexingProblem& problem, const Slicing& slicing) {
  auto params = common_params<Params>(problem, slicing);
  append(params.positions, slicing.positions, true);
  append(params.columns, slicing.inner);
  append(params.columns, slicing.outer);
  params.positions_are_inner = slicing.inner.empty();
  return params;
}

template <class Params>
Params bound_to(Params params, bool gathers, const IndexingArguments& arguments,
                kernels::IndexFault fault) {
  const auto& [x, indices, out] = arguments.data;
  params.table = gathers ? x : out;
  params.slices = gathers ? out : x;
  params.indices.data = indices;
  params.winners = reinterpret_cast<std::int32_t*>(arguments.workspace);
  params.fault = fault;
  return params;
}

/// A grid has at most 2^30 blocks, and a block takes this many units at the least.
bool fits_a_grid(const Slicing& slicing, std::int64_t block_units) {
  return slicing.count * slicing.width / block_units < 1 << 29;
}

/// Why a scatter cannot use a table of winners, or null.
const char* lacks_winners(const Slicing& slicing) {
  if (slicing.count == 0) return "there are no indices";
  return slicing.count > int32_limit ? "a position exceeds 32 bits" : nullptr;
}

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

template <bool IsPlain>
Offer by_units(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing{problem, vector_bytes};
  const bool gathers = problem.gathers();
  if (const char* const lack = gathers ? nullptr : lacks_winners(slicing)) return refusal(lack);
  if (!fits_a_grid(slicing, kernels::move_block_units)) return refusal("the grid is too large");
  if (IsPlain && !is_plain(problem, slicing)) {
    return refusal("there are more than three dimensions, or offsets exceed 32 bits");
  }
  auto params = common_params<kernels::MoveParams>(problem, slicing);
  for (const SliceDims* dims : {&slicing.inner, &slicing.positions, &slicing.outer}) {
    append(params.units, IsPlain ? SliceDims{innermost(*dims)} : *dims, dims == &slicing.positions);
  }
  const kernels::MatrixParams matrix = matrix_params(problem, slicing);
  const auto launcher =
      kernels::move_launcher(static_cast<int>(slicing.unit_bytes), gathers, IsPlain);
  return offer<IndexingPlan>(
      IsPlain ? "plain" : "strided", planner, winners_bytes(problem),
      [=](const IndexingArguments& arguments, kernels::IndexFault fault,
          const kernels::Target& target, cudaStream_t stream) {
        const cudaError_t status =
            gathers ? cudaSuccess
                    : kernels::find_winners(bound_to(matrix, false, arguments, fault), false,
                                            target, stream);
        if (status != cudaSuccess) return status;
        return launcher(bound_to(params, gathers, arguments, fault), target, stream);
      });
}

Offer offer_matrix(std::string name, kernels::Launcher<kernels::MatrixParams> launcher,
                   const kernels::MatrixParams& params, const Planner& planner) {
  const auto bind = [](kernels::MatrixParams& own, const IndexingArguments& arguments) {
    own = bound_to(own, false, arguments, own.fault);
  };
  return offer_kernel<IndexingProblem>(std::move(name), launcher, params, bind, planner);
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
  kernels::StagedParams params;
  params.indices = {nullptr, gathers ? step.indices : 1,
                    gathers && problem.indices.dtype == DType::i64};
  params.bound = choices;
  params.skips = !gathers;
  params.planes = outer.size;
  params.source_plane_bytes = (gathers ? outer.table : outer.slices) * slicing.unit_bytes;
  params.destination_plane = gathers ? outer.slices : outer.table;
  params.destination_slice = gathers ? step.slices : slicing.axis_stride;
  params.inner = kernels::Divisor{inner.size};
  params.picks = kernels::Divisor{picks};
  params.plane_bytes = static_cast<int>(plane_bytes);
  params.plane_vectors = kernels::Divisor{plane_bytes / vector_bytes};
  params.pitch = static_cast<int>(plane_bytes +
                                  ((params.source_plane_bytes - plane_bytes) & (vector_bytes - 1)));
  // Several blocks share an SM, so that some load while others store.
  constexpr std::int64_t block_bytes = 32 << 10;
  params.block_planes = static_cast<int>(std::clamp<std::int64_t>(
      block_bytes / params.pitch, 1,
      divide_up<std::int64_t>(outer.size, std::int64_t{4} * device.multiprocessors)));
  params.threads = kernels::block_threads
                   << clamped_log2(divide_up<std::int64_t>(params.pitch, block_bytes + 16), 0, 2);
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

/// In vectors if the dtype is floating and they are whole, and else in elements.
Slicing slicing_for_sums(const IndexingProblem& problem) {
  Slicing slicing{problem, vector_bytes};
  const bool has_vectors = is_floating(problem.x.dtype) && slicing.unit_bytes == vector_bytes;
  return has_vectors ? slicing : Slicing{problem};
}

Offer searched(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing = slicing_for_sums(problem);
  if (slicing.count > 1 << 15) return refusal("its time grows with the square of the indices");
  if (!fits_a_grid(slicing, kernels::block_threads / 2)) return refusal("the grid is too large");
  return offer_matrix(
      "searched",
      kernels::searched_sums_launcher(problem.x.dtype, static_cast<int>(slicing.unit_bytes)),
      matrix_params(problem, slicing), planner);
}

bool searching_pays(const IndexingProblem& problem, const DeviceTraits& /*device*/) {
  return count_of(problem.indices.shape) <= 512;
}

/// Where a sorted sum's buffers lie in the workspace.
struct SumScratch {
  std::array<std::int64_t, 2> keys{};
  std::int64_t digit_counts = 0;
  std::array<std::int64_t, kernels::SumParams::most_levels + 1> window_sums{};
  std::int64_t bytes = 0;

  std::int64_t take(std::int64_t more) {
    return std::exchange(bytes, round_up<std::int64_t>(bytes + more, 256));
  }
};

/// Sets the levels of windows, whose first has 2^first_bits keys.
SumScratch lay_out(kernels::SumParams& params, int first_bits, std::int64_t row_bytes) {
  constexpr int level_bits = 5;
  const std::int64_t count = params.positions.count;
  SumScratch scratch;
  for (std::int64_t& keys : scratch.keys)
    keys = scratch.take(count * std::int64_t{sizeof(std::uint64_t)});
  scratch.digit_counts =
      scratch.take(std::min<std::int64_t>(kernels::SumParams::most_sort_blocks,
                                          divide_up<std::int64_t>(count, kernels::block_threads)) *
                   kernels::block_threads * std::int64_t{sizeof(std::uint32_t)});
  params.levels = 0;
  // A level costs a launch, so it must be able to shorten the longest run severalfold.
  for (int bits = first_bits; count >> bits >= 4 && params.levels < kernels::SumParams::most_levels;
       bits += level_bits) {
    params.window_bits[++params.levels] = bits;
    scratch.window_sums[params.levels] = scratch.take((count >> bits) * row_bytes);
  }
  return scratch;
}

Offer sorted(const IndexingProblem& problem, const Planner& planner) {
  const Slicing slicing = slicing_for_sums(problem);
  auto params = matrix_params<kernels::SumParams>(problem, slicing);
  params.position_bits =
      static_cast<int>(std::bit_width(static_cast<std::uint64_t>(slicing.count)));
  params.index_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(slicing.bound)));
  if (slicing.count == 0) return refusal("there are no indices");
  if (params.position_bits > 30 || params.position_bits + params.index_bits > 64 ||
      !fits_a_grid(slicing, kernels::block_threads)) {
    return refusal("there are too many indices");
  }
  const std::int64_t row_bytes =
      slicing.width * slicing.unit_bytes * (is_16_bit_float(problem.x.dtype) ? 2 : 1);
  SumScratch scratch;
  // Larger windows need less scratch, and leave each thread a longer walk.
  for (int first_bits = 5; first_bits <= 31; ++first_bits) {
    scratch = lay_out(params, first_bits, row_bytes);
    if (static_cast<std::size_t>(scratch.bytes) <= problem.workspace_limit) break;
  }
  const auto launcher =
      kernels::sorted_sums_launcher(problem.x.dtype, static_cast<int>(slicing.unit_bytes));
  return offer<IndexingPlan>(
      "sorted", planner, scratch.bytes,
      [=](const IndexingArguments& arguments, kernels::IndexFault fault,
          const kernels::Target& target, cudaStream_t stream) {
        kernels::SumParams own = bound_to(params, false, arguments, fault);
        for (const std::size_t buffer : {0, 1}) {
          own.keys[buffer] =
              reinterpret_cast<std::uint64_t*>(arguments.workspace + scratch.keys[buffer]);
        }
        own.digit_counts =
            reinterpret_cast<std::uint32_t*>(arguments.workspace + scratch.digit_counts);
        for (int level = 1; level <= own.levels; ++level) {
          own.window_sums[level] = arguments.workspace + scratch.window_sums[level];
        }
        return launcher(own, target, stream);
      });
}

}  // namespace

void add_indexing_candidates(CandidateTable& table) {
  table.add<IndexingProblem>(is_operation<Indexing::gather>,
                             {
                                 {"staged", staging_pays, staged},
                                 {"plain", always, by_units<true>},
                                 {"strided", always, by_units<false>},
                             });
  table.add<IndexingProblem>(is_operation<Indexing::scatter>,
                             {
                                 {"staged", staging_pays, staged},
                                 {"batched", batches_pay, batched},
                                 {"plain", always, by_units<true>},
                                 {"strided", always, by_units<false>},
                             });
  table.add<IndexingProblem>({{"searched", searching_pays, searched}, {"sorted", always, sorted}});
}

}  // namespace gemmet::detail::cuda
