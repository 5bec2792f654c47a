#include "backends/cuda/conv/hopper/cost.hpp"

#include <cmath>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::hopper_conv;

/// In microseconds. A block's latency counts once for each round of resident blocks, and its use of
/// the SM for each block. Areas are in tiles of 128 x 128, and loads are a thread's of 128.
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

/// For gathers and then for TMA: in 16 bits, and in TF32.
constexpr KernelModel kernel_models[2][2] = {
    {{1.39, 0.578, 2.2, 0.11, 0.0134, 0.358, 0.149, 0.0731, 0.174, 0.0315, 0.00702, 0.00088, 0.272,
      0.111, 0.0688, 1.32, 1.98, 2.14},
     {1.49, 0.575, 2.62, 0.286, 0.0178, 0, 0.288, 0, 0.209, 0.508, 0.0127, 0.000373, 0.277, 0.119,
      0, 1.26, 1.78, 2.07}},
    {{1.39, 0.578, 2.2, 0.08, 0, 0, 0.15, 0.07, 0.174, 0.15, 0, 0.0006, 0.272, 0.111, 0.0688, 1.3,
      1.98, 2.14},
     {1.39, 0.578, 2.2, 0.08, 0, 0, 0.15, 0.07, 0.174, 0.15, 0, 0.0006, 0.272, 0.111, 0.0688, 1.3,
      1.98, 2.14}}};

/// `arithmetic` and `memory` multiply the times that the device's peak rates would give. Small
/// problems are bound by the latency of their k loop, which split-K keeps to about k's square root.
struct VendorModel {
  double start;
  double arithmetic;
  double memory;
  double per_root_of_k;
  /// What an epilogue adds, and its multiple of the time to write out.
  double epilogue_start;
  double epilogue_memory;
};

/// For a GEMM and then for cuDNN: on vectors, on narrower accesses or copies, and the same for
/// TF32.
constexpr VendorModel vendor_models[2][4] = {{{2.13, 0.826, 1.1, 0.0338, 0, 2.26},
                                              {1.92, 3.36, 2.55, 0.0864, 0, 1.75},
                                              {3.09, 2.54, 1.04, 0.0767, 0.714, 2.75},
                                              {1.78, 7.12, 1.36, 0.246, 0, 3.55}},
                                             {{4.46, 1.04, 1.61, 0.0476, 0.613, 0},
                                              {1.28, 1.21, 3.51, 0.254, 0.877, 0},
                                              {4.35, 1.94, 1.63, 0.1, 0.474, 0},
                                              {8.11, 1.99, 3.85, 0.0912, 2.28, 0}}};

/// A smoothed roofline: the larger of two times, and a little more where they are close.
double roofline(double compute, double memory) {
  return std::sqrt(std::hypot(compute * compute, memory * memory));
}

double microseconds_to_move(double bytes, const DeviceTraits& device) {
  return 1e6 * bytes / device.bytes_per_second;
}

/// Of x, w and out, without the rows of x that a stride skips.
double bytes_moved(const ConvProblem& problem) {
  const double share =
      static_cast<double>(problem.w.size(2)) / static_cast<double>(problem.window.at(2).stride);
  return (distinct_bytes(problem.x) * std::min(share, 1.0)) + distinct_bytes(problem.w) +
         distinct_bytes(problem.out) + (problem.residual ? distinct_bytes(problem.residual) : 0);
}

/// Whether the vendor's kernel can take the images in place, in whole vectors.
bool suits_vendor(const ConvProblem& problem) {
  const auto fills_vectors = [&](std::int64_t count) {
    return count * bytes_of(problem.x.dtype) % vector_bytes == 0;
  };
  const Operand& x = problem.x;
  if (!fills_vectors(x.size(1)) || x.alignment < vector_bytes) return false;
  if (x.stride(1) == 1) return fills_vectors(problem.out.size(1));
  return is_pointwise(problem) && x.size(3) == problem.out.size(3) &&
         fills_vectors(x.size(2) * x.size(3));
}

}  // namespace

double hopper_conv_seconds(const ConvProblem& read, const HopperConvTiling& tiling,
                           const DeviceTraits& device) {
  const Params& params = tiling.params;
  const Tile& tile = tiles[tiling.tile];
  const KernelModel& model =
      kernel_models[tiling.uses_tma ? 1 : 0][params.dtype == DType::f32 ? 1 : 0];
  const auto splits = static_cast<double>(params.splits.value);
  const auto blocks = static_cast<double>(tiling.blocks_per_sm);
  const double k_blocks = std::ceil(params.k_blocks / splits);
  const double area = tile.pixels * tile.filters / 16384.0;
  const double loads = (1.0 * tile.pixels / params.x_piece) + (1.0 * tile.filters / params.w_piece);
  const int through_registers = (params.x_piece < 4 ? 1 : 0) + (params.w_piece < 4 ? 1 : 0);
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

double vendor_conv_seconds(const ConvProblem& problem, const DeviceTraits& device) {
  const VendorModel& model =
      vendor_models[is_pointwise(problem) ? 0 : 1]
                   [(problem.x.dtype == DType::f32 ? 2 : 0) + (suits_vendor(problem) ? 0 : 1)];
  const auto padded = [](std::int64_t size) {
    return static_cast<double>(round_up<std::int64_t>(size, 64));
  };
  const std::int64_t filters = problem.out.size(1);
  const std::int64_t k = count_of(problem.w.shape) / filters;
  const double operations =
      2 * padded(count_of(problem.out.shape) / filters) * padded(filters) * padded(k);
  const double epilogue =
      model.epilogue_start +
      (model.epilogue_memory * microseconds_to_move(distinct_bytes(problem.out), device));
  return 1e-6 * (model.start + (model.per_root_of_k * std::sqrt(static_cast<double>(k))) +
                 std::hypot(model.arithmetic * 1e6 * operations / device.operations_per_second,
                            model.memory * microseconds_to_move(bytes_moved(problem), device)) +
                 (has_epilogue(problem) ? epilogue : 0));
}

}  // namespace gemmet::detail::cuda
