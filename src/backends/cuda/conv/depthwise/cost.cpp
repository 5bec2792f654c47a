#include "backends/cuda/conv/depthwise/cost.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/integers.hpp"

// The figures are fitted to the times of many tilings of random layers on an H100. Work is counted
// in a thread's instructions, weighted by how much each holds an SM up.

namespace gemmet::detail::cuda::depthwise {
namespace {

using kernels::depthwise::quad;

double in_warps(double threads) { return 32 * std::ceil(threads / 32); }

int filter_entries(const Layer& layer, const Tiling& tiling) {
  return tiling.quads * ((layer.rows.taps * layer.columns.taps) + (layer.has_bias ? 1 : 0));
}

int gathered_vectors(const Layer& layer, const Tiling& tiling, const TileCounts& counts) {
  if (counts.copy_bytes != 0) return 0;
  return counts.loads_per_row * counts.inside_rows * tiling.quads * quad / layer.per_vector();
}

/// A block's work to move its tile into shared memory and out of it.
double moving_work(const Layer& layer, const Tiling& tiling, const TileCounts& counts) {
  const int row_bytes = counts.patch_columns * tiling.quads * quad * layer.element_bytes;
  const double filters = in_warps(filter_entries(layer, tiling)) * 140.0;
  if (counts.copy_bytes != 0) {
    const int copies = row_bytes / counts.copy_bytes;
    return filters + (std::max(copies, tiling.threads) * 21.0) +
           (copies * 26.0 * counts.patch_rows);
  }
  const bool is_plain = layer.is_planar() && layer.multiplier == 1;
  const double gather =
      in_warps(gathered_vectors(layer, tiling, counts)) * (88.0 + (is_plain ? 0 : 11.0));
  const double clear = row_bytes / 16.0 * counts.patch_rows * 28.0;
  if (!layer.is_planar()) return filters + gather + clear;
  const int columns = counts.out_columns;
  const bool joins_rows = columns == layer.columns.outputs && layer.rows.dilation == 1;
  int width =
      std::gcd(layer.per_vector(), joins_rows ? columns * std::gcd(tiling.rows, layer.rows.outputs)
                                              : std::gcd(columns, layer.columns.outputs));
  if (joins_rows && tiling.rows == layer.rows.outputs) width = layer.per_vector();
  return filters + gather + clear +
         (in_warps(1.0 * tiling.quads * tiling.rows * columns / width) * 92.0);
}

double item_work(const Layer& layer, const Tiling& tiling) {
  const kernels::ConvAxis& columns = layer.columns;
  const bool is_tap_by_tap = columns.stride > 2 || layer.tap_gap > 1 || columns.taps < 3;
  const int passes = is_tap_by_tap ? columns.taps : divide_up(columns.taps, 7);
  const int inputs =
      (passes * (tiling.run - 1) * (is_tap_by_tap ? 1 : columns.stride)) + columns.taps;
  const double input = (layer.element_bytes == 2 ? 19.0 : 26.0) + (0.26 * (columns.stride - 1));
  const double row = (passes * 19.0) + (inputs * input) + (columns.taps * quad * tiling.run);
  return 230.0 + (tiling.run * 9.3) + (layer.rows.taps * row);
}

/// The cycles that a block's part of x or out keeps an SM's path to L2 busy, given those for a byte
/// and for each contiguous segment.
double transfer_cycles(const Layer& layer, const Tiling& tiling, int rows, int columns, int width,
                       double per_byte, double per_segment) {
  const int channels = tiling.quads * quad;
  const int segments =
      layer.is_planar()
          ? channels * (columns < width || layer.rows.dilation > 1 ? rows : 1)
          : rows * (channels < layer.channels || layer.columns.dilation > 1 ? columns : 1);
  return (per_byte * rows * columns * channels * layer.element_bytes) + (per_segment * segments);
}

}  // namespace

double estimated_seconds(const Layer& layer, const Tiling& tiling, const DeviceTraits& device) {
  constexpr double cycles_per_second = 1.755e9;
  const TileCounts counts{layer, tiling};
  const double moving = moving_work(layer, tiling, counts);
  const double item = item_work(layer, tiling);
  const auto blocks =
      static_cast<double>(divide_up<std::int64_t>(counts.blocks, device.multiprocessors));
  // Blocks of two warps, of which one has no item, leave half of the SM's schedulers short of work.
  const double idle =
      tiling.threads == 64 ? round_up(counts.items, 64) - in_warps(counts.items) : 0;
  const double issue =
      ((tiling.threads * 32.0) + moving + ((in_warps(counts.items) + (0.9 * idle)) * item)) / 140.0;

  // One block's time on an idle SM: round trips to memory, and a thread's chain of instructions.
  const int gathers =
      divide_up(gathered_vectors(layer, tiling, counts),
                tiling.threads * kernels::depthwise::gather_batch / layer.per_vector());
  const int late_entries =
      filter_entries(layer, tiling) - (kernels::depthwise::early_filter_batch * tiling.threads);
  const int late_loads =
      divide_up(std::max(late_entries, 0), kernels::depthwise::filter_batch * tiling.threads);
  const double latency =
      490.0 + (780.0 * gathers) + (320.0 * late_loads) +
      (0.65 * ((moving / tiling.threads) + (divide_up(counts.items, tiling.threads) * item)));
  const double waves = std::ceil(blocks / counts.resident_blocks(tiling.threads));

  const double transfers = transfer_cycles(layer, tiling, counts.inside_rows, counts.inside_columns,
                                           layer.columns.size, 0.0056, 2.1) +
                           transfer_cycles(layer, tiling, tiling.rows, counts.out_columns,
                                           layer.columns.outputs, 0.0064, 3.2);
  const double elements = 1.0 * layer.images * layer.channels *
                          ((1.0 * layer.rows.size * layer.columns.size / layer.multiplier) +
                           (1.0 * layer.rows.outputs * layer.columns.outputs));
  const double memory =
      0.59 * elements * layer.element_bytes / device.bytes_per_second * cycles_per_second;

  // The four limits overlap only in part, and nothing overlaps the last block.
  double sum = 0;
  for (const double limit : {blocks * issue, waves * latency, blocks * transfers, memory}) {
    sum += limit * std::sqrt(limit);
  }
  return (std::cbrt(sum * sum) + (0.87 * latency) + (0.082 * (issue + transfers))) /
         cycles_per_second;
}

}  // namespace gemmet::detail::cuda::depthwise
