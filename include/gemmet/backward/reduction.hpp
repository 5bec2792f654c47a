#pragma once

#include <gemmet/reduction.hpp>

namespace gemmet {

GEMMET_API void sum_backward(Context& ctx, const ConstView& dout, const View& dx,
                             const ReduceOptions& options = {});
GEMMET_API void mean_backward(Context& ctx, const ConstView& dout, const View& dx,
                              const ReduceOptions& options = {});

/// These two take the forward call's out too. Equal extremes share the gradient evenly.
GEMMET_API void amax_backward(Context& ctx, const ConstView& x, const ConstView& out,
                              const ConstView& dout, const View& dx,
                              const ReduceOptions& options = {});
GEMMET_API void amin_backward(Context& ctx, const ConstView& x, const ConstView& out,
                              const ConstView& dout, const View& dx,
                              const ReduceOptions& options = {});

/// `indices` are top_k's, so a row's are distinct. dout is the gradient of its values.
GEMMET_API void top_k_backward(Context& ctx, const ConstView& indices, const ConstView& dout,
                               const View& dx);

}  // namespace gemmet
