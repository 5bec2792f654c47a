#include "backends/cuda/attention/packed_mask.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/integers.hpp"
#include "families/attention.hpp"

namespace gemmet::detail::cuda {

using kernels::Divisor;
using kernels::PackedMask;

const char* packing_obstacle(const AttentionProblem& problem) {
  if (problem.mask.dtype == DType::f32) return "it takes no mask of f32";
  if (problem.has_softcap || problem.query_starts || problem.key_starts || problem.page_table) {
    return "it takes no mask beside a softcap, starts or pages";
  }
  double units = 1;
  for (int dim = 0; dim < 4; ++dim) {
    const auto size = static_cast<double>(problem.mask.size(dim));
    units *= dim >= 2 ? (size / PackedMask::unit_rows) + PackedMask::step_units
                      : (problem.mask.stride(dim) == 0 ? 1 : size);
  }
  return units < 0x1p31 ? nullptr : "it counts the mask's units in 32 bits";
}

PackedMask packed_mask(const AttentionProblem& problem, bool rows_are_keys) {
  const auto distinct = [&](int dim) {
    return problem.mask.stride(dim) == 0 ? 1 : problem.mask.size(dim);
  };
  const auto units = [](std::int64_t rows) {
    return divide_up<std::int64_t>(rows, PackedMask::unit_rows);
  };
  PackedMask mask;
  mask.rows_are_keys = rows_are_keys;
  mask.has_one_step = rows_are_keys && distinct(2) == 1;
  mask.columns = Divisor{mask.has_one_step ? PackedMask::step_units
                                           : units(problem.mask.size(rows_are_keys ? 2 : 3))};
  mask.rows = Divisor{units(distinct(rows_are_keys ? 3 : 2))};
  mask.heads = Divisor{distinct(1)};
  mask.batches = static_cast<int>(distinct(0));
  return mask;
}

void bind(PackedMask& mask, std::byte* workspace, DType dtype, double scale) {
  mask.data =
      reinterpret_cast<uint4*>(workspace + (PackedMask::slack_units * PackedMask::unit_bytes));
  // A larger scale would take the entries out of range, so its NaN has every query done again.
  const bool is_modest = std::abs(scale) < 0x1p64;
  const int shift = dtype == DType::f16 || !is_modest ? 0 : std::max(std::ilogb(scale), -1) + 2;
  mask.entry_factor = std::ldexp(1.0F, -shift);
  mask.dot_factor = is_modest ? static_cast<float>(std::ldexp(scale, -shift)) : NAN;
  mask.to_binary = std::ldexp(std::numbers::log2e_v<float>, shift);
}

}  // namespace gemmet::detail::cuda
