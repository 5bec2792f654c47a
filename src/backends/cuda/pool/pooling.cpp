#include "backends/cuda/pool/pooling.hpp"

#include <algorithm>
#include <optional>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/pool/candidates.hpp"
#include "backends/cuda/pool/layouts.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;

constexpr std::int64_t block_threads = kernels::block_threads;
/// For the kernels that have no grid-stride loop.
constexpr std::int64_t most_blocks = 1 << 30;

kernels::PoolOffsets kernel_strides(const PoolOperands<std::int64_t>& strides) {
  return {.x = strides.x, .out = strides.out, .indices = strides.indices, .taps = strides.taps};
}

void bind_pool(kernels::PoolParams& params, const PoolArguments& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
  params.indices = arguments.data.indices;
  params.taps = reinterpret_cast<std::uint8_t*>(arguments.data.taps);
}

void bind_global_pool(kernels::GlobalPoolParams& params, const PoolArguments& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
  params.partials = arguments.workspace;
}

kernels::PoolParams params_of(const PoolProblem& problem) {
  const Pooling pooling = pooling_of(problem);
  kernels::PoolParams params;
  params.images = pooling.images;
  params.channels = Divisor{pooling.channels};
  params.image_strides = kernel_strides(pooling.image_strides);
  params.channel_strides = kernel_strides(pooling.channel_strides);
  std::ranges::transform(pooling.axes, params.axes, [](const PoolingAxis& axis) {
    const WindowAxis& window = axis.window;
    return kernels::PoolAxis{axis.size,
                             window.taps,
                             window.stride,
                             window.before,
                             window.after,
                             Divisor{window.dilation},
                             Divisor{axis.outputs},
                             kernel_strides(axis.strides)};
  });
  params.counts_padding = pooling.counts_padding;
  params.indices_are_i64 = problem.indices.dtype == DType::i64;
  return params;
}

/// Offsets within one image fit 32 bits with room to spare.
bool has_small_images(const PoolProblem& problem) {
  for (int dim = 2; dim < problem.x.rank(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    if (std::max({axis.stride, axis.dilation, axis.before + problem.x.size(dim) + axis.after}) >=
        most_in_an_image) {
      return false;
    }
  }
  return std::ranges::all_of(to_array(problem.named()), image_fits);
}

bool is_plain(const PoolProblem& problem) {
  return !problem.finds_places() && has_small_images(problem) &&
         std::ranges::all_of(problem.window.axes,
                             [](const auto& axis) { return axis.dilation == 1; });
}

constexpr const char* not_plain = "it takes no indices, taps, dilation or images beyond 32 bits";

/// How many threads should share a column of outputs. A thread's setup costs `start_cost` outputs.
std::int64_t column_threads_for(std::int64_t columns, std::int64_t rows, std::int64_t start_cost) {
  std::int64_t best = 1;
  const auto cost = [&](std::int64_t threads) {
    return divide_up(columns * threads, block_threads) * (divide_up(rows, threads) + start_cost);
  };
  for (std::int64_t threads = 2; threads <= std::min(rows, block_threads); ++threads) {
    if (cost(threads) < cost(best)) best = threads;
  }
  return best;
}

std::optional<kernels::PlaneTiles> tiles_of(const PoolProblem& problem,
                                            const kernels::Target& target) {
  // Eight tiles of the usual size fit an SM. A small problem gets smaller ones, to use every SM.
  constexpr std::int64_t usual_bytes = 26 << 10;
  constexpr std::int64_t most_bytes = (48 << 10) - vector_bytes;
  const auto wanted = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(distinct_bytes(problem.x)) / 4 / target.multiprocessors, 2 << 10,
      usual_bytes);
  const WindowAxis& vertical = problem.window.at(2);
  const std::int64_t row_bytes = problem.x.size(3) * bytes_of(problem.x.dtype);
  const std::int64_t plane_bytes = problem.x.size(2) * row_bytes;
  std::int64_t planes = std::max<std::int64_t>(wanted / plane_bytes, 1);
  if (planes > block_threads) planes -= planes % block_threads;
  std::int64_t rows = problem.out.size(2);
  std::int64_t bytes = planes * plane_bytes;
  if (plane_bytes > wanted) {
    const std::int64_t fitting =
        (std::max<std::int64_t>((wanted / row_bytes) - vertical.taps, 0) / vertical.stride) + 1;
    rows = divide_up(rows, divide_up(rows, fitting));
    bytes = std::min(((rows - 1) * vertical.stride) + vertical.taps, problem.x.size(2)) * row_bytes;
  }
  const std::int64_t bands = divide_up(problem.out.size(2), rows);
  if (bytes > most_bytes || planes * problem.out.size(3) > 1 << 20 ||
      bands * problem.out.size(0) * problem.out.size(1) > most_blocks) {
    return std::nullopt;
  }
  return kernels::PlaneTiles{static_cast<int>(planes), static_cast<int>(rows), Divisor{bands},
                             Divisor{column_threads_for(planes * problem.out.size(3), rows,
                                                        vertical.stride == 1 ? vertical.taps : 1)},
                             static_cast<int>(bytes + vector_bytes)};
}

