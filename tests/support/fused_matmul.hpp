#pragma once

// Conformance of matmul with a norm or a gate.

#include "families/fused_matmul.hpp"
#include "support/conformance.hpp"

namespace gemmet::test {

struct FusedCase {
  /// With halves, b's placement is that of the whole matrix.
  MatmulCase product;
  detail::NormKind norm = detail::NormKind::none;
  detail::Gating gating = detail::Gating::none;
  /// Where the gate lies, if it is apart and not placed like b.
  std::optional<Placement> gate = std::nullopt;
  bool has_gate_bias = false;
  std::optional<Placement> norm_scale = std::nullopt;
  std::optional<Placement> norm_bias = std::nullopt;
  /// Whether those two have the accumulators' dtype.
  bool wide_norm = false;
};

/// Runs it one-shot and through every candidate, and returns the names of those that ran. An exact
/// case with a norm needs a 16-bit dtype and an even k.
std::set<std::string> conform(Context& ctx, const FusedCase& call);

}  // namespace gemmet::test
