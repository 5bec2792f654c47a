#include "backends/cuda/elementwise/candidates.hpp"

#include <algorithm>

#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

/// A thread moves 128 bytes, so a small copy would leave most of the device idle.
bool transpose_8x8_pays(const CopyProblem& problem, const DeviceTraits& device) {
  const std::optional<int> dim = transposed_dimension(problem.x);
  return dim && std::min(problem.out.size(*dim), problem.out.size(-1)) >= 16 &&
         outlasts_a_launch(problem.out, device);
}

/// A block takes part of one matrix, so tiny ones would leave most of its threads idle.
bool transpose_strips_pays(const CopyProblem& problem, const DeviceTraits& /*device*/) {
  const std::optional<int> dim = transposed_dimension(problem.x);
  return dim && problem.out.size(*dim) * problem.out.size(-1) * bytes_of(problem.x.dtype) >= 2048;
}

/// The transpose converts, or does not suit the general kernel's square tiles.
bool convert_tiles_pays(const CopyProblem& problem, const DeviceTraits& device) {
  const std::optional<int> dim = transposed_dimension(problem.x);
  if (!dim) return false;
  const auto [least, most] = std::minmax({problem.out.size(*dim), problem.out.size(-1)});
  // A block takes one tile, so tiny matrices would leave most of its threads idle.
  if (least * most < 256) return false;
  if (problem.x.dtype != problem.out.dtype || bytes_of(problem.x.dtype) == 1) return true;
  // The general kernel can overlap a rewrite's other copies by PDL, which a small copy gains more
  // from.
  return least < 32 && outlasts_a_launch(problem.out, device);
}

}  // namespace

void add_elementwise_candidates(CandidateTable& table) {
  table.add<CopyProblem>(
      {
          {"flat", always, contiguous_copy},
          {"realign", always, realign},
          {"squares", transpose_8x8_pays, transpose_8x8},
          {"strips", transpose_strips_pays, transpose_strips},
          {"convert_tiles", convert_tiles_pays, convert_tiles},
          {"elementwise", always, elementwise},
          {"convert_lines", always, convert_rows},
          {"convert_elements", always, convert_elements},
          {"contiguous", fallback, driver_copy},
      },
      Serves::both);
  table.add<FillProblem>(
      {
          {"flat", always, contiguous_fill},
          {"elementwise", always, elementwise},
      },
      Serves::both);
  table.add<EpilogueProblem>({{"elementwise", always, elementwise}}, Serves::both);
  table.add<ActivateProblem>(
      {
          {"flat", always, contiguous_activation},
          {"elementwise", always, elementwise},
      },
      Serves::both);
}

}  // namespace gemmet::detail::cuda
