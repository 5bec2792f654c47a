#pragma once

#include <gemmet/matmul.hpp>

#include "families/fused_matmul.hpp"
#include "ops/fused.hpp"

namespace gemmet::detail {

/// Whether the call is a FusedMatmulProblem.
inline bool has_norm_or_gate(const MatmulOptions& options) {
  return options.norm || options.gate || options.gate_bias || options.packed_gate != nullptr;
}

/// `check_matmul` and `matmul`, for such a call.
Call check_fused_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                        const View& out, const MatmulOptions& options);
void fused_matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                  const MatmulOptions& options);

// A product by packed weights shares the rest.

struct NormAndGate {
  FusedOptions product;
  NormKind norm = NormKind::none;
  Gating gating = Gating::none;

  auto fields() const {
    const auto& [first, second, third] = *this;
    return std::tie(first, second, third);
  }
};

/// All but its gating.
NormAndGate fusions_of(const MatmulOptions& options);
FusedMatmulValues fused_values(const ConstView& a, const ConstView& out,
                               const MatmulOptions& options);
/// Gives the problem its attributes, checks its operands, and broadcasts the addends to out.
void check_fusions(FusedMatmulProblem& problem, const NormAndGate& options);

template <class P>
Views<P> fused_views(const ConstView& a, const ConstView& b, const ConstView& out,
                     const MatmulOptions& options) {
  return {.a = &a,
          .b = &b,
          .bias = address_or_null(options.bias),
          .residual = address_or_null(options.residual),
          .out = &out,
          .gate = address_or_null(options.gate),
          .gate_bias = address_or_null(options.gate_bias),
          .norm_scale = options.norm ? address_or_null(options.norm->scale) : nullptr,
          .norm_bias = options.norm ? address_or_null(options.norm->bias) : nullptr};
}

}  // namespace gemmet::detail
