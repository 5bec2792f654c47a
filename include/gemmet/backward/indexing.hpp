#pragma once

#include <gemmet/indexing.hpp>
#include <gemmet/rope.hpp>
#include <optional>

namespace gemmet {

struct GatherGradients {
  /// A parameter's gradient, as an embedding's is.
  std::optional<View> dx = std::nullopt;
  bool accumulate = false;
};

GEMMET_API void gather_backward(Context& ctx, const ConstView& indices, const ConstView& dout,
                                const GatherGradients& gradients,
                                const GatherOptions& options = {});

/// The rotation by the opposite angles. dx may be dout itself.
GEMMET_API void rope_backward(Context& ctx, const ConstView& cos, const ConstView& sin,
                              const ConstView& dout, const View& dx,
                              const RopeOptions& options = {});

}  // namespace gemmet
