#pragma once

#include <gemmet/pool.hpp>
#include <gemmet/resize.hpp>

namespace gemmet {

/// Each window's gradient goes to the maximum that `indices` would name. x's elements are read only
/// if the options have neither `taps` nor `indices`.
GEMMET_API void max_pool_backward(Context& ctx, const ConstView& x, const Dims& window,
                                  const ConstView& dout, const View& dx,
                                  const MaxPoolOptions& options = {});
GEMMET_API void global_max_pool_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                                         const View& dx, const GlobalMaxPoolOptions& options = {});

GEMMET_API void avg_pool_backward(Context& ctx, const Dims& window, const ConstView& dout,
                                  const View& dx, const AvgPoolOptions& options = {});
GEMMET_API void global_avg_pool_backward(Context& ctx, const ConstView& dout, const View& dx);

GEMMET_API void resize_backward(Context& ctx, const ConstView& dout, const View& dx,
                                const ResizeOptions& options = {});

}  // namespace gemmet
