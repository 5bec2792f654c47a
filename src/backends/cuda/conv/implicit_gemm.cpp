#include "backends/cuda/conv/implicit_gemm.hpp"

#include <limits>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::ImplicitGemmParams;

/// A block's outputs: `width` by `height` pixels, and `filters` channels.
struct Tile {
  std::int64_t width;
  std::int64_t height;
  std::int64_t filters;
};

std::int64_t taps_of(const ConvProblem& problem) {
  return count_of(problem.w.shape) / problem.w.size(0);
}

std::int64_t patch_elements(const ConvProblem& problem, const Tile& tile) {
  return problem.x.size(1) * problem.axis(2).span(tile.height) * problem.axis(3).span(tile.width);
}

std::int64_t shared_bytes(const ConvProblem& problem, const Tile& tile) {
  return kernels::implicit_gemm_shared_bytes(taps_of(problem), tile.filters,
                                             patch_elements(problem, tile));
}

std::int64_t tile_count(const ConvProblem& problem, const Tile& tile) {
  return problem.out.size(0) * divide_up(problem.out.size(2), tile.height) *
         divide_up(problem.out.size(3), tile.width);
}

/// The shape of `pixels` outputs that wastes the least work at the image's edges and in its halo.
std::optional<Tile> best_tile(const ConvProblem& problem, std::int64_t pixels,
                              std::int64_t filters) {
  std::optional<Tile> best;
  std::int64_t least_work = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t width = kernels::implicit_gemm_segment; width <= pixels; width *= 2) {
    const Tile tile{width, pixels / width, filters};
    if (shared_bytes(problem, tile) > kernels::implicit_gemm_most_shared_bytes) continue;
    const std::int64_t work = tile_count(problem, tile) * ((pixels * (taps_of(problem) + filters)) +
                                                           (4 * patch_elements(problem, tile)));
    if (work < least_work) best = tile;
    least_work = std::min(least_work, work);
  }
  return best;
}

/// The largest tile that still gives every SM two blocks.
std::optional<Tile> choose_tile(const ConvProblem& problem, int multiprocessors) {
  std::optional<Tile> chosen;
  for (const auto& [pixels, filters] : {std::pair{256, 64}, {256, 32}, {128, 64}, {128, 32}}) {
    if (filters == 64 && round_up<std::int64_t>(problem.out.size(1), 32) % 64 != 0) continue;
    const auto tile = best_tile(problem, pixels, filters);
    if (!tile) continue;
    chosen = tile;
    if (tile_count(problem, *tile) * divide_up(problem.out.size(1), tile->filters) >=
        2 * std::int64_t{multiprocessors}) {
      break;
    }
  }
  return chosen;
}

ImplicitGemmParams params_of(const ConvProblem& problem, const Tile& tile) {
  const Operand& x = problem.x;
  const Operand& out = problem.out;
  ImplicitGemmParams params;
  // The patch and the taps follow x's order in memory: (row, column, channel) or (channel, row,
  // column).
  params.channels_last = x.size(1) > 1 && std::abs(x.stride(1)) < std::abs(x.stride(3));
  const Dims order = params.channels_last ? Dims{1, 2, 0} : Dims{0, 1, 2};
  const Dims patch{x.size(1), problem.axis(2).span(tile.height), problem.axis(3).span(tile.width)};
  const Dims patch_strides = dense_strides(patch, order);
  const Dims dilation{1, problem.window.at(2).dilation, problem.window.at(3).dilation};
  for (int at = 0; at < 3; ++at) {
    const int dim = narrow(order[at]);
    params.dims[at] = {.patch_size = Divisor{patch[dim]},
                       .window_size = Divisor{problem.w.size(dim + 1)},
                       .image_size = narrow(x.size(dim + 1)),
                       .x_stride = narrow(x.stride(dim + 1)),
                       .w_stride = narrow(problem.w.stride(dim + 1)),
                       .tap_step = narrow(dilation[dim] * patch_strides[dim])};
  }
  const auto axis_of = [&](int dim, std::int64_t tile_size) {
    const WindowAxis& axis = problem.window.at(dim);
    return kernels::ImplicitGemmAxis{.tiles = Divisor{divide_up(out.size(dim), tile_size)},
                                     .tile_size = narrow(tile_size),
                                     .out_size = narrow(out.size(dim)),
                                     .stride = narrow(axis.stride),
                                     .before = narrow(axis.before),
                                     .out_stride = narrow(out.stride(dim)),
                                     .pixel_step = narrow(axis.stride * patch_strides[dim - 1])};
  };
  params.rows = axis_of(2, tile.height);
  params.columns = axis_of(3, tile.width);
  params.tiles = narrow(tile_count(problem, tile));
  params.patch_elements = narrow(count_of(patch));
  params.taps = narrow(taps_of(problem));
  params.filters = narrow(out.size(1));
  params.x_image_stride = narrow(x.stride(0));
  params.w_filter_stride = narrow(problem.w.stride(0));
  params.bias_stride = narrow(problem.bias.stride(1));
  params.out_image_stride = narrow(out.stride(0));
  params.out_filter_stride = narrow(out.stride(1));

  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Activation activation = problem.epilogue.activation;
  params.floor = problem.epilogue.has_activation() ? 0 : -infinity;
  params.ceiling = activation.kind() == ActivationKind::clipped_relu
                       ? static_cast<float>(activation.parameter())
                       : infinity;
  return params;
}