/// The single stride of an image's pixels, if they have one and one window covers them all.
std::optional<std::int64_t> global_pixel_stride(const PoolProblem& problem) {
  const Operand& x = problem.x;
  for (int dim = 2; dim < x.rank(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    if (axis.taps != x.size(dim) || axis.before != 0 || axis.dilation != 1 ||
        problem.out.size(dim) != 1) {
      return std::nullopt;
    }
  }
  const Dims shape = part_of(x.shape, 2, x.rank());
  const Dims strides = part_of(x.strides, 2, x.rank());
  const Dims order = order_of(shape, strides);
  const auto merged =
      reshaped_strides(permuted(shape, order), permuted(strides, order), {count_of(shape)});
  return merged ? std::optional{(*merged)[0]} : std::nullopt;
}

}  // namespace

Offer any_pooling(const PoolProblem& problem, const Planner& planner) {
  kernels::PoolParams params = params_of(problem);
  params.is_channels_last = order_of(problem.x.shape, problem.x.strides)[problem.x.rank() - 1] == 1;
  return offer_kernel<PoolProblem>("any_windows",
                                   kernels::any_pooling_launcher(problem.x.dtype, problem.is_max),
                                   params, bind_pool, planner);
}

Offer argmax_pooling(const PoolProblem& problem, const Planner& planner) {
  if (!problem.finds_places() || tap_count(problem.window) >= 1 << 16 ||
      !has_small_images(problem)) {
    return refusal("it has no taps or indices, or its window or its images are huge");
  }
  const auto& [x, out, indices, taps] = problem.named();
  const LaneLayout layout = lane_layout({&x, &out, &taps}, indices);
  kernels::ArgmaxParams params{params_of(problem), layout.groups};
  params.pool.images = layout.images;
  auto& axes = params.pool.axes;
  // An image of one column is better walked as one row.
  if (axes[2].size == 1 && axes[2].taps == 1) std::swap(axes[1], axes[2]);
  params.row_taps = Divisor{axes[1].taps};
  params.column_taps = Divisor{axes[2].taps};
  params.lanes.threads =
      layout.images * layout.groups.count.value * (count_of(out.shape) / out.size(0) / out.size(1));
  if (params.lanes.threads > int32_limit - block_threads) {
    return refusal("it counts threads in 32 bits");
  }
  return offer_kernel<PoolProblem>(
      "argmax", kernels::argmax_pooling_launcher(x.dtype, layout.is_vectorised), params,
      [](kernels::ArgmaxParams& bound, const PoolArguments& arguments) {
        bind_pool(bound.pool, arguments);
      },
      planner);
}

Offer channel_pooling(const PoolProblem& problem, const Planner& planner) {
  if (!is_plain(problem) || count_of(problem.out.shape) / block_threads > most_blocks) {
    return refusal(not_plain);
  }
  const std::int64_t piece = std::min(channel_piece(problem.x), channel_piece(problem.out));
  if (piece < 2) return refusal("the channels are not last, in pieces of two bytes or more");
  kernels::PoolParams params = params_of(problem);
  params.channels = Divisor{problem.x.size(1) * bytes_of(problem.x.dtype) / piece};
  std::int64_t taps = 1;
  for (const kernels::PoolAxis& axis : params.axes) taps *= std::min(axis.taps, axis.size);
  return offer_kernel<PoolProblem>(
      "channel_vectors",
      kernels::channel_pooling_launcher(problem.x.dtype, problem.is_max, static_cast<int>(piece),
                                        taps),
      params, bind_pool, planner);
}

