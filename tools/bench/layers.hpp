#pragma once

// Running and checking a list's layers.

#include "bench/rig.hpp"
#include "reference/reference.hpp"

namespace gemmet::tools {

inline constexpr double fill_value = 0.75;

/// The rows of a norm's b.
struct NormParameters {
  explicit NormParameters(const ConstView& b);
  ConstView scale;
  ConstView bias;
  ConstView mean;
  ConstView variance;
};

void run(Context& ctx, const Layer& layer, const Operands& operands);
reference::Expected expect(const Layer& layer, const Operands& on_host, const Dims& index);

/// oneDNN's primitive of that kind.
Baseline onednn_layer(Context& ctx, const Trial& trial);

}  // namespace gemmet::tools