class ImplicitGemmPlan final : public PlanFor<ConvProblem> {
 public:
  ImplicitGemmPlan(const ConvProblem& problem, const Tile& tile, const kernels::Target& target)
      : PlanFor("folded"), params_(params_of(problem, tile)), target_(target) {
    vendor::cuda::check(kernels::configure_implicit_gemm(params_, problem.x.dtype,
                                                         narrow(tile.filters), target, launch_),
                        "gemmet's folded convolution");
  }

  void run(Queue& queue, const Arguments& arguments) const override {
    ImplicitGemmParams params = params_;
    params.x = arguments.data.x;
    params.w = arguments.data.w;
    params.bias = arguments.data.bias;
    params.out = arguments.data.out;
    vendor::cuda::check(
        kernels::launch_implicit_gemm(params, launch_, target_, CudaQueue::of(queue).native()),
        "gemmet's folded convolution");
  }

 private:
  ImplicitGemmParams params_;
  kernels::ImplicitGemmLaunch launch_;
  kernels::Target target_;
};

}  // namespace

bool implicit_gemm_fuses(const ConvProblem& problem) {
  // The kernel's only activation is a clamp.
  const ActivationKind kind = problem.epilogue.activation.kind();
  return !problem.residual && !problem.epilogue.has_scalars() &&
         (kind == ActivationKind::identity || kind == ActivationKind::relu ||
          kind == ActivationKind::clipped_relu);
}

bool implicit_gemm_fits(const ConvProblem& problem) {
  if (!is_16_bit_float(problem.out.dtype) || problem.out.rank() != 4 || problem.groups != 1 ||
      exceeds_int32(problem) || taps_of(problem) > kernels::implicit_gemm_most_shared_bytes ||
      problem.out.size(1) > 65535) {
    return false;
  }
  // Positions in the padded image must fit 32 bits, and computing a patch's size must not overflow.
  constexpr std::int64_t most_step = 1024;
  for (const int dim : {2, 3}) {
    const WindowAxis& axis = problem.window.at(dim);
    if (std::max(axis.stride, axis.dilation) > most_step ||
        axis.before + problem.x.size(dim) + axis.after > int32_limit / 2) {
      return false;
    }
  }
  return choose_tile(problem, 1).has_value();
}

Offer implicit_gemm(const ConvProblem& problem, const Planner& planner) {
  if (!implicit_gemm_fuses(problem)) return refusal("the kernel does not take this epilogue");
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const auto tile =
      implicit_gemm_fits(problem) ? choose_tile(problem, target.multiprocessors) : std::nullopt;
  if (!tile) return refusal("the kernel does not take this dtype, or so large a window");
  return offer<ImplicitGemmPlan>(problem, *tile, target);
}

}  // namespace gemmet::detail::cuda
