#include "families/channel_norm.hpp"

#include <algorithm>

#include "core/strides.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {
namespace {

/// Moves the first `count` dimensions to the end.
void rotate_dimensions(const Lockstep& images, int count) {
  for (Operand* image : images) {
    for (Dims* dims : {&image->shape, &image->strides}) {
      std::rotate(dims->begin(), dims->begin() + count, dims->end());
    }
  }
}

}  // namespace

void merge_pixels(Problem& problem, std::size_t count, ChannelNormKind kind) {
  const Operand& x = problem.operand(0);
  Lockstep images{&problem.operand(0)};
  for (std::size_t i = 1; i < count; ++i) {
    if (problem.operand(i)) images.push_back(&problem.operand(i));
  }
  if (x.rank() == 2) {
    for (Operand* image : images) unsqueeze(*image, 2);
  }
  rotate_dimensions(images, 2);
  rotate_dimensions(images, merge_leading_dimensions(images, x.rank() - 2));
  const auto follows_batch = [](const Operand* image) { return can_merge(*image, 0, 2); };
  if (kind == ChannelNormKind::group || !std::ranges::all_of(images, follows_batch)) return;
  for (Operand* image : images) {
    merge(*image, 0, 2);
    unsqueeze(*image, 0);
  }
}

bool sums_dresidual(const ChannelNormBackwardProblem& problem) {
  const Operand& gradient = problem.dresidual;
  for (int dim = 0; gradient && dim < gradient.rank(); ++dim) {
    if (gradient.size(dim) > 1 && gradient.stride(dim) == 0) return true;
  }
  return false;
}

bool is_channels_last(const Operand& x) {
  return x.size(1) > 1 && (x.size(-1) == 1 || std::abs(x.stride(1)) < std::abs(x.stride(-1)));
}

}  // namespace gemmet::detail
