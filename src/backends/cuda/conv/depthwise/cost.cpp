#include "backends/cuda/conv/depthwise/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"

namespace gemmet::detail::cuda::depthwise {

double estimated_seconds(const Layer& layer, const Tiling& tiling, const DeviceTraits& device) {
  using kernels::depthwise::quad;
  constexpr double cycles_per_second = 1.75e9;
  constexpr std::int64_t shared_bytes_an_sm = 200 << 10;
  const TileCounts counts{layer, tiling};
  const int taps = layer.rows.taps * layer.columns.taps;
  const int inputs = ((tiling.run - 1) * layer.columns.stride) + layer.columns.taps;
  const double vectors =
      1.0 * counts.inside_rows * counts.inside_columns * tiling.quads * quad / layer.per_vector();
  const double item = 70 + (tiling.run * 12) + (layer.rows.taps * ((inputs * 6) + 8)) +
                      (taps * ((tiling.run * quad) + 1));
  const double loads = (vectors * (layer.is_planar() ? 50 : 10)) + (tiling.quads * taps * 45.0);
  const double instructions =
      (tiling.threads * 160.0) + loads + (round_up(counts.items, 32) * item);
  const double chain =
      160 + (loads / tiling.threads) + (divide_up(counts.items, tiling.threads) * item);

  const auto blocks =
      static_cast<double>(divide_up<std::int64_t>(counts.blocks, device.multiprocessors));
  const auto resident = static_cast<double>(
      std::min<std::int64_t>(kernels::depthwise::resident_threads / tiling.threads,
                             shared_bytes_an_sm / (counts.shared_bytes + 1024)));
  const double issue = blocks * instructions / 110 / cycles_per_second;
  const double latency =
      std::max(1.0, blocks / resident) * (1500 + (2 * chain)) / cycles_per_second;
  const double line = layer.is_planar() ? counts.inside_columns : tiling.quads * quad;
  const double bytes = ((vectors * 16) + (counts.items * tiling.run * quad * layer.element_bytes)) *
                       (1 + (16 / (line * layer.element_bytes)));
  const double memory = blocks * device.multiprocessors * bytes / (1.5 * device.bytes_per_second);
  return std::hypot(issue, latency, memory);
}

}  // namespace gemmet::detail::cuda::depthwise
