#pragma once

#include <memory>

#include "families/grouped_matmul.hpp"
#include "families/workload.hpp"

namespace gemmet::tools {

std::shared_ptr<TunableWorkload> recorded_grouped_product(
    const detail::GroupedMatmulProblem& problem);

/// The operands of a grouped_matmul's bare products.
struct GroupedFactors {
  ConstView x;
  /// w, and then the gate if there is one, as `[groups, k, n]`.
  std::vector<ConstView> stacks;
  View out;
};

/// The vendor's GEMM for each group and stack, with the sizes known beforehand, which is in its
/// favour. `ends` is on the host.
Baseline gemm_for_each_group(Rig& rig, const Trial& trial, const ConstView& ends,
                             const std::function<GroupedFactors(const Operands&)>& factors_of);

}  // namespace gemmet::tools
