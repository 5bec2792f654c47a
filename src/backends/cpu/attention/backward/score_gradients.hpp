#pragma once

// The step between the backward pass's products: dot products become p and g, in place.

#include "backends/cpu/attention/online_softmax.hpp"

namespace gemmet::detail::cpu::attention {

/// A line of queries across the lanes, with a row for each key. A pair that is left out gets a p
/// and a g of -0, and no other does.
template <class Real>
struct GradientLanes {
  /// q . k, and then p.
  Real* weights;
  /// dout . v, and then g without the scale.
  Real* gradients;
  /// Null for none. They become ds.
  Real* biases;
  /// One for each lane. Bands are counted from the first row.
  const Real* begins;
  const Real* ends;
  const Real* logsumexps;
  const Real* deltas;
  const Real* row_scales;
  std::int64_t keys;
  std::int64_t pitch;
};

template <class Real>
using ScoreGradients = void (*)(const GradientLanes<Real>*, const AttentionValues*);

template <class Real>
ScoreGradients<Real> score_gradients();

}  // namespace gemmet::detail::cpu::attention
