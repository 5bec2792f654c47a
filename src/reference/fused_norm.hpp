#pragma once

#include "reference/layers.hpp"

namespace gemmet::reference {

struct FusedRow : NormalisedRow {
  /// They are exact.
  std::vector<Expected> sums;
};

/// `norm` with the options' residual, into an out of that dtype. Of the options' outputs, only the
/// dtypes are read.
FusedRow fused_norm(const ConstView& x, const LayerNormOptions& options, bool is_centred, DType out,
                    const Dims& index);

}  // namespace gemmet::reference
