#pragma once

// Reductions over axes. A negative axis counts from the end.

#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

struct ReduceOptions {
  /// By default all of them. An empty list reduces none.
  std::optional<Dims> axes = std::nullopt;
  /// Whether out keeps each reduced axis, with size 1.
  bool keepdims = false;
};

GEMMET_API void sum(Context& ctx, const ConstView& x, const View& out,
                    const ReduceOptions& options = {});
GEMMET_API void mean(Context& ctx, const ConstView& x, const View& out,
                     const ReduceOptions& options = {});
/// These two propagate NaN.
GEMMET_API void amax(Context& ctx, const ConstView& x, const View& out,
                     const ReduceOptions& options = {});
GEMMET_API void amin(Context& ctx, const ConstView& x, const View& out,
                     const ReduceOptions& options = {});

/// The shape that their out must have.
GEMMET_API Dims reduced_shape(const Dims& x, const ReduceOptions& options = {});

struct ArgmaxOptions {
  /// By default all elements count, in row-major order.
  std::optional<int> axis = std::nullopt;
  bool keepdims = false;
};

/// The index of the first largest element, as i32 or i64. NaN is the largest.
GEMMET_API void argmax(Context& ctx, const ConstView& x, const View& out,
                       const ArgmaxOptions& options = {});

/// The k largest elements along the last axis, the largest first, and their indices as i32 or i64.
/// k is the last size of values and indices. NaN is the largest, and of equals the first leads.
GEMMET_API void top_k(Context& ctx, const ConstView& x, const View& values, const View& indices);

/// x's shape with k as its last size.
GEMMET_API Dims top_k_shape(const Dims& x, std::int64_t k);

}  // namespace gemmet
