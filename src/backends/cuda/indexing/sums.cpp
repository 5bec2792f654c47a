#include <bit>

#include "backends/cuda/indexing/candidates.hpp"
#include "backends/cuda/indexing/plan.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace indexing {
namespace {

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
  constexpr int level_bits = 4;
  const std::int64_t count = params.positions.count;
  SumScratch scratch;
  for (std::int64_t& keys : scratch.keys) {
    keys = scratch.take(count * std::int64_t{sizeof(std::uint64_t)});
  }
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
  for (int first_bits = 4; first_bits <= 31; ++first_bits) {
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
}  // namespace indexing

void add_scatter_sum_candidates(CandidateTable& table) {
  using namespace indexing;
  table.add<IndexingProblem>(is_operation<Indexing::scatter_add>,
                             {{"searched", searching_pays, searched}, {"sorted", always, sorted}});
}

}  // namespace gemmet::detail::cuda
