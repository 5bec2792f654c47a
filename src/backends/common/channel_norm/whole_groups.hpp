#pragma once

// Loops in which one team of threads takes a whole group, with any strides and no scratch. C++17,
// for nvcc.
//
// A `Team` is also math.hpp's Device. Each member has a `lane` below `size`, and `sum` and
// `maximum` give the whole team's to all. Its `activate` and `gradient` are the activation's.

#include "backends/common/channel_norm/math.hpp"
#include "core/compensated_sum.hpp"

namespace gemmet::detail::channel_norm {

/// An element, by its index among those that a set has in one channel.
class Element {
 public:
  GEMMET_INLINE Element(std::int64_t set, std::int64_t channel, std::int64_t index)
      : set_(set), channel_(channel), index_(index) {}

  template <class Device>
  GEMMET_INLINE double load(const Params& p, const Image& image) const {
    return Fetched<Device>{image, offset_in(p, image)}.value();
  }
  template <class Device>
  GEMMET_INLINE void store(const Params& p, const Image& image, double value) const {
    if (image.data != nullptr) Device::store(image.data, offset_in(p, image), image.dtype, value);
  }

 private:
  GEMMET_INLINE std::int64_t offset_in(const Params& p, const Image& image) const {
    std::int64_t offset = channel_ * image.strides[1];
    std::int64_t rest = index_;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int dim = p.rank - 1; dim >= 2; --dim) {
      offset += rest % p.shape[dim] * image.strides[dim];
      rest /= p.shape[dim];
    }
    return offset + ((set_ + rest) * image.strides[0]);
  }

  std::int64_t set_;
  std::int64_t channel_;
  std::int64_t index_;
};

/// Visits this member's share of a set's elements in `count` channels.
template <class Team, class Visit>
GEMMET_INLINE void for_each_element(const Params& p, const Team& team, std::int64_t set,
                                    std::int64_t first, std::int64_t count, const Visit& visit) {
  for (std::int64_t channel = first; channel < first + count; ++channel) {
    for (std::int64_t index = team.lane; index < p.channel_size; index += team.size) {
      visit(Element{set, channel, index});
    }
  }
}

/// The mean is pivot + shift.
struct Moments {
  double pivot;
  double shift;
  double variance;
  double inverse_deviation;
};

/// Three passes, on values scaled so that no square overflows or underflows.
template <class Team>
GEMMET_INLINE Moments scaled_moments(const Params& p, const Team& team, const Group& group) {
  const auto for_each_value = [&](const auto& visit) {
    for_each_element(p, team, group.set, group.first_channel(p), p.group_channels,
                     [&](const Element& element) { visit(element.load<Team>(p, p.x)); });
  };
  double largest = std::sqrt(p.epsilon);
  for_each_value([&](double x) { largest = x == x ? larger(largest, std::abs(x)) : HUGE_VAL; });
  largest = team.maximum(largest);
  if (std::isinf(largest)) return {NAN, 0, NAN, NAN};
  const double unit = unit_for(largest);
  double centre = pivot_of<Team>(p, group).value() * unit;
  Sums means{0, 0};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
  for (int pass = 0; pass < 2; ++pass) {
    centre += means.first;
    CompensatedSum<double> first;
    CompensatedSum<double> second;
    for_each_value([&](double x) {
      const double deviation = (x * unit) - centre;
      first.add(deviation);
      second.add(deviation * deviation);
    });
    means = means_of(p, team.sum({first.value(), second.value()}));
  }
  const double variance = larger(0.0, means.second - (means.first * means.first));
  // A constant has only epsilon, which may underflow once it is scaled.
  const double inverse = variance == 0 ? inverse_root(p.epsilon)
                                       : unit * inverse_root(variance + (p.epsilon * unit * unit));
  return {centre / unit, means.first / unit, variance / unit / unit, inverse};
}

/// A group's outputs that hold statistics, which lane 0 writes.
template <class Team>
class StatisticsWriter {
 public:
  GEMMET_INLINE StatisticsWriter(const Params& p, const Group& group)
      : group_(group),
        running_mean_(p.running_mean, group.offset_in(p.running_mean)),
        running_variance_(p.running_variance, group.offset_in(p.running_variance)) {}

  /// Returns what the group is to be normalised by.
  template <class Real>
  GEMMET_INLINE Statistics publish(const Params& p, const Team& team,
                                   const Moments& moments) const {
    const auto write = [&](const List& list, double value) {
      if (list.data != nullptr && team.lane == 0) {
        Team::store(list.data, group_.offset_in(list), list.dtype, value);
      }
    };
    const auto blended = [&](const Fetched<Team>& old, double value) {
      return ((1 - p.momentum) * old.value()) + (p.momentum * value);
    };
    const auto mean = static_cast<Real>(moments.pivot + moments.shift);
    const double unbiased = moments.variance * (group_size(p) / (group_size(p) - 1));
    write(p.mean, mean);
    write(p.inverse_deviation, moments.inverse_deviation);
    write(p.running_mean, blended(running_mean_, moments.pivot + moments.shift));
    write(p.running_variance, blended(running_variance_, unbiased));
    if (p.rounds_statistics) return {mean, 0, static_cast<Real>(moments.inverse_deviation)};
    return {mean, (moments.pivot - mean) + moments.shift, moments.inverse_deviation};
  }

