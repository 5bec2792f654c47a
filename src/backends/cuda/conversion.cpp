#include "backends/cuda/kernels/conversion.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr const char* cannot_pad = "it adds no zeros";

kernels::Conversion work_of(const Problem& problem, int outer_end, int across = -1) {
  return {kernel_formula(problem),
          problem.a.dtype,
          problem.out.dtype,
          nest_dim(problem, problem.out.rank() - 1),
          across < 0 ? kernels::Nest::Dim{} : nest_dim(problem, across),
          nest_of(problem, 0, outer_end, across)};
}

}  // namespace

Offer convert_tiles(const Problem& problem, const Planner& planner) {
  if (problem.a.shape != problem.out.shape) return refusal(cannot_pad);
  const std::optional<int> across = transposed_dimension(problem);
  if (!across || problem.out.stride(-1) != 1) return refusal("it is no transposition");
  const kernels::Conversion work = work_of(problem, problem.out.rank() - 1, *across);
  return offer_kernel("convert_tiles", kernels::conversion_by_tiles(work.from, work.to), work,
                      planner);
}

Offer convert_lines(const Problem& problem, const Planner& planner) {
  if (problem.a.shape != problem.out.shape) return refusal(cannot_pad);
  const kernels::Conversion work = work_of(problem, problem.out.rank() - 1);
  return offer_kernel("convert_lines", kernels::conversion_by_lines(work.from, work.to), work,
                      planner);
}

Offer convert_elements(const Problem& problem, const Planner& planner) {
  if (problem.a.shape != problem.out.shape) return refusal(cannot_pad);
  return offer_kernel("convert_elements", kernels::conversion_by_elements(),
                      work_of(problem, problem.out.rank()), planner);
}

bool shaped_tiles_pay(const Problem& problem, const DeviceTraits& device) {
  const std::optional<int> across = transposed_dimension(problem);
  if (!across) return false;
  const auto [least, most] = std::minmax({problem.out.size(*across), problem.out.size(-1)});
  // A block takes one tile, so tiny matrices would leave most of it idle.
  if (least * most < 256) return false;
  if (problem.a.dtype != problem.out.dtype || bytes_of(problem.a.dtype) == 1) return true;
  // The element-wise kernel can run beside a rewrite's other copies, which is worth more to a small
  // one.
  return least < 32 && outlasts_a_launch(problem.out, device);
}

}  // namespace gemmet::detail::cuda