Offer plane_pooling(const PoolProblem& problem, const Planner& planner) {
  if (!is_plain(problem)) return refusal(not_plain);
  if (problem.x.rank() != 4 || !is_dense(problem.x.shape, problem.x.strides, row_major_order(4))) {
    return refusal("x is not dense planes");
  }
  const auto tiles = tiles_of(problem, CudaBackend::of(planner).kernel_target());
  if (!tiles) return refusal("a row of windows does not fit shared memory");
  kernels::PoolParams params = params_of(problem);
  params.tiles = *tiles;
  const WindowAxis& vertical = problem.window.at(2);
  const std::int64_t side = vertical.taps == problem.window.at(3).taps ? vertical.taps : 0;
  return offer_kernel<PoolProblem>(
      "planes",
      kernels::plane_pooling_launcher(problem.x.dtype, problem.is_max, side, vertical.stride),
      params, bind_pool, planner);
}

Offer global_pooling(const PoolProblem& problem, const Planner& planner) {
  const std::optional<std::int64_t> pixel_stride = global_pixel_stride(problem);
  if (!pixel_stride || problem.finds_places()) {
    return refusal("it is not one window over even pixels alone");
  }
  const Operand& x = problem.x;
  const std::int64_t windows = x.size(0) * x.size(1);
  const std::int64_t pixels = count_of(x.shape) / windows;
  const bool along_planes = *pixel_stride == 1;
  const bool is_vectorised = along_planes || channel_piece(x) == vector_bytes;
  const std::int64_t count = is_vectorised ? per_vector(x.dtype) : 1;
  // Each scalar that is peeled off one end of an unaligned plane takes a lane.
  const bool is_unaligned = pixels % count != 0 || x.alignment < vector_bytes ||
                            x.stride(0) % count != 0 || x.stride(1) % count != 0;
  const int lanes_log = along_planes ? clamped_log2(pixels / count / 8,
                                                    clamped_log2(is_unaligned ? count : 2, 1, 4), 8)
                                     : clamped_log2(x.size(1) / count, 0, 5);

  // Windows are split until the blocks fill the device, while a thread keeps a dozen loads.
  const std::int64_t blocks = along_planes ? divide_up(windows << lanes_log, block_threads)
                                           : x.size(0) * divide_up(x.size(1), count << lanes_log);
  const std::int64_t pixels_at_once =
      along_planes ? count << lanes_log : block_threads >> lanes_log;
  const std::int64_t wanted = divide_up<std::int64_t>(
      8 * std::int64_t{CudaBackend::of(planner).kernel_target().multiprocessors}, blocks);
  const auto split_bytes =
      static_cast<std::size_t>(windows * std::max<std::int64_t>(bytes_of(x.dtype), 4));
  const std::int64_t splits = std::max<std::int64_t>(
      std::min({wanted, pixels / (12 * pixels_at_once),
                static_cast<std::int64_t>(problem.workspace_limit / split_bytes)}),
      1);
  const std::int64_t pixels_per_split = round_up(divide_up(pixels, splits), pixels_at_once);
  if (pixels_per_split > int32_limit / 2 || blocks > most_blocks / splits) {
    return refusal("it counts in 32 bits");
  }
  const kernels::GlobalPoolParams params{
      .images = x.size(0),
      .channels = Divisor{x.size(1)},
      .image_strides = kernel_strides(problem.strides_along(0)),
      .channel_strides = kernel_strides(problem.strides_along(1)),
      .pixels = pixels,
      .pixel_stride = *pixel_stride,
      .lanes_log = lanes_log,
      .splits = Divisor{divide_up(pixels, pixels_per_split)},
      .pixels_per_split = pixels_per_split};
  return offer_kernel<PoolProblem>(
      "global",
      along_planes ? kernels::global_plane_launcher(x.dtype, problem.is_max)
                   : kernels::global_channel_launcher(x.dtype, problem.is_max, is_vectorised),
      params, bind_global_pool, planner,
      params.splits.value > 1 ? split_bytes * static_cast<std::size_t>(params.splits.value) : 0);
}

}  // namespace gemmet::detail::cuda
