#pragma once

// One block's step of the online softmax, in each kernel's layout. Dot products become weights in
// place, and the partial results' maximum and sum move on.

#include "backends/cpu/attention/tile_kernel.hpp"

namespace gemmet::detail::cpu::attention {

/// The lanes that a step works on at once.
template <class Real>
inline constexpr std::int64_t line_lanes = cache_line / sizeof(Real);

/// A line of queries across the lanes, with a row for each key. So no step crosses lanes.
template <class Real>
struct QueryLanes {
  Real* scores;
  /// Null for none.
  const Real* biases;
  /// Each lane's band, counted from the first row. They are read if it is banded or has biases.
  const Real* begins;
  const Real* ends;
  bool is_banded;
  std::int64_t keys;
  /// The partial results, transposed likewise. The weighted sums are rescaled here.
  Real* partials;
  std::int64_t value_size;
  PartialLayout layout;
  /// Between the rows of the scores, the biases and the partial results.
  std::int64_t pitch;
  /// If not 0, so many rows are written, each with two keys' weights as bf16, or else zeros.
  std::int64_t pair_rows;
};

/// One query, with its keys along the lanes.
template <class Real>
struct KeyLanes {
  /// It has room for whole lines.
  Real* scores;
  const Real* biases;
  std::int64_t keys;
  /// Counted from the first score.
  Extent band;
  Real* most;
  Real* sum;
  /// What the weighted sum must be rescaled by.
  Real* factor;
};

template <class Real>
struct OnlineSoftmax {
  OnlineSoftmax();

  void (*across_queries)(const QueryLanes<Real>*, const AttentionValues*);
  void (*along_keys)(const KeyLanes<Real>*, const AttentionValues*);
};

}  // namespace gemmet::detail::cpu::attention
