#pragma once

#include "backends/cpu/conv/gradients/weight_tile.hpp"
#include "backends/cpu/elementwise/transpose.hpp"
#include "families/filter_gradient.hpp"

namespace gemmet::detail::cpu {

/// A range of an f32 dout's pixels, counted through the batch, and a panel of their filters.
class DoutBlock {
 public:
  /// So many rows of a panel stay in the L1 cache.
  static constexpr std::int64_t capacity = 128;

  /// `panel` has room for `capacity` rows of `pitch`.
  DoutBlock(const FilterGradientProblem& problem, float* panel, std::int64_t pitch);

  /// Copies so many filters, from the one that `dout` points to.
  void pack(const float* dout, std::int64_t filters, std::int64_t begin, std::int64_t end);
  /// The pixels at which a tap meets x, and not the padding. They last until the next call.
  std::span<const PixelRun> runs_of(const Dims& tap);

 private:
  /// The block's share of one row of an image.
  struct Segment {
    std::int64_t image;
    std::int64_t plane;
    std::int64_t line;
    std::int64_t begin;
    std::int64_t end;
    /// In the panel.
    std::int64_t row;
  };

  void copy(const float* first, std::int64_t filters, std::int64_t row, std::int64_t count) const;

  const FilterGradientProblem& problem_;
  float* panel_;
  std::int64_t pitch_;
  Transpose transpose_;
  std::span<const Segment> segments_;
  std::array<Segment, capacity> segment_storage_;
  std::array<PixelRun, capacity> runs_;
};

}  // namespace gemmet::detail::cpu
