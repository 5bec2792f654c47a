#pragma once

#include "core/strides.hpp"
#include "reference/fused_matmul.hpp"
#include "support/candidates.hpp"

namespace gemmet::test {

/// What a product with no norm writes to out and to its preactivation. All views are the host's.
inline std::vector<Output> expecting_kept(const ConstView& a, const ConstView& b,
                                          const MatmulOptions& options, Array& out, Array& kept,
                                          std::int64_t most = INT64_MAX) {
  const ConstView before = out.initial();
  reference::FusedMatmul gated{a, b, before, options};
  const auto of_out = [&](const Dims& index) {
    return options.gate ? gated(index) : reference::matmul(a, b, before, options, index);
  };
  const auto of_kept = [&](const Dims& index) {
    const bool is_gate = options.gate && index[0] == 0;
    const MatmulOptions linear{.alpha = options.alpha,
                               .beta = options.beta,
                               .bias = is_gate ? options.gate_bias : options.bias,
                               .residual = options.residual};
    return reference::matmul(a, is_gate ? *options.gate : b, before, linear,
                             detail::part_of(index, options.gate ? 1 : 0, index.size()));
  };
  return {expecting(out, of_out, most), expecting(kept, of_kept, most)};
}

}  // namespace gemmet::test