 private:
  Group group_;
  Fetched<Team> running_mean_;
  Fetched<Team> running_variance_;
};

template <class Real, class Team>
GEMMET_INLINE Statistics find_statistics(const Params& p, const Team& team, const Group& group) {
  if (p.source != Source::computed) return statistics_of<Real, Team>(p, group);
  const StatisticsWriter<Team> writer{p, group};
  return writer.template publish<Real>(p, team, scaled_moments(p, team, group));
}

/// An element's term, and its activation's input.
template <class Real>
struct Preactivation {
  template <class Team>
  GEMMET_INLINE static Preactivation of(const Params& p, const Coefficients<Real>& k,
                                        const Element& element) {
    const Real term = term_of(static_cast<Real>(element.load<Team>(p, p.x)), k.prescale, k.centre);
    const Real z = affine_of(term, k.factor, k.bias);
    if (p.residual.data == nullptr) return {term, z};
    return {term, z + static_cast<Real>(element.load<Team>(p, p.residual))};
  }
  template <class Team>
  GEMMET_INLINE Real dz(const Params& p, const Team& team, const Element& element) const {
    return team.gradient(value, static_cast<Real>(element.load<Team>(p, p.dout)));
  }

  Real term;
  Real value;
};

/// Calls `visit(channel, coefficients)` for each of a group's channels.
template <class Real, class Team, class Visit>
GEMMET_INLINE void for_each_channel(const Params& p, const Group& group,
                                    const Statistics& statistics, const Visit& visit) {
  const std::int64_t first = group.first_channel(p);
  for (std::int64_t channel = first; channel < first + p.group_channels; ++channel) {
    visit(channel, coefficients_of<Real, Team>(p, statistics, channel));
  }
}

template <class Real, class Team>
GEMMET_INLINE void normalise_group(const Params& p, const Team& team, const Group& group) {
  const Statistics statistics = find_statistics<Real>(p, team, group);
  for_each_channel<Real, Team>(p, group, statistics, [&](std::int64_t channel, const auto& k) {
    for_each_element(p, team, group.set, channel, 1, [&](const Element& element) {
      const Real z = Preactivation<Real>::template of<Team>(p, k, element).value;
      element.store<Team>(p, p.out, team.activate(z));
    });
  });
}

/// This member's share of the backward sums of one channel of a set.
template <class Real, class Team>
GEMMET_INLINE Sums gradient_sums(const Params& p, const Team& team, std::int64_t set,
                                 std::int64_t channel, const Coefficients<Real>& k) {
  CompensatedSum<double> first;
  CompensatedSum<double> second;
  for_each_element(p, team, set, channel, 1, [&](const Element& element) {
    const auto z = Preactivation<Real>::template of<Team>(p, k, element);
    const double dz = z.dz(p, team, element);
    first.add(dz);
    second.add(dz * z.term);
  });
  return k.normalised({first.value(), second.value()});
}

template <class Team>
GEMMET_INLINE void write_parameter_gradients(const Params& p, const Team& team,
                                             std::int64_t channel, const Sums& share) {
  const Sums sums = team.sum(share);
  const auto write = [&](const List& list, double value) {
    if (list.data == nullptr || team.lane != 0) return;
    if (p.accumulate) value += of_channel<Team>(list, channel).value();
    Team::store(list.data, channel * list.stride, list.dtype, value);
  };
  write(p.dbias, sums.first);
  write(p.dscale, sums.second);
}

template <class Real, class Team>
GEMMET_INLINE void parameter_gradients(const Params& p, const Team& team, std::int64_t channel) {
  Sums total{0, 0};
  for (std::int64_t set = 0; set < p.sets; ++set) {
    const Statistics statistics = find_statistics<Real>(p, team, Group::holding(p, set, channel));
    const Sums sums =
        gradient_sums(p, team, set, channel, coefficients_of<Real, Team>(p, statistics, channel));
    total = {total.first + sums.first, total.second + sums.second};
  }
  write_parameter_gradients(p, team, channel, total);
}

/// dx and dresidual.
template <class Real, class Team>
GEMMET_INLINE void group_gradient(const Params& p, const Team& team, const Group& group) {
  const Statistics statistics = find_statistics<Real>(p, team, group);
  const bool projects = p.source != Source::given;
  Sums projection{0, 0};
  if (projects) {
    for_each_channel<Real, Team>(p, group, statistics, [&](std::int64_t channel, const auto& k) {
      const double weight = of_channel<Team>(p.scale, channel).value(1);
      const Sums sums = gradient_sums(p, team, group.set, channel, k);
      projection.first += weight * sums.first;
      projection.second += weight * sums.second;
    });
    projection = means_of(p, team.sum(projection));
  }
  for_each_channel<Real, Team>(p, group, statistics, [&](std::int64_t channel, const auto& k) {
    for_each_element(p, team, group.set, channel, 1, [&](const Element& element) {
      const auto z = Preactivation<Real>::template of<Team>(p, k, element);
      const Real dz = z.dz(p, team, element);
      element.store<Team>(p, p.dresidual, dz);
      element.store<Team>(p, p.out,
                          projects ? projected(dz, z.term, k.prescale, k.factor,
                                               k.slope(projection), k.shift(projection))
                                   : dz * k.factor * k.prescale);
    });
  });
}

}  // namespace gemmet::detail::channel_norm
