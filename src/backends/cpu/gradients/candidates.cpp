#include "backends/cpu/gradients/candidates.hpp"

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/traversal.hpp"
#include "backends/cpu/gradients/pointwise.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "core/bad_index.hpp"
#include "core/dtypes.hpp"
#include "families/selection_gradients.hpp"
#include "rewrites/compose_gradients.hpp"

namespace gemmet::detail::cpu {
namespace {

void place_top_k_gradient(const TopKGradientProblem& problem,
                          const ArgumentsFor<TopKGradientProblem>& arguments) {
  const auto& [indices, dout, dx] = problem.named();
  const IndexArray places{indices, arguments.data.indices};
  const std::int64_t count = count_of(indices.shape);
  const std::int64_t length = dx.size(-1);
  Dims index = filled(dx.rank(), 0);
  for (std::int64_t at = 0; at < count; ++at, advance(index, indices.shape)) {
    const std::int64_t place = places[offset_of(index, indices.strides)];
    if (place < 0 || place >= length) refuse_index(BadIndex::gather, at, place, 0, length - 1);
  }
  const std::int64_t bytes = bytes_of(dx.dtype);
  const CopyRow copy = row_copier(dx.dtype);
  const Dims rows = without(dx.shape, dx.rank() - 1);
  parallel_for(count_of(rows), length, [&](std::int64_t begin, std::int64_t end) {
    static constexpr std::array<std::byte, sizeof(double)> zero{};
    Dims row = index_at(begin, rows);
    for (; begin < end; ++begin, advance(row, rows)) {
      std::byte* const to = arguments.data.dx + (offset_of(row, dx.strides) * bytes);
      const std::byte* const from = arguments.data.dout + (offset_of(row, dout.strides) * bytes);
      copy(zero.data(), 0, length, to, dx.stride(-1));
      for (std::int64_t i = 0; i < dout.size(-1); ++i) {
        const std::int64_t place =
            places[offset_of(row, indices.strides) + (i * indices.stride(-1))];
        copy(from + (i * dout.stride(-1) * bytes), 0, 1, to + (place * dx.stride(-1) * bytes), 0);
      }
    }
  });
}

Offer top_k_gradient(const TopKGradientProblem& problem, const Planner& /*planner*/) {
  return offer_function<TopKGradientProblem>("rows",
                                             std::bind_front(place_top_k_gradient, problem));
}

}  // namespace

void add_gradient_candidates(CandidateTable& table) {
  table.add<PointwiseGradientProblem>({{"elementwise", always, elementwise_gradient},
                                       {"reduce", always, sum_by_reduction},
                                       {"loops", fallback, summed_gradient}});
  table.add<TopKGradientProblem>({{"rows", always, top_k_gradient}});
  add_composed_gradients(table);
}

}  // namespace gemmet::detail::cpu
