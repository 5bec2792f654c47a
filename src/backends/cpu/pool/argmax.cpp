#include <cmath>

#include "backends/cpu/pool/row_pooling.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Visits a window's taps in the order of their indices, so that the first of equals wins.
template <class Real>
void with_indices(const PoolRowTask* given) {
  const PoolRowTask& task = *given;
  const RowPoolParams& params = task.params;
  const auto& [planes, rows, columns] = params.axes;
  const auto pixel = [](const PoolingAxis& axis, const Taps& taps, std::int64_t tap) {
    return taps.first + (tap * axis.window.dilation);
  };
  std::array<Real, row_capacity> values;
  for (std::int64_t column = 0; column < columns.outputs; ++column) {
    const Taps width{columns, column, false};
    Real best = 0;
    std::int64_t index = -1;
    for (std::int64_t row = 0; row < task.depth.count * task.height.count; ++row) {
      const std::int64_t plane = row / task.height.count;
      const std::int64_t y = row % task.height.count;
      const std::int64_t row_start =
          ((pixel(planes, task.depth, plane) * rows.size) + pixel(rows, task.height, y)) *
          columns.size;
      for (std::int64_t tap = 0; tap < width.count; ++tap) {
        const std::int64_t at = pixel(columns, width, tap);
        if (tap % row_capacity == 0) {
          params.load(task.row(plane, y) + (at * columns.strides.x * params.element_bytes),
                      columns.window.dilation * columns.strides.x,
                      std::min(row_capacity, width.count - tap),
                      reinterpret_cast<std::byte*>(values.data()));
        }
        const Real value = values[static_cast<std::size_t>(tap % row_capacity)];
        if (index >= 0 && (std::isnan(best) || value <= best)) continue;
        best = value;
        index = row_start + at;
      }
    }
    params.store(reinterpret_cast<const std::byte*>(&best), 1,
                 task.out + (column * columns.strides.out * params.element_bytes), 1);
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
  return dtype == DType::f64 ? with_indices<double> : with_indices<float>;
}

}  // namespace gemmet::detail::cpu
