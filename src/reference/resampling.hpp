#pragma once

// The reference for resizing and for the gradients of that and of pooling. Each gives its whole
// output in row-major order. Gradients are scattered here, where the back ends gather.

#include <gemmet/pool.hpp>
#include <gemmet/resize.hpp>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

std::vector<Expected> resize(const ConstView& x, const Dims& out, const ResizeOptions& options);
std::vector<Expected> resize_backward(const ConstView& dout, const Dims& dx,
                                      const ResizeOptions& options);

/// The tap of the maximum that `max_pool` gives.
std::int64_t max_pool_tap(const ConstView& x, const Dims& window, const MaxPoolOptions& options,
                          const Dims& index);
std::vector<Expected> max_pool_backward(const ConstView& x, const Dims& window,
                                        const ConstView& dout, const MaxPoolOptions& options);
std::vector<Expected> avg_pool_backward(const Dims& window, const ConstView& dout, const Dims& dx,
                                        const AvgPoolOptions& options);

}  // namespace gemmet::reference
