#include "backends/cuda/conv/gradients/hopper/candidate.hpp"

#include <fmt/core.h>

#include <cmath>

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/gradients/hopper/wgrad.hpp"
#include "backends/cuda/conv/gradients/merge_plan.hpp"
#include "backends/cuda/conv/hopper/tma_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::hopper_wgrad;
using kernels::Divisor;

/// The GEMM's sizes, in boxes.
struct Boxes {
  explicit Boxes(const FilterGradientProblem& problem)
      : filters(count(problem.dw.size(0))),
        x(count(problem.dw.size(1)) * problem.dw.size(2) * problem.dw.size(3)),
        k(count(count_of(problem.dout.shape) / problem.dout.size(1))) {}
  static std::int64_t count(std::int64_t size) { return divide_up<std::int64_t>(size, box_side); }

  std::int64_t filters;
  std::int64_t x;
  std::int64_t k;
};

struct Tiling {
  int filter_boxes;
  int x_boxes;
  int cluster_blocks;
  int splits;
  std::int64_t tiles;
  int stages = 0;
  int shared_bytes = 0;
  double seconds = 0;

  /// Such as "128x256c4s2": the tile's filters and channels, the blocks of a cluster, and the
  /// clusters that share a tile.
  std::string name() const {
    return fmt::format("{}x{}c{}s{}", box_side * filter_boxes, box_side * x_boxes, cluster_blocks,
                       splits);
  }
};

/// The stride between dout's pixels, over all the images, if there is one.
std::optional<std::int64_t> pixel_stride(const Operand& dout) {
  const Dims pixels = without(dout.shape, 1);
  const auto strides = reshaped_strides(pixels, without(dout.strides, 1), {count_of(pixels)});
  return strides ? std::optional{(*strides)[0]} : std::nullopt;
}

bool takes(const FilterGradientProblem& problem, const DeviceTraits& device) {
  return device.architecture == 90 && is_16_bit_float(problem.x.dtype) && problem.x.rank() == 4 &&
         problem.groups == 1 && problem.x.size(1) % 4 == 0 && !exceeds_int32(problem) &&
         has_im2col_map(forward_of(problem)) && suits_tma(problem.dout) &&
         pixel_stride(problem.dout);
}

/// Two times that overlap, but not fully.
double soft_maximum(double one, double other) {
  return std::sqrt(std::hypot(one * one, other * other));
}

/// Fills in the stages and the estimate. The constants are fitted to times on an H100.
void estimate(Tiling& tiling, const Boxes& boxes, const FilterGradientProblem& problem,
              const DeviceTraits& device) {
  const int parts = tiling.cluster_blocks * tiling.splits;
  const std::int64_t k_blocks = divide_up<std::int64_t>(boxes.k, parts);
  // A cluster lies within one GPC, so large ones leave some SMs idle.
  const int multiprocessors = device.multiprocessors * (tiling.cluster_blocks > 2 ? 10 : 11) / 11;
  const std::int64_t per_sm = divide_up<std::int64_t>(tiling.tiles * parts, multiprocessors);
  const int loaded = tiling.filter_boxes + tiling.x_boxes;
  const int products = tiling.filter_boxes * tiling.x_boxes;
  const bool shares_sm = per_sm > 1 && loaded <= 4;
  const int room = shares_sm
                       ? (kernels::hopper_sm_shared_bytes / 2) - kernels::reserved_shared_bytes
                       : kernels::hopper_conv::most_shared_bytes;
  // A stage is released only once the next has been multiplied.
  tiling.stages = narrow(std::min<std::int64_t>(
      {(room - barrier_bytes) / (loaded * box_bytes), most_stages, k_blocks}));
  const int sum_bytes = tiling.filter_boxes * box_side *
                        kernels::hopper_conv::pitch_of_pixels(tiling.x_boxes * box_side) * 4;
  tiling.shared_bytes = barrier_bytes + std::max(tiling.stages * loaded * box_bytes, sum_bytes);

  // A k block waits for the tensor cores, for TMA, which is slow to fill rows with zeros, or for
  // the L2 cache, which serves blocks best that read the same pixels at the same time.
  const auto waves = static_cast<double>(per_sm);
  const auto tiles = static_cast<double>(tiling.tiles);
  const bool is_ragged = (problem.dw.size(0) | problem.dw.size(1)) % box_side != 0;
  const double busy = tiles * parts / (waves * device.multiprocessors);
  const double step = soft_maximum(
      soft_maximum((0.058 * products) + 0.051, (is_ragged ? 0.127 : 0.022) * tiling.x_boxes),
      0.07 * loaded * busy * (1 + (0.171 * std::log2(tiling.cluster_blocks))) *
          (1 + (1.5 / tiles)));
  const double read =
      distinct_bytes(problem.dout) *
      (1 + (static_cast<double>(problem.x.size(1)) / static_cast<double>(problem.dout.size(1))));
  double micros = soft_maximum(waves * static_cast<double>(k_blocks) * step,
                               1e6 * read / device.bytes_per_second) +
                  (0.57 * waves * products);
  if (tiling.cluster_blocks > 1) micros += 0.25;
  if (tiling.splits > 1) {
    micros += 1.57 + (0.27e-6 * tiling.splits * static_cast<double>(bytes_per_split(problem)));
  }
  tiling.seconds = 1e-6 * micros;
}

