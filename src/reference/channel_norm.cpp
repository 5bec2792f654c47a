#include "reference/channel_norm.hpp"

#include <algorithm>

#include "reference/derivatives.hpp"

namespace gemmet::reference {
namespace {

/// A value and a bound on its error. A long double's range holds the square of any f64.
struct Bounded {
  long double value = 0;
  long double error = 0;

  void operator+=(const Bounded& other) { *this = {value + other.value, error + other.error}; }
  Bounded operator*(const Bounded& other) const {
    return {value * other.value,
            (error * (std::abs(other.value) + other.error)) + (other.error * std::abs(value))};
  }
  /// After steps that each round by a share of it.
  Bounded within(long double relative) const {
    return {value, error + (relative * std::abs(value))};
  }
  Expected expected() const { return {static_cast<double>(value), static_cast<double>(error)}; }
};

struct Entry {
  std::size_t group;
  std::size_t channel;
  /// In the residual, row by row.
  std::size_t addend;
  double x;
  double residual;
  double dout;
  Bounded normalised{};
  Bounded dz{};
};

std::vector<Entry> entries_of(const ChannelNormCall& call, const ConstView& dout) {
  const Dims& shape = call.x.shape();
  std::vector<Entry> entries;
  Dims index = shape;
  std::ranges::fill(index, 0);
  for (std::int64_t left = call.x.layout().element_count(); left > 0; --left) {
    std::int64_t addend = 0;
    for (int dim = call.residual ? -call.residual->rank() : 0; dim < 0; ++dim) {
      const std::int64_t size = call.residual->shape()[dim];
      addend = (addend * size) + (index[dim] % size);
    }
    const std::int64_t group =
        call.groups == 0 ? index[1] : ((index[0] * shape[1]) + index[1]) / (shape[1] / call.groups);
    entries.push_back({static_cast<std::size_t>(group), static_cast<std::size_t>(index[1]),
                       static_cast<std::size_t>(addend), read(call.x, index).real(),
                       call.residual ? read(*call.residual, index).real() : 0,
                       read(dout, index).real()});
    for (int dim = shape.size() - 1; dim >= 0 && ++index[dim] == shape[dim]; --dim) index[dim] = 0;
  }
  return entries;
}

double of_channel(const std::optional<ConstView>& list, std::size_t channel, double otherwise) {
  return list ? read(*list, {static_cast<std::int64_t>(channel)}).real() : otherwise;
}

/// The mean is origin + shift.
struct GroupMoments {
  long double origin = 0;
  long double shift = 0;
  long double variance = 0;
};

std::vector<GroupMoments> moments_of(const ChannelNormCall& call, const std::vector<Entry>& entries,
                                     std::size_t groups) {
  std::vector<GroupMoments> all(groups);
  if (call.mean) {
    for (std::size_t i = 0; i < groups; ++i) {
      all[i] = {of_channel(call.mean, i, 0), 0, of_channel(call.variance, i, 0)};
    }
    return all;
  }
  const std::size_t count = entries.size() / groups;
  for (const Entry& entry : entries) all[entry.group].origin = entry.x;
  for (const Entry& entry : entries) all[entry.group].shift += entry.x - all[entry.group].origin;
  for (GroupMoments& moments : all) moments.shift /= count;
  for (const Entry& entry : entries) {
    GroupMoments& moments = all[entry.group];
    const long double deviation = entry.x - moments.origin - moments.shift;
    moments.variance += deviation * deviation;
  }
  for (GroupMoments& moments : all) moments.variance /= count;
  return all;
}

std::vector<Expected> expected_of(const std::vector<Bounded>& values) {
  std::vector<Expected> all(values.size());
  std::ranges::transform(values, all.begin(), &Bounded::expected);
  return all;
}

}  // namespace

ChannelNormResults channel_norm(const ChannelNormCall& call, const ConstView& dout) {
  const auto channels = static_cast<std::size_t>(call.x.shape()[1]);
  const auto groups =
      call.groups == 0 ? channels : static_cast<std::size_t>(call.x.shape()[0] * call.groups);
  std::vector<Entry> entries = entries_of(call, dout);
  const std::vector<GroupMoments> moments = moments_of(call, entries, groups);
  const long double count = static_cast<long double>(entries.size()) / groups;
  const double roundoff = 1 / exact_limit(call.x.dtype());
  const auto summing = [&](long double terms) { return (16 + (2 * std::sqrt(terms))) * roundoff; };
  const long double error = call.mean ? 8 * roundoff : summing(count);

  ChannelNormResults results;
  std::vector<Bounded> inverses;
  for (const auto& [origin, shift, variance] : moments) {
    const Bounded mean{origin + shift, error * std::sqrt(variance)};
    inverses.push_back(Bounded{1 / std::sqrt(variance + call.epsilon)}.within(error));
    results.mean.push_back(mean.within(roundoff).expected());
    results.unbiased_variance.push_back(
        Bounded{variance * count / (count - 1)}.within(2 * error).expected());
  }
  results.inverse_deviation = expected_of(inverses);

  const Activation activation = call.activation;
  const double curve = activation.kind() > ActivationKind::clipped_relu ? 8 * roundoff : 0;
  const long double channel_error = summing(static_cast<long double>(entries.size()) / channels);
  std::vector<Bounded> dscale(channels);
  std::vector<Bounded> dbias(channels);
  std::vector<Bounded> dresidual(call.residual ? call.residual->layout().element_count() : 0);
  std::vector<std::array<Bounded, 2>> projections(groups);
  for (Entry& entry : entries) {
    const auto& [origin, shift, variance] = moments[entry.group];
    Bounded deviation{entry.x - origin - shift};
    if (!call.mean) deviation.error = error * std::sqrt(variance);
    if (call.has_rounded_statistics) deviation.error += roundoff * std::abs(origin + shift);
    entry.normalised = deviation * inverses[entry.group];
    const Bounded scale{of_channel(call.scale, entry.channel, 1)};
    Bounded z = (entry.normalised * scale).within(4 * roundoff);
    z += Bounded{of_channel(call.bias, entry.channel, 0)}.within(4 * roundoff);
    z += Bounded{entry.residual}.within(roundoff);
    const auto [input, input_error] = z.expected();
    const double at = input.real();
    const double curve_error = curve * (1 + std::abs(at));
    results.out.push_back(
        {activate(activation, at), steepest_slope(activation) * (input_error + curve_error)});

    entry.dz = Bounded{slope_of(activation, at),
                       slope_error(activation, at, input_error) + (2 * curve_error)} *
               Bounded{entry.dout};
    const Bounded product = entry.dz * entry.normalised;
    dbias[entry.channel] += entry.dz.within(channel_error);
    dscale[entry.channel] += product.within(channel_error);
    projections[entry.group][0] += (entry.dz * scale).within(error);
    projections[entry.group][1] += (product * scale).within(error);
    if (call.residual) {
      const std::size_t terms = entries.size() / dresidual.size();
      dresidual[entry.addend] += entry.dz.within(terms > 1 ? summing(terms) : 0);
    }
  }
  for (const Entry& entry : entries) {
    Bounded dx = (entry.dz * Bounded{of_channel(call.scale, entry.channel, 1)}).within(error);
    if (!call.mean) {
      const auto& [first, second] = projections[entry.group];
      dx += (first * Bounded{-1 / count}).within(error);
      dx += (second * Bounded{-1 / count} * entry.normalised).within(error);
    }
    results.dx.push_back((dx * inverses[entry.group]).expected());
  }
  results.dscale = expected_of(dscale);
  results.dbias = expected_of(dbias);
  results.dresidual = expected_of(dresidual);
  return results;
}

}  // namespace gemmet::reference
