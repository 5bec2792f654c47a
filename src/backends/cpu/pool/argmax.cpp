#include <cmath>

#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/pool/row_pooling.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Visits a window's taps in the order of their indices, so that the first of equals wins.
template <class T>
void with_indices(const PoolRowTask* given) {
  using Real = Accumulator<T>;
  const PoolRowTask& task = *given;
  const RowPoolParams& params = task.params;
  const auto& [planes, rows, columns] = params.axes;
  const std::int64_t dilation = columns.window.dilation;
  const std::int64_t stride = columns.strides.x;
  for (std::int64_t column = 0; column < columns.outputs; ++column) {
    const Taps width{columns, column, false};
    Real best = 0;
    std::int64_t index = -1;
    std::int64_t best_tap = 0;
    for (std::int64_t plane = 0; plane < task.depth.count; ++plane) {
      for (std::int64_t y = 0; y < task.height.count; ++y) {
        const T* const row = reinterpret_cast<const T*>(task.row(plane, y));
        const std::int64_t row_start =
            (((task.depth.first + (plane * planes.window.dilation)) * rows.size) +
             task.height.first + (y * rows.window.dilation)) *
            columns.size;
        const std::int64_t row_tap =
            task.taps == nullptr
                ? 0
                : ((((task.depth.skipped + plane) * rows.window.taps) + task.height.skipped + y) *
                   columns.window.taps) +
                      width.skipped;
        for (std::int64_t tap = 0, at = width.first; tap < width.count; ++tap, at += dilation) {
          const auto value = static_cast<Real>(row[at * stride]);
          if (index >= 0 && (value <= best || std::isnan(best))) continue;
          best = value;
          index = row_start + at;
          best_tap = row_tap + tap;
        }
      }
    }
    reinterpret_cast<T*>(task.out)[column * columns.strides.out] = static_cast<T>(best);
    if (task.taps != nullptr) {
      task.taps[column * columns.strides.taps] = static_cast<std::byte>(best_tap);
    }
    if (task.indices == nullptr) continue;
    const std::int64_t offset = column * columns.strides.indices;
    if (params.index_dtype == DType::i64) {
      reinterpret_cast<std::int64_t*>(task.indices)[offset] = index;
    } else {
      reinterpret_cast<std::int32_t*>(task.indices)[offset] = static_cast<std::int32_t>(index);
    }
  }
}

}  // namespace

PoolRowKernel argmax_kernel(DType dtype) {
  switch (dtype) {
    case DType::i8: return with_indices<std::int8_t>;
    case DType::u8: return with_indices<std::uint8_t>;
    case DType::f16: return with_indices<Float16>;
    case DType::bf16: return with_indices<BFloat16>;
    case DType::f32: return with_indices<float>;
    default: return with_indices<double>;
  }
}

}  // namespace gemmet::detail::cpu