/// The fastest first.
std::vector<Tiling> tilings_of(const FilterGradientProblem& problem, const DeviceTraits& device) {
  std::vector<Tiling> tilings;
  if (!takes(problem, device)) return tilings;
  constexpr std::int64_t most_tiles = 65535;
  const Boxes boxes{problem};
  const auto most_splits = static_cast<std::int64_t>(
      std::min<std::size_t>(problem.workspace_limit / bytes_per_split(problem), 1024));
  for (int filter_boxes = 1;
       filter_boxes <= std::min<std::int64_t>(most_filter_boxes, boxes.filters); ++filter_boxes) {
    for (int x_boxes = 1; x_boxes <= std::min<std::int64_t>(most_x_boxes, boxes.x); ++x_boxes) {
      const std::int64_t tiles = divide_up<std::int64_t>(boxes.filters, filter_boxes) *
                                 divide_up<std::int64_t>(boxes.x, x_boxes);
      const std::int64_t most_blocks =
          std::min<std::int64_t>({device.most_cluster_blocks, 8, boxes.k});
      for (int cluster = 1; cluster <= most_blocks && tiles <= most_tiles; cluster *= 2) {
        // No splits, or as many as fill so many half waves.
        std::int64_t last = 0;
        for (const int halves : {0, 1, 2, 4, 6}) {
          const std::int64_t blocks =
              halves * device.multiprocessors * (cluster > 2 ? 10 : 11) / 22;
          const std::int64_t splits = std::max<std::int64_t>(
              std::min({blocks / tiles / cluster, boxes.k / cluster, most_splits}), 1);
          if (std::exchange(last, splits) == splits) continue;
          estimate(
              tilings.emplace_back(Tiling{filter_boxes, x_boxes, cluster, narrow(splits), tiles}),
              boxes, problem, device);
        }
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::seconds);
  return tilings;
}

Params params_of(const FilterGradientProblem& problem, const Tiling& tiling,
                 const DeviceTraits& device) {
  const auto& [x, dout, dw] = problem.named();
  const Boxes boxes{problem};
  const std::int64_t dw_bytes = bytes_of(dw.dtype);
  return {.merge = merge_params(problem, tiling.splits, device),
          .dtype = x.dtype,
          .filters = narrow(dw.size(0)),
          .channels = narrow(dw.size(1)),
          .channel_boxes = Divisor{Boxes::count(dw.size(1))},
          .all_x_boxes = narrow(boxes.x),
          .window_columns = Divisor{dw.size(3)},
          .columns = Divisor{dout.size(3)},
          .rows = Divisor{dout.size(2)},
          .across = tma_axis(problem.window.at(3)),
          .down = tma_axis(problem.window.at(2)),
          .dw_strides = {narrow(dw.stride(0)), narrow(dw.stride(1)), narrow(dw.stride(2)),
                         narrow(dw.stride(3))},
          .has_dw_vectors = dw.stride(1) == 1 && dw.alignment >= 4 * dw_bytes &&
                            (dw.stride(0) | dw.stride(2) | dw.stride(3)) % 4 == 0,
          .filter_boxes = tiling.filter_boxes,
          .cluster_blocks = tiling.cluster_blocks,
          .x_tiles = Divisor{divide_up<std::int64_t>(boxes.x, tiling.x_boxes)},
          .tiles = narrow(tiling.tiles),
          .k_blocks = narrow(boxes.k),
          .stages = tiling.stages,
          .shared_bytes = tiling.shared_bytes};
}

}  // namespace

Offer hopper_wgrad(const FilterGradientProblem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  if (!target.has_wgmma) return refusal("it needs a Hopper");
  const std::vector<Tiling> tilings = tilings_of(problem, planner.backend().traits());
  const Tiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("it takes one group of aligned NHWC images in 16 bits");
  const kernels::Launcher<Params> launcher = wgrad_launcher(tiling->x_boxes);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");

  const Operand& dout = problem.dout;
  const auto size = [](std::int64_t count) { return static_cast<std::uint64_t>(count); };
  const vendor::cuda::TiledArray rows{
      .element_bytes = 2,
      .sizes = {size(dout.size(1)), size(count_of(dout.shape) / dout.size(1)), 1},
      .strides = {size(std::max(2 * pixel_stride(dout).value_or(0), vector_bytes)), vector_bytes},
      .box_rows = box_side};
  const auto binder = [rows, windows = im2col_array(forward_of(problem), box_side)](
                          Params& params, const FilterGradientArguments& arguments) {
    bind_merge(params.merge, arguments);
    params.x = tensor_map(windows, arguments.data.x);
    params.dout = tensor_map(rows, arguments.data.dout);
  };
  return offer<KernelPlan<FilterGradientProblem, Params>>(
      "hopper:" + tiling->name(), launcher, params_of(problem, *tiling, planner.backend().traits()),
      binder, target, tiling->splits > 1 ? tiling->splits * bytes_per_split(problem) : 0);
}

std::vector<std::string> hopper_wgrad_variants(const FilterGradientProblem& problem,
                                               const Planner& planner) {
  constexpr std::size_t most_tried = 24;
  return other_tilings(tilings_of(problem, planner.backend().traits()), most_tried);
}

}  // namespace gemmet::detail::cuda
