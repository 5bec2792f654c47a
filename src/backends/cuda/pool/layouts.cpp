#include "backends/cuda/pool/layouts.hpp"

#include <algorithm>
#include <utility>

#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

bool fits_from(int dim, const Operand& operand) {
  const Dims shape = part_of(operand.shape, dim, operand.rank());
  const Reach reach = reach_of(shape, part_of(operand.strides, dim, operand.rank()));
  return std::max(reach.highest - reach.lowest, count_of(shape)) < most_in_an_image;
}

bool is_one_image(const Operand& operand) {
  return !operand ||
         (operand.stride(0) == operand.size(1) * operand.stride(1) && fits_from(0, operand));
}

}  // namespace

bool image_fits(const Operand& operand) { return !operand || fits_from(1, operand); }

std::int64_t channel_piece(const Operand& operand) {
  if (operand.stride(1) != 1) return 0;
  std::int64_t counts = operand.size(1);
  for (const std::int64_t stride : without(operand.strides, 1)) counts |= stride;
  return static_cast<std::int64_t>(alignment_of(
      static_cast<std::uint64_t>(counts * bytes_of(operand.dtype)), operand.alignment));
}

LaneLayout lane_layout(std::initializer_list<const Operand*> operands, const Operand& scalar) {
  const Operand& first = **operands.begin();
  const std::int64_t lanes = vector_bytes / bytes_of(first.dtype);
  LaneLayout layout{.images = first.size(0)};
  layout.is_vectorised = std::ranges::all_of(operands, [&](const Operand* one) {
    const bool is_index = one->dtype == DType::i32 || one->dtype == DType::i64;
    return !*one || (!is_index && channel_piece(*one) >= lanes * bytes_of(one->dtype));
  });
  std::int64_t channels = first.size(1);
  layout.groups.are_innermost = order_of(first.shape, first.strides)[-1] == 1;
  if (!layout.is_vectorised && is_one_image(scalar) &&
      std::ranges::all_of(operands, [](const Operand* one) { return is_one_image(*one); })) {
    channels *= std::exchange(layout.images, 1);
  }
  layout.groups.channels = static_cast<int>(channels);
  layout.groups.count = kernels::Divisor{divide_up(channels, lanes)};
  return layout;
}

}  // namespace gemmet::detail::cuda
