#include "backends/cpu/conv/regions.hpp"

#include <algorithm>

#include "backends/cpu/common/in_bounds.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Neighbouring outputs along one axis, and the taps that all of them have inside the image.
struct Stretch {
  std::int64_t first;
  std::int64_t count;
  std::int64_t first_tap;
  std::int64_t taps;
};

std::vector<Stretch> stretches_of(const ConvProblem& problem, int dim) {
  const WindowAxis& axis = problem.window.at(dim);
  const std::int64_t size = problem.x.size(dim);
  const std::int64_t taps = problem.w.size(dim);
  const std::int64_t outputs = problem.out.size(dim);
  const InBounds whole{-axis.before, axis.stride, outputs, size - ((taps - 1) * axis.dilation)};
  std::vector<Stretch> stretches;
  for (std::int64_t at = 0; at < outputs;) {
    const InBounds inside{(at * axis.stride) - axis.before, axis.dilation, taps, size};
    const std::int64_t count = inside.end - inside.begin;
    const Stretch own{at, count == taps ? whole.end - at : 1, count > 0 ? inside.begin : 0, count};
    at += own.count;
    if (!stretches.empty() && stretches.back().first_tap == own.first_tap &&
        stretches.back().taps == own.taps) {
      stretches.back().count += own.count;
    } else {
      stretches.push_back(own);
    }
  }
  return stretches;
}

Region region_of(const ConvProblem& problem, std::span<const Stretch> box, bool joins_taps) {
  const Operand& x = problem.x;
  const std::int64_t channels = problem.w.size(1);
  const Dims filter = part_of(problem.w.shape, 2, x.rank());
  const Dims rows_of_b = dense_strides(joined(filter, {channels}), row_major_order(x.rank() - 1));
  Region region{.sizes = {x.size(0)}, .first = {}, .runs = {}, .run_length = channels};
  Dims taps;
  Dims tap_strides;
  std::int64_t first_row = 0;
  for (int dim = 2; dim < x.rank(); ++dim) {
    const Stretch& stretch = box[dim - 2];
    const WindowAxis& axis = problem.window.at(dim);
    const std::int64_t position =
        (stretch.first * axis.stride) + (stretch.first_tap * axis.dilation) - axis.before;
    region.sizes.push_back(stretch.count);
    if (stretch.taps > 0) region.first.x += position * x.stride(dim);
    region.first.out += stretch.first * problem.out.stride(dim);
    region.first.residual += stretch.first * problem.residual.stride(dim);
    taps.push_back(stretch.taps);
    tap_strides.push_back(stretch.taps > 1 ? axis.dilation * x.stride(dim) : 0);
    first_row += stretch.first_tap * rows_of_b[dim - 2];
  }
  region.has_whole_rows = count_of(taps) > 0 && taps[-1] == filter[-1];
  if (joins_taps && tap_strides[-1] == channels) {
    region.run_length *= std::exchange(taps[taps.size() - 1], 1);
  }
  Dims tap = filled(taps.size(), 0);
  for (std::int64_t left = count_of(taps); left > 0; --left, advance(tap, taps)) {
    region.runs.push_back({offset_of(tap, tap_strides), first_row + offset_of(tap, rows_of_b)});
  }
  return region;
}

}  // namespace

std::optional<std::vector<Region>> regions_of(const ConvProblem& problem, bool joins_taps) {
  constexpr double most_runs = 1 << 16;
  std::vector<std::vector<Stretch>> axes;
  Dims counts;
  double runs = 1;
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    if (static_cast<double>(std::max(axis.before, axis.after)) > most_runs) return std::nullopt;
    counts.push_back(std::ssize(axes.emplace_back(stretches_of(problem, dim))));
    runs *= static_cast<double>(counts[-1]) * static_cast<double>(problem.w.size(dim));
  }
  if (runs > most_runs) return std::nullopt;

  std::vector<Region> regions;
  for (std::int64_t number = 0; number < count_of(counts); ++number) {
    std::vector<Stretch> box;
    for (const std::int64_t at : index_at(number, counts)) box.push_back(axes[box.size()][at]);
    regions.push_back(region_of(problem, box, joins_taps));
  }
  // The interior comes first, so that blocks cut it into whole tiles.
  std::ranges::sort(regions, std::greater{},
                    [](const Region& region) { return count_of(region.sizes); });
  std::int64_t pixels = 0;
  for (Region& region : regions) {
    region.begin = pixels;
    region.end = pixels += count_of(region.sizes);
  }
  return regions;
}

void PixelBlock::locate(const ConvProblem& problem, std::span<const Region> all, std::int64_t first,
                        std::int64_t stop) {
  if (first == begin && stop == end) return;
  begin = first;
  end = stop;
  regions = {std::ranges::upper_bound(all, begin, {}, &Region::end),
             std::ranges::lower_bound(all, end, {}, &Region::begin)};
  for (const Region& region : regions) {
    const int last = region.sizes.size() - 1;
    Dims x_steps{problem.x.stride(0)};
    Dims out_steps{problem.out.stride(0)};
    Dims residual_steps{problem.residual.stride(0)};
    for (int dim = 2; dim < problem.out.rank(); ++dim) {
      const bool moves = region.sizes[dim - 1] > 1 && !region.runs.empty();
      x_steps.push_back(moves ? problem.window.at(dim).stride * problem.x.stride(dim) : 0);
      out_steps.push_back(problem.out.stride(dim));
      residual_steps.push_back(problem.residual.stride(dim));
    }
    const std::int64_t limit = std::min(end, region.end);
    std::int64_t pixel = std::max(begin, region.begin);
    for (Dims index = index_at(pixel - region.begin, region.sizes); pixel < limit;
         advance(index, region.sizes)) {
      const std::int64_t count = std::min(region.sizes[last] - index[last], limit - pixel);
      const auto fill = [&](std::int64_t* offsets, std::int64_t origin, const Dims& steps) {
        std::int64_t offset = origin + offset_of(index, steps);
        const std::int64_t step = steps[last];
        for (std::int64_t i = 0; i < count; ++i, offset += step) offsets[i] = offset;
      };
      fill(&x[pixel - begin], region.first.x, x_steps);
      fill(&out[pixel - begin], region.first.out, out_steps);
      fill(&residual[pixel - begin], region.first.residual, residual_steps);
      pixel += count;
      index[last] = region.sizes[last] - 1;
    }
  }
}

}  // namespace gemmet::detail::cpu
