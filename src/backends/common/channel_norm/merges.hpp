#pragma once

// The step between two passes, in which a team adds up partial sums. C++17, for nvcc.
// All that the pass before it only read may be read before the team's `wait_for_partials`.

#include "backends/common/channel_norm/whole_groups.hpp"

namespace gemmet::detail::channel_norm {

/// This member's share of the partial sums in some rows and channels, each times its `weights`.
template <class Team>
GEMMET_INLINE Sums share_of_partials(const Params& p, const Team& team, std::int64_t first_row,
                                     std::int64_t rows, std::int64_t first_channel,
                                     std::int64_t channels, const List& weights = {}) {
  // All the partial sums are fewer than 2^31.
  const auto width = static_cast<unsigned>(channels);
  const auto count = static_cast<unsigned>(rows * channels);
  const Sums* const corner = p.partials + (first_row * p.shape[1]) + first_channel;
  Sums total{0, 0};
  team.wait_for_partials();
  for (unsigned i = team.lane; i < count; i += team.size) {
    const Sums sums = corner[(i / width * p.shape[1]) + (i % width)];
    const double weight = of_channel<Team>(weights, first_channel + (i % width)).value(1);
    total.first += weight * sums.first;
    total.second += weight * sums.second;
  }
  return total;
}

template <class Team>
GEMMET_INLINE Sums group_means(const Params& p, const Team& team, const Group& group,
                               const List& weights = {}) {
  const Sums share = share_of_partials(p, team, group.set * p.partial_rows, p.partial_rows,
                                       group.first_channel(p), p.group_channels, weights);
  return means_of(p, team.sum(share));
}

template <class Real, class Team>
GEMMET_INLINE void merge_moments(const Params& p, const Team& team, const Group& group) {
  const auto pivot = pivot_of<Team>(p, group);
  const StatisticsWriter<Team> writer{p, group};
  const Sums means = group_means(p, team, group);
  const double variance = larger(0.0, means.second - (means.first * means.first));
  const double spread = variance + p.epsilon;
  Moments moments{pivot.value(), means.first, variance, inverse_root(spread)};
  // Squares may have left the accumulator's range. Sums of f32 deviations stay in theirs.
  if (sizeof(Real) == 4 && !std::isfinite(means.first)) {
    moments = {NAN, 0, NAN, NAN};
  } else if (spread < (sizeof(Real) == 4 ? 0x1p-80 : 0x1p-900) || !std::isfinite(means.second)) {
    moments = scaled_moments(p, team, group);
  }
  const Statistics statistics = writer.template publish<Real>(p, team, moments);
  if (team.lane == 0) p.statistics[group.number(p)] = statistics;
}

/// There is a task for each group's projection, if dx needs those, and then one for each channel.
GEMMET_INLINE std::int64_t projection_count(const Params& p) {
  return p.projections != nullptr ? p.sets * p.groups : 0;
}

GEMMET_INLINE std::int64_t gradient_merge_count(const Params& p) {
  const bool has_parameters = p.dscale.data != nullptr || p.dbias.data != nullptr;
  return projection_count(p) + (has_parameters ? p.shape[1] : 0);
}

template <class Team>
GEMMET_INLINE void merge_gradients(const Params& p, const Team& team, std::int64_t task) {
  if (const std::int64_t channel = task - projection_count(p); channel >= 0) {
    const Sums share = share_of_partials(p, team, 0, p.sets * p.partial_rows, channel, 1);
    return write_parameter_gradients(p, team, channel, share);
  }
  const Sums projection = group_means(p, team, Group::numbered(p, task), p.scale);
  if (team.lane == 0) p.projections[task] = projection;
}

}  // namespace gemmet::detail::channel_norm
