#include "backends/cuda/conv/hopper/cost.hpp"

#include <cmath>

#include "backends/cuda/conv/traffic.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "rewrites/conv_as_matmul.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::hopper_conv;

/// In microseconds. A block's latency counts once for each round of resident blocks, and its use of
/// the SM for each block. Areas are in tiles of 128 x 128, and loads are a thread's of 128, or
/// under TMA the rows that it fills with zeros.
struct KernelModel {
  double start;
  double split_k;
  double split_k_per_area;
  /// The latency of a k block: its own, and more for each load, for an input that passes through
  /// registers, for the tile's area, and for each time that the pipeline fills.
  double latency;
  double latency_per_load;
  double latency_of_registers;
  double latency_per_area;
  double latency_per_fill;
  double latency_per_output;
  /// A k block's use of the SM.
  double use_per_area;
  double use_per_load;
  double use_per_row;
  /// A tile's.
  double use_per_warpgroup;
  double use_per_output;
  double use_per_scalar_output;
  /// These two multiply times at the memory's rate.
  double memory;
  double copy;
  double copy_start;
};

constexpr KernelModel gathers_of_16_bits{1.5,   0.602, 2,      0.0776, 0.018,   0.196,
                                         0.124, 0,     0.164,  0.0483, 0.00663, 0.000963,
                                         0.235, 0.118, 0.0748, 1.28,   1.91,    2.01};
constexpr KernelModel gathers_of_tf32{1.55,  0.588,  2.44,     0.25,  0.019, 0, 0.294, 0,    0.193,
                                      0.502, 0.0115, 0.000561, 0.227, 0.128, 0, 1.24,  1.65, 1.88};
constexpr KernelModel gathers_of_x{1.86,   0.657,  2.24,    0.323, 0.0187, 0, 0.0939, 0,    0.122,
                                   0.0951, 0.0135, 0.00074, 0.168, 0.179,  0, 0.96,   1.84, 1.95};
constexpr KernelModel tma_loads{1.18,   0.732,   2.51,    0.0626, 0,    0,      0, 0.259, 0.172,
                                0.0778, 0.00139, 0.00109, 0.15,   0.11, 0.0391, 1, 1.77,  1.93};

const KernelModel& model_for(const HopperConvTiling& tiling) {
  if (tiling.by_tma == TmaInputs::both) return tma_loads;
  if (tiling.by_tma == TmaInputs::filters) return gathers_of_x;
  return tiling.params.dtype == DType::f32 ? gathers_of_tf32 : gathers_of_16_bits;
}

/// A smoothed roofline: the larger of two times, and a little more where they are close.
double roofline(double compute, double memory) {
  return std::sqrt(std::hypot(compute * compute, memory * memory));
}

/// In a k block, on average. TMA is slow at a row that ends past the channels or the filters.
double rows_with_zeros(const ConvProblem& read, const HopperConvTiling& tiling) {
  const Params& params = tiling.params;
  const Tile& tile = tiles[tiling.tile];
  const std::int64_t bytes = read.w.size(1) * bytes_of(read.x.dtype);
  const double short_blocks =
      bytes % row_bytes != 0 ? 1.0 / static_cast<double>(divide_up<std::int64_t>(bytes, row_bytes))
                             : 0;
  const int filter_rows = tiling.filter_rows();
  return (short_blocks * (tile.pixels + filter_rows)) + filter_rows -
         (params.filters / static_cast<double>(params.filter_tiles.value));
}

}  // namespace

double hopper_conv_seconds(const ConvProblem& read, const HopperConvTiling& tiling,
                           const DeviceTraits& device) {
  const Params& params = tiling.params;
  const Tile& tile = tiles[tiling.tile];
  const KernelModel& model = model_for(tiling);
  const bool loads_x_by_tma = tiling.by_tma == TmaInputs::both;
  const auto splits = static_cast<double>(params.splits.value);
  const auto blocks = static_cast<double>(tiling.blocks_per_sm);
  const double k_blocks = std::ceil(params.k_blocks / splits);
  const double area = tile.pixels * tile.filters / 16384.0;
  const double w_loads = tiling.by_tma == TmaInputs::none ? 1.0 * tile.filters / params.w_piece : 0;
  const double loads = loads_x_by_tma ? rows_with_zeros(read, tiling)
                                      : (1.0 * tile.pixels / params.x_piece) + w_loads;
  const int through_registers =
      loads_x_by_tma ? 0 : (params.x_piece < 4 ? 1 : 0) + (params.w_piece < 4 ? 1 : 0);
  // A block's, in 1024s.
  const double outputs = 1.0 * params.pixels.count * params.filters / params.pixel_tiles /
                         static_cast<double>(params.filter_tiles.value) / splits / 1024;
  const double is_scalar = params.lines.vector == 1 ? 1 : 0;

  const double latency =
      (k_blocks *
       (model.latency + (model.latency_per_load * loads / tile.warpgroups) +
        (model.latency_of_registers * through_registers) + (model.latency_per_area * area))) +
      (model.latency_per_fill * std::ceil(k_blocks / params.lookahead)) +
      (model.latency_per_output * outputs / tile.warpgroups * (1 + (2 * is_scalar)));
  const double use = (k_blocks * ((model.use_per_area * area) + (model.use_per_load * loads) +
                                  (model.use_per_row * (tile.pixels + tile.filters)))) +
                     (model.use_per_warpgroup * tile.warpgroups) +
                     (outputs * (model.use_per_output + (model.use_per_scalar_output * is_scalar)));
  const double compute =
      std::hypot(std::ceil(blocks / tiling.resident_blocks) * latency, blocks * use);
  const double reduction =
      splits > 1 ? model.split_k + (model.split_k_per_area * area * blocks) : 0;
  const double copied = distinct_bytes(read.x) + (is_pointwise(read) ? 0 : distinct_bytes(read.w));
  const double copying =
      tiling.copies ? model.copy_start + (model.copy * microseconds_to_move(copied, device)) : 0;
  return 1e-6 * (model.start + copying + reduction +
                 roofline(compute, model.memory * microseconds_to_move(bytes_moved(read), device)));
}

}  // namespace gemmet::detail::cuda
