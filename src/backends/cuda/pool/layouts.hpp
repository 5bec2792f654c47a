#pragma once

// What the pooling and resampling kernels ask of their images.

#include <initializer_list>

#include "backends/cuda/pool/lanes.hpp"
#include "core/integers.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail::cuda {

inline constexpr std::int64_t most_in_an_image = int32_limit / 4;

/// Whether the sizes and offsets within one image are under that. An absent operand fits.
bool image_fits(const Operand& operand);
/// The bytes of the widest aligned access along the channels, or 0 if they are not contiguous.
std::int64_t channel_piece(const Operand& operand);

struct LaneLayout {
  bool is_vectorised = false;
  /// Where the images follow on as the channels do, they count as channels of one.
  std::int64_t images = 1;
  /// All but the threads.
  kernels::LaneGroups groups{};
};

/// For images that fit. The first has the dtype that counts the lanes, and decides the order of
/// the threads. Indices rule out vectors, but for `scalar`, which is accessed lane by lane.
LaneLayout lane_layout(std::initializer_list<const Operand*> operands, const Operand& scalar);

}  // namespace gemmet::detail::cuda
