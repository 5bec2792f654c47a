#pragma once

// Pooling with any window, one row of out at a time.

#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/pool/taps.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail::cpu {

struct RowPoolParams : Pooling {
  LoadRow load;
  StoreRow store;
  /// Whether rows of x and of out need no buffer.
  bool reads_in_place;
  bool writes_in_place;
  std::int64_t element_bytes;
  DType index_dtype;
};

/// One row of out: in one channel, or in all.
struct PoolRowTask {
  const RowPoolParams& params;
  const std::byte* x;
  std::byte* out;
  /// These two are null if absent.
  std::byte* indices;
  std::byte* taps;
  Taps depth;
  Taps height;

  const std::byte* row(std::int64_t plane, std::int64_t y) const {
    const auto offset = [](const PoolingAxis& axis, const Taps& own, std::int64_t tap) {
      return (own.first + (tap * axis.window.dilation)) * axis.strides.x;
    };
    return x + ((offset(params.axes[0], depth, plane) + offset(params.axes[1], height, y)) *
                params.element_bytes);
  }
};

using PoolRowKernel = void (*)(const PoolRowTask*);

/// What a kernel's vectors run along. Along the channels, a task has all of them.
enum class VectorAxis : std::uint8_t { channels, width };

/// A plan that runs `kernel` on each row of out.
Offer offer_row_pooling(const PoolProblem& problem, const Pooling& pooling, VectorAxis axis,
                        PoolRowKernel kernel);

/// For max pooling with indices or taps, along the width.
PoolRowKernel argmax_kernel(DType dtype);

}  // namespace gemmet::detail::cpu
