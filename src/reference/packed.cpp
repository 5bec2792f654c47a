#include "reference/packed.hpp"

#include <algorithm>

namespace gemmet::reference {

std::vector<Expected> dequantised(std::span<const PackedWeight> row, int bits, ZeroKind zeros,
                                  Device device, DType dtype) {
  const auto value_at = [zeros](const PackedWeight& weight, int code) {
    return zeros == ZeroKind::offset ? (code * weight.scale) + weight.zero
                                     : (code - weight.zero) * weight.scale;
  };
  const bool is_gpu = device != Device::cpu();
  const Format format = format_of(is_gpu ? dtype : DType::f32);
  // For f16, a GPU scales the row by a power of two, to fit the largest weight that it could hold.
  double largest = 0;
  for (const PackedWeight& weight : row) {
    for (const double size :
         {value_at(weight, 0), value_at(weight, (1 << bits) - 1), weight.scale}) {
      if (std::isfinite(size)) largest = std::max(largest, std::abs(size));
    }
  }
  const bool is_ranged = is_gpu && dtype == DType::f16 && largest > 0;
  const double range = is_ranged ? std::ldexp(1.0, 14 - std::ilogb(largest)) : 1;
  const auto is_held = [&](double value) {
    return rounded(value * range, format) == value * range;
  };
  const double relative = (is_gpu && zeros != ZeroKind::code ? 4 : 2) * format.roundoff;
  const double absolute = is_ranged ? 0x1p-29 * largest : 0x1p-126;

  std::vector<Expected> weights;
  weights.reserve(row.size());
  for (const PackedWeight& weight : row) {
    const double value = value_at(weight, weight.code);
    const bool is_exact = !std::isfinite(value) ||
                          (is_held(weight.scale) && is_held(value_at(weight, 0)) && is_held(value));
    weights.push_back({value, is_exact ? 0 : (relative * std::abs(value)) + absolute});
  }
  return weights;
}

}  // namespace gemmet::reference
