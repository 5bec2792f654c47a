#pragma once

// Whole slices by index, in any dtype. Indices are i32 or i64, on the device, and read when the
// work runs. One out of range reaches outside no array: the CPU refuses the call, and on a GPU the
// Context's next call or wait throws InvalidArgument.

#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>

namespace gemmet {

struct GatherOptions {
  /// A negative axis counts from the end.
  int axis = 0;
};

/// out[..., i, ...] = x[..., indices[i], ...], as an embedding does. A negative index is out of
/// range. On a GPU the slice of such an index is 0.
GEMMET_API void gather(Context& ctx, const ConstView& x, const ConstView& indices, const View& out,
                       const GatherOptions& options = {});

/// x's shape with that of indices in place of the axis.
GEMMET_API Dims gather_shape(const Dims& x, const Dims& indices, int axis = 0);

struct ScatterOptions {
  /// Of out. A negative axis counts from the end.
  int axis = 0;
  /// Whether slices are added to what out holds, with one rounding and the same bits each run.
  bool add = false;
};

/// out[..., indices[i], ...] = x[..., i, ...], where x has the shape that gather would take from
/// out. A negative index skips its slice, and of equal indices the last wins.
GEMMET_API void scatter(Context& ctx, const ConstView& x, const ConstView& indices, const View& out,
                        const ScatterOptions& options = {});

}  // namespace gemmet
