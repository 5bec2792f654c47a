#include "reference/channel_norm.hpp"

#include <algorithm>

#include "reference/bounded.hpp"

namespace gemmet::reference {
namespace {

/// After steps that each round by a share of it.
Bounded within(Bounded x, double relative) {
  return {x.value, x.error + (relative * std::abs(x.value))};
}

/// A sum whose own rounding is far below the error that it allows.
class LongSum {
 public:
  void add(Bounded term, double relative) {
    value_ += term.value;
    error_ += within(term, relative).error;
  }
  Bounded total() const { return {static_cast<double>(value_), error_}; }

 private:
  long double value_ = 0;
  double error_ = 0;
};

std::vector<Bounded> totals_of(const std::vector<LongSum>& sums) {
  std::vector<Bounded> totals(sums.size());
  std::ranges::transform(sums, totals.begin(), &LongSum::total);
  return totals;
}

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

/// The mean is origin + shift. A long double's range holds the square of any f64.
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

}  // namespace

ChannelNormResults channel_norm(const ChannelNormCall& call, const ConstView& dout) {
  const DType dtype = call.x.dtype();
  const auto channels = static_cast<std::size_t>(call.x.shape()[1]);
  const auto groups =
      call.groups == 0 ? channels : static_cast<std::size_t>(call.x.shape()[0] * call.groups);
  std::vector<Entry> entries = entries_of(call, dout);
  const std::vector<GroupMoments> moments = moments_of(call, entries, groups);
  const double roundoff = 1 / exact_limit(dtype);
  const auto terms_of = [&](std::size_t sums) {
    return static_cast<double>(entries.size()) / static_cast<double>(sums);
  };
  const auto error_of = [&](std::size_t sums) {
    return (16 + (2 * std::sqrt(terms_of(sums)))) * roundoff;
  };
  const double count = terms_of(groups);
  const double error = call.mean ? 8 * roundoff : error_of(groups);

  ChannelNormResults results;
  for (const auto& [origin, shift, variance] : moments) {
    const auto inverse = static_cast<double>(1 / std::sqrt(variance + call.epsilon));
    const Bounded mean{static_cast<double>(origin + shift),
                       error * static_cast<double>(std::sqrt(variance))};
    results.mean.push_back(within(mean, roundoff));
    results.inverse_deviation.push_back(within({inverse}, error));
    results.unbiased_variance.push_back(
        within({static_cast<double>(variance * count / (count - 1))}, 2 * error));
  }

  std::vector<LongSum> dscale(channels);
  std::vector<LongSum> dbias(channels);
  std::vector<LongSum> dresidual(call.residual ? call.residual->layout().element_count() : 0);
  std::vector<std::array<LongSum, 2>> projections(groups);
  for (Entry& entry : entries) {
    const auto& [origin, shift, variance] = moments[entry.group];
    const long double inverse = 1 / std::sqrt(variance + call.epsilon);
    long double mean_error = call.mean ? 0 : error * std::sqrt(variance);
    if (call.has_rounded_statistics) mean_error += roundoff * std::abs(origin + shift);
    entry.normalised = within({static_cast<double>((entry.x - origin - shift) * inverse),
                               static_cast<double>(mean_error * inverse)},
                              error);
    const Bounded scale{of_channel(call.scale, entry.channel, 1)};
    LongSum terms;
    terms.add(entry.normalised * scale, 4 * roundoff);
    terms.add({of_channel(call.bias, entry.channel, 0)}, 4 * roundoff);
    terms.add({entry.residual}, roundoff);
    const Bounded z = terms.total();
    results.out.push_back(bounded_activation(call.activation, z, dtype));

    entry.dz = bounded_slope(call.activation, z, dtype) * Bounded{entry.dout};
    const Bounded product = entry.dz * entry.normalised;
    dbias[entry.channel].add(entry.dz, error_of(channels));
    dscale[entry.channel].add(product, error_of(channels));
    projections[entry.group][0].add(entry.dz * scale, error);
    projections[entry.group][1].add(product * scale, error);
    if (call.residual) {
      dresidual[entry.addend].add(entry.dz, error_of(dresidual.size()));
    }
  }
  for (const Entry& entry : entries) {
    Bounded dx = within(entry.dz * Bounded{of_channel(call.scale, entry.channel, 1)}, error);
    if (!call.mean) {
      const auto& [first, second] = projections[entry.group];
      dx = dx + within(first.total() * Bounded{-1 / count}, error);
      dx = dx + within(second.total() * Bounded{-1 / count} * entry.normalised, error);
    }
    results.dx.push_back(dx * results.inverse_deviation[entry.group]);
  }
  results.dscale = totals_of(dscale);
  results.dbias = totals_of(dbias);
  results.dresidual = totals_of(dresidual);
  return results;
}

}  // namespace gemmet::reference
