#pragma once

// The state of a public Plan: a MatmulPlan or a ConvPlan.

#include <array>

#include "families/epilogue.hpp"
#include "ops/call.hpp"

namespace gemmet::detail {

/// What Plan::run takes, in the order that both families declare it in: the two inputs, bias,
/// residual, out, and for a GEMM the two scales.
template <class T>
using PerRunOperand = std::array<T, 7>;

struct PlannedCall {
  Device device;
  /// The operands as they were passed, to compare views with.
  std::unique_ptr<const Problem> given;
  PerRunOperand<std::optional<Layout>> layouts;
  PerRunOperand<std::string_view> names;
  Epilogue epilogue;
  Reduced reduced;
  /// Null for an empty out.
  PlanPtr plan;
};

/// `layouts` are in the order of the declaration.
std::shared_ptr<const PlannedCall> plan_reduced(ContextState& state, const Problem& given,
                                                std::span<const Layout* const> layouts,
                                                const Epilogue& epilogue, Reduced reduced);

template <class P>
P problem_of(const Layouts<P>& layouts, const DeviceTraits& device) {
  P problem;
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    if (const Layout* layout = operand_at(layouts, i)) {
      describe(problem.operand(i), *layout, false, device);
    }
  }
  return problem;
}

}  // namespace gemmet::detail
