#pragma once

// How to check a large GEMM: on which inputs, and at which outputs.

#include <algorithm>
#include <array>
#include <cmath>
#include <gemmet/dims.hpp>
#include <random>
#include <vector>

#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {

/// The largest integer input for which every partial sum of so many addends is exact in f32, with
/// room for an epilogue. The accumulators still outgrow 16 bits, so an early rounding shows.
inline double largest_exact_input(DType dtype, double addends) {
  const double room = (is_complex(dtype) ? 0x1p18 : 0x1p20) / std::max(addends, 1.0);
  return std::clamp(std::floor(std::sqrt(room)), 1.0, is_fp8(dtype) ? 4.0 : 64.0);
}
/// The same for a bias, a residual or out, which are then about as large as the accumulators.
inline constexpr double largest_exact_term = 8192;

inline std::vector<Dims> every_index(const Dims& shape) {
  std::vector<Dims> indices;
  indices.reserve(static_cast<std::size_t>(count_of(shape)));
  for (std::int64_t position = 0; position < count_of(shape); ++position) {
    indices.push_back(index_at(position, shape));
  }
  return indices;
}

/// Every index, if there are no more than `count`. Or else the corners, and points on the edges and
/// inside, which are the same in every run.
inline std::vector<Dims> sample_indices(const Dims& shape, std::int64_t count) {
  if (count_of(shape) <= count) return every_index(shape);
  Dims ends = shape;
  for (std::int64_t& size : ends) size = std::min<std::int64_t>(size, 2);
  std::vector<Dims> indices = every_index(ends);
  for (Dims& corner : indices) {
    for (int dim = 0; dim < shape.size(); ++dim) corner[dim] *= shape[dim] - 1;
  }
  std::mt19937_64 generator{1};
  const auto below = [&](std::int64_t size) {
    return std::uniform_int_distribution<std::int64_t>{0, size - 1}(generator);
  };
  while (std::ssize(indices) < count) {
    Dims index = shape;
    for (std::int64_t& at : index) {
      // Half the time near an end, where tiles are partial.
      const std::int64_t near = below(std::min<std::int64_t>(at, 8));
      at =
          std::array{near, at - 1 - near, below(at), below(at)}[static_cast<std::size_t>(below(4))];
    }
    indices.push_back(index);
  }
  return indices;
}

}  // namespace gemmet::detail
