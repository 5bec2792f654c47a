#include "backends/cpu/attention/backward/score_gradients.hpp"

#include <limits>

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/f64_exponential.hpp"
#include "core/exponentials.hpp"
#include "core/wide_score.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

template <class Real, bool HasSoftcap, bool HasBiases>
GEMMET_INLINE void differentiate(const GradientLanes<Real> block, const AttentionValues& values) {
  constexpr int lanes = line_lanes<Real>;
  constexpr Real left_out = -std::numeric_limits<Real>::infinity();
  const auto scale = static_cast<Real>(HasSoftcap ? values.scale / values.softcap : values.scale);
  const auto softcap = static_cast<Real>(values.softcap);
  // With copies of its own, the compiler needs no masked loads.
  const auto copy_of = [](const Real* first) GEMMET_INLINE_LAMBDA {
    std::array<Real, lanes> line;
    std::copy_n(first, lanes, line.data());
    return line;
  };
  const auto begins = copy_of(block.begins);
  const auto ends = copy_of(block.ends);
  const auto logsumexps = copy_of(block.logsumexps);
  const auto deltas = copy_of(block.deltas);
  const auto row_scales = copy_of(block.row_scales);
  for (std::int64_t key = 0; key < block.keys; ++key) {
    const std::int64_t at = key * block.pitch;
    const auto place = static_cast<Real>(key);
#pragma omp simd
    for (int i = 0; i < lanes; ++i) {
      Real score = nan_if_infinite(block.weights[at + i] * scale);
      Real slope = 1;
      if constexpr (HasSoftcap) {
        const Real tangent = hyperbolic_tangent(score);
        score = softcap * tangent;
        slope -= tangent * tangent;
      }
      const Real bias = HasBiases ? block.biases[at + i] : 0;
      if constexpr (HasBiases) score += bias;
      const bool is_kept = (place >= begins[i]) & (place < ends[i]) & (bias != left_out);
      Real gap = score - logsumexps[i];
      gap = gap > 0 ? 0 : gap;
      Real weight = 0;
      if constexpr (std::is_same_v<Real, float>) {
        weight = exponential(gap) * row_scales[i];
      } else {
        weight = f64_exponential(gap) * row_scales[i];
      }
      const Real ds = weight * (block.gradients[at + i] - deltas[i]);
      // Adding 0 turns -0 into 0.
      const Real gradient = (ds * slope) + Real{0};
      block.weights[at + i] = is_kept ? weight : -Real{0};
      block.gradients[at + i] = is_kept ? gradient : -Real{0};
      if constexpr (HasBiases) block.biases[at + i] = is_kept ? ds : 0;
    }
  }
}

template <class Real>
GEMMET_INLINE void differentiate_any(const GradientLanes<Real>* block,
                                     const AttentionValues* values) {
  if (values->softcap != 0) {
    block->biases != nullptr ? differentiate<Real, true, true>(*block, *values)
                             : differentiate<Real, true, false>(*block, *values);
  } else {
    block->biases != nullptr ? differentiate<Real, false, true>(*block, *values)
                             : differentiate<Real, false, false>(*block, *values);
  }
}

}  // namespace

template <class Real>
ScoreGradients<Real> score_gradients() {
  return dispatch_avx512<differentiate_any<Real>>();
}

template ScoreGradients<float> score_gradients();
template ScoreGradients<double> score_gradients();

}  // namespace gemmet::detail::cpu::attention
