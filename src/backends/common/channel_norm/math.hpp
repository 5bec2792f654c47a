#pragma once

// From a group's sums to its channels' coefficients. C++17, for nvcc.
//
// `Real` is the accumulator's type. `Device` has static functions for elements of any real dtype:
// `fetch` starts a load, `widened` makes a double of that, and `store` writes one.

#include "backends/common/channel_norm/params.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::channel_norm {

struct Group {
  GEMMET_INLINE static Group numbered(const Params& p, std::int64_t number) {
    return {number / p.groups, number % p.groups};
  }
  GEMMET_INLINE static Group holding(const Params& p, std::int64_t image, std::int64_t channel) {
    return {p.sets == 1 ? 0 : image, p.group_channels == 1 ? channel : channel / p.group_channels};
  }
  GEMMET_INLINE std::int64_t number(const Params& p) const { return (set * p.groups) + index; }
  GEMMET_INLINE std::int64_t first_channel(const Params& p) const {
    return index * p.group_channels;
  }
  GEMMET_INLINE std::int64_t offset_in(const List& list) const {
    return (set * list.image_stride) + (index * list.stride);
  }

  std::int64_t set;
  std::int64_t index;
};

GEMMET_INLINE double group_size(const Params& p) {
  return static_cast<double>(p.group_channels * p.channel_size);
}

GEMMET_INLINE Sums means_of(const Params& p, const Sums& group_sums) {
  return {group_sums.first / group_size(p), group_sums.second / group_size(p)};
}

/// An element that is being loaded. A GPU's thread waits only at `value`, so it can fetch several
/// at once.
template <class Device>
class Fetched {
 public:
  template <class Operand>
  GEMMET_INLINE Fetched(const Operand& operand, std::int64_t at)
      : is_present_(operand.data != nullptr), dtype_(operand.dtype) {
    if (is_present_) bits_ = Device::fetch(operand.data, at, dtype_);
  }
  GEMMET_INLINE double value(double if_absent = 0) const {
    return is_present_ ? Device::widened(bits_, dtype_) : if_absent;
  }

 private:
  bool is_present_;
  DType dtype_;
  decltype(Device::fetch(nullptr, 0, {})) bits_{};
};

template <class Device>
GEMMET_INLINE Fetched<Device> of_channel(const List& list, std::int64_t channel) {
  return {list, channel * list.stride};
}

/// Deviations from it keep a large mean from cancelling the variance.
template <class Device>
GEMMET_INLINE Fetched<Device> pivot_of(const Params& p, const Group& group) {
  if (p.pivots_on_mean) return {List{&p.statistics[group.number(p)].mean, DType::f64}, 0};
  return {p.x, (group.set * p.x.strides[0]) + (group.first_channel(p) * p.x.strides[1])};
}

/// Statistics that are saved or given, or that a merge has left.
template <class Real, class Device>
GEMMET_INLINE Statistics statistics_of(const Params& p, const Group& group) {
  if (p.source == Source::computed) return p.statistics[group.number(p)];
  const List& list = p.source == Source::saved ? p.inverse_deviation : p.variance;
  const Fetched<Device> mean{p.mean, group.offset_in(p.mean)};
  const Fetched<Device> spread{list, group.offset_in(list)};
  if (p.source == Source::saved) return {mean.value(), 0, spread.value()};
  const Real variance = static_cast<Real>(spread.value());
  return {mean.value(), 0, inverse_root(variance + static_cast<Real>(p.epsilon))};
}

// Both directions find the activation's input by these two, so they agree to the bit.

template <class Real>
GEMMET_INLINE Real term_of(Real x, Real prescale, Real centre) {
  return std::fma(x, prescale, -centre);
}

template <class Real>
GEMMET_INLINE Real affine_of(Real term, Real factor, Real bias) {
  return std::fma(term, factor, bias);
}

/// dx, where the statistics depend on x.
template <class Real>
GEMMET_INLINE Real projected(Real dz, Real term, Real prescale, Real factor, Real slope,
                             Real shift) {
  return std::fma(dz, factor, std::fma(term, slope, shift)) * prescale;
}

/// Sums over dz and dz * term, as those over dz and dz times the normalised x.
GEMMET_INLINE Sums normalised_sums(const Sums& sums, double gain, double offset) {
  return {sums.first, (gain * sums.second) - (offset == 0 ? 0 : offset * sums.first)};
}

/// One channel of one group. The prescale is a power of two that keeps terms in range, and the
/// normalised x is gain * term - offset.
template <class Real>
struct Coefficients {
  GEMMET_INLINE static Coefficients of(const Params& p, const Statistics& statistics, double scale,
                                       double bias) {
    const auto mean = static_cast<Real>(statistics.mean);
    const double inverse = statistics.inverse_deviation;
    if (p.source == Source::given) {
      const auto scaling = ChannelScaling<Real>::of(mean, static_cast<Real>(scale), [=](Real one) {
        return one * static_cast<Real>(inverse);
      });
      return {scaling.prescale,        mean * scaling.prescale,          scaling.factor,
              static_cast<Real>(bias), inverse * (1 / scaling.prescale), 0};
    }
    // The second keeps the scaled mean of a huge constant in range.
    const Real least = std::abs(mean) * static_cast<Real>(sizeof(Real) == 4 ? 0x1p-100 : 0x1p-900);
    const Real prescale = unit_for(larger(least, 1 / static_cast<Real>(inverse)));
    const double gain = inverse * (1 / prescale);
    const double offset = statistics.rest * inverse;
    return {prescale,
            mean * prescale,
            static_cast<Real>(scale * gain),
            static_cast<Real>(std::fma(-offset, scale, bias)),
            gain,
            offset};
  }

  GEMMET_INLINE Sums normalised(const Sums& sums) const {
    return normalised_sums(sums, gain, offset);
  }
  GEMMET_INLINE Real slope(const Sums& projection) const {
    return static_cast<Real>(-gain * (gain * projection.second));
  }
  GEMMET_INLINE Real shift(const Sums& projection) const {
    return static_cast<Real>(gain * ((offset * projection.second) - projection.first));
  }

  Real prescale;
  Real centre;
  Real factor;
  Real bias;
  double gain;
  double offset;
};

template <class Real, class Device>
GEMMET_INLINE Coefficients<Real> coefficients_of(const Params& p, const Group& group,
                                                 std::int64_t channel) {
  const auto scale = of_channel<Device>(p.scale, channel);
  const auto bias = of_channel<Device>(p.bias, channel);
  const Statistics statistics = statistics_of<Real, Device>(p, group);
  return Coefficients<Real>::of(p, statistics, scale.value(1), bias.value());
}

template <class Real, class Device>
GEMMET_INLINE Coefficients<Real> coefficients_of(const Params& p, const Statistics& statistics,
                                                 std::int64_t channel) {
  return Coefficients<Real>::of(p, statistics, of_channel<Device>(p.scale, channel).value(1),
                                of_channel<Device>(p.bias, channel).value());
}

}  // namespace gemmet::detail::channel_norm
