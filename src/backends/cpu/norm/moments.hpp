#pragma once

// The mean and variance of a contiguous row, in f32 vectors.

#include <cmath>

#include "backends/cpu/common/vectors.hpp"

namespace gemmet::detail::cpu {

/// The means of a row's differences from a centre, and of their squares.
struct Moments {
  float first;
  float second;
};

/// `load(values, at)` gives a vector of the row, which fills one at least.
template <class Isa, bool IsCentred, class Load>
GEMMET_INLINE Moments moments_about(float centre, const Load& load, std::int64_t length) {
  using Floats = Isa::Floats;
  // Sums of so many stay accurate in f32.
  constexpr std::int64_t chunk_length = 4096;
  double first = 0;
  double second = 0;
  for (std::int64_t at = 0; at < length;) {
    const std::int64_t end = std::min(at + chunk_length, length);
    Floats sums[4] = {};
    Floats squares[4] = {};
    Floats values;
    const auto add_to = [&](int i) GEMMET_INLINE_LAMBDA {
      if constexpr (IsCentred) sums[i] += values;
      Isa::multiply_add(squares[i], values, values);
    };
    const auto add_next_to = [&](int i) GEMMET_INLINE_LAMBDA {
      load(values, at);
      if constexpr (IsCentred) values -= centre;
      add_to(i);
      at += Isa::lanes;
    };
    while (at + (4 * Isa::lanes) <= end) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) add_next_to(i);
    }
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      if (at + Isa::lanes <= end) add_next_to(i);
    }
    if (at < end) {
      load(values, end - Isa::lanes);
      values -= centre;
      Isa::keep(values, lanes_between(Isa::lanes - (end - at), Isa::lanes), 0);
      add_to(3);
      at = end;
    }
    if constexpr (IsCentred) first += Isa::sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
    second += Isa::sum_of((squares[0] + squares[1]) + (squares[2] + squares[3]));
  }
  const double inverse_length = 1 / static_cast<double>(length);
  return {static_cast<float>(first * inverse_length), static_cast<float>(second * inverse_length)};
}

/// A row's result is (x - centre - offset) * factor.
struct Statistics {
  template <bool IsCentred, class Floats>
  GEMMET_INLINE void normalise(Floats& values) const {
    values = IsCentred ? ((values - centre) * factor) - (offset * factor) : values * factor;
  }
  float mean() const { return centre + offset; }

  float centre = 0;
  float offset = 0;
  float factor = 0;
};

/// values * scale + bias. In one FMA, the product may overflow where the result does not. The two
/// load a vector, and return false if their operand is absent.
template <class Isa, class LoadScale, class LoadBias>
GEMMET_INLINE void apply_affine(typename Isa::Floats& values, const LoadScale& load_scale,
                                const LoadBias& load_bias) {
  typename Isa::Floats scale;
  typename Isa::Floats result;
  if (!load_scale(scale)) {
    if (load_bias(result)) values += result;
  } else if (load_bias(result)) {
    Isa::multiply_add(result, values, scale);
    values = result;
  } else {
    values *= scale;
  }
}

/// One pass is enough while the mean is within a deviation of 0, as subtracting its square then
/// loses one bit at most. Otherwise a second pass is about the first one's mean.
template <class Isa, bool IsCentred, class Load>
GEMMET_INLINE bool find_statistics(const Load& load, std::int64_t length, float epsilon,
                                   Statistics& statistics) {
  float centre = 0;
  for (int pass = 0; pass < 2; ++pass) {
    const auto [mean, squares] = moments_about<Isa, IsCentred>(centre, load, length);
    if (!(squares + epsilon > 0x1p-80F && squares + epsilon < 0x1p126F)) return false;
    if (2 * mean * mean <= squares) {
      statistics = {centre, mean, 1 / std::sqrt(squares - (mean * mean) + epsilon)};
      return true;
    }
    centre = mean;
  }
  return false;
}

}  // namespace gemmet::detail::cpu
