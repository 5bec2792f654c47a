#pragma once

// A convolution's output pixels, in boxes whose windows all meet the padding alike. The pixels of
// a box share one list of taps, so a tile skips the padding with no test.

#include <optional>
#include <vector>

#include "backends/cpu/conv/microkernel.hpp"
#include "families/conv.hpp"

namespace gemmet::detail::cpu {

/// Offsets of a pixel, in elements. That in x is of its window's first tap that is not padding.
struct PixelOffsets {
  std::int64_t x = 0;
  std::int64_t out = 0;
  std::int64_t residual = 0;
};

struct Region {
  /// The images and the spatial dimensions.
  Dims sizes;
  PixelOffsets first;
  /// Where its pixels start and end, counting through all regions.
  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// B's rows are the taps, with a group's channels innermost.
  std::vector<TapRun> runs;
  std::int64_t run_length = 0;
  /// Whether it has taps, and meets no padding along the last dimension.
  bool has_whole_rows = false;
};

/// x's channels are contiguous. `joins_taps` lets a run go on through neighbouring pixels. There is
/// no result if the lists would be very long, as with a huge filter over wide padding.
std::optional<std::vector<Region>> regions_of(const ConvProblem& problem, bool joins_taps);

/// Consecutive pixels, counting through all regions.
class PixelBlock {
 public:
  static constexpr std::int64_t capacity = 288;

  /// It does nothing if it holds those pixels already.
  void locate(const ConvProblem& problem, std::span<const Region> all, std::int64_t first,
              std::int64_t stop);

  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// Those that it has pixels of.
  std::span<const Region> regions;
  std::array<std::int64_t, capacity> x;
  std::array<std::int64_t, capacity> out;
  std::array<std::int64_t, capacity> residual;
};

}  // namespace gemmet::detail::cpu
