#include "plan/pooling.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "backends/cuda/kernels/pooling.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;

constexpr std::int64_t block_threads = kernels::block_threads;
/// The kernels that give a thread one piece of work take no more than a grid holds.
constexpr std::int64_t most_blocks = 1 << 30;

bool is_max(const Problem& problem) { return problem.kind == Kind::max_pool; }

kernels::Pooling work_of(const Problem& problem) {
  const Pooling pooling = pooling_of(problem);
  kernels::Pooling work;
  work.formula = kernel_formula(problem);
  work.images = pooling.images;
  work.channels = Divisor{pooling.channels};
  work.image_strides = kernel_strides(pooling.image_strides);
  work.channel_strides = kernel_strides(pooling.channel_strides);
  std::ranges::transform(pooling.axes, work.axes, [](const PoolingAxis& axis) {
    const WindowAxis& window = axis.window;
    return kernels::PoolingAxis{axis.size,
                                window.taps,
                                window.stride,
                                window.before,
                                window.after,
                                Divisor{window.dilation},
                                Divisor{axis.outputs},
                                kernel_strides(axis.strides)};
  });
  work.counts_padding = pooling.counts_padding;
  return work;
}

/// No indices, no dilation, and room to count within one image in 32 bits.
bool is_plain(const Problem& problem) {
  constexpr std::int64_t most = int32_limit / 4;
  const auto image_fits = [](const Operand& operand) {
    const Reach reach = reach_of(part_of(operand.shape, 1, operand.rank()),
                                 part_of(operand.strides, 1, operand.rank()));
    return reach.highest - reach.lowest < most;
  };
  for (int dim = 2; dim < problem.a.rank(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    if (axis.dilation != 1 ||
        std::max(axis.stride, axis.before + problem.a.size(dim) + axis.after) >= most) {
      return false;
    }
  }
  return !problem.c && image_fits(problem.a) && image_fits(problem.out);
}

constexpr const char* not_plain = "it takes no indices, dilation or images beyond 32 bits";

bool has_channel_vectors(const Operand& operand) {
  return operand.stride(1) == 1 && operand.size(1) % per_vector(operand.dtype) == 0 &&
         lines_are_aligned(operand, 1);
}

/// How many threads should share a column, when starting costs each as much as some outputs do.
std::int64_t sharers_for(std::int64_t columns, std::int64_t rows, std::int64_t start_cost) {
  std::int64_t best = 1;
  const auto cost = [&](std::int64_t step) {
    return divide_up(columns * step, block_threads) * (divide_up(rows, step) + start_cost);
  };
  for (std::int64_t step = 2; step <= std::min(rows, block_threads); ++step) {
    if (cost(step) < cost(best)) best = step;
  }
  return best;
}

std::optional<kernels::PlaneTiles> tiles_of(const Problem& problem, const kernels::Target& target) {
  // Eight such blocks fit a multiprocessor. Small problems are spread over all of them.
  constexpr std::int64_t usual_bytes = 26 << 10;
  constexpr std::int64_t most_bytes = (48 << 10) - vector_bytes;
  const auto wanted = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(distinct_bytes(problem.a)) / 4 / target.multiprocessors, 2 << 10,
      usual_bytes);
  const WindowAxis& down = problem.window.at(2);
  const std::int64_t row_bytes = problem.a.size(3) * bytes_of(problem.a.dtype);
  const std::int64_t plane_bytes = problem.a.size(2) * row_bytes;
  std::int64_t planes = std::max<std::int64_t>(wanted / plane_bytes, 1);
  if (planes > block_threads) planes -= planes % block_threads;
  std::int64_t rows = problem.out.size(2);
  std::int64_t bytes = planes * plane_bytes;
  if (plane_bytes > wanted) {
    const std::int64_t fitting =
        (std::max<std::int64_t>((wanted / row_bytes) - down.taps, 0) / down.stride) + 1;
    rows = divide_up(rows, divide_up(rows, fitting));
    bytes = std::min(((rows - 1) * down.stride) + down.taps, problem.a.size(2)) * row_bytes;
  }
  const std::int64_t bands = divide_up(problem.out.size(2), rows);
  if (bytes > most_bytes || planes * problem.out.size(3) > 1 << 20 ||
      bands * problem.out.size(0) * problem.out.size(1) > most_blocks) {
    return std::nullopt;
  }
  return kernels::PlaneTiles{
      static_cast<int>(planes), static_cast<int>(rows), Divisor{bands},
      Divisor{sharers_for(planes * problem.out.size(3), rows, down.stride == 1 ? down.taps : 1)},
      static_cast<int>(bytes + vector_bytes)};
}

/// The distance between an image's pixels, if one window covers them and they are evenly spaced.
std::optional<std::int64_t> global_pixel_stride(const Problem& problem) {
  const Operand& x = problem.a;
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
  const auto flat =
      reshaped_strides(permuted(shape, order), permuted(strides, order), {count_of(shape)});
  return flat ? std::optional{(*flat)[0]} : std::nullopt;
}

}  // namespace

Offer any_pooling(const Problem& problem, const Planner& planner) {
  kernels::Pooling work = work_of(problem);
  work.channels_are_inner = order_of(problem.a.shape, problem.a.strides)[problem.a.rank() - 1] == 1;
  work.has_wide_indices = problem.c.dtype == DType::i64;
  return offer_kernel("any_windows",
                      kernels::any_pooling_launcher(problem.a.dtype, is_max(problem)), work,
                      planner);
}

Offer channel_pooling(const Problem& problem, const Planner& planner) {
  if (!is_plain(problem) || count_of(problem.out.shape) / block_threads > most_blocks) {
    return refusal(not_plain);
  }
  if (!has_channel_vectors(problem.a) || !has_channel_vectors(problem.out)) {
    return refusal("the channels are not last, in whole vectors");
  }
  kernels::Pooling work = work_of(problem);
  work.channels = Divisor{problem.a.size(1) / per_vector(problem.a.dtype)};
  std::int64_t taps = 1;
  for (const kernels::PoolingAxis& axis : work.axes) taps *= std::min(axis.taps, axis.size);
  return offer_kernel("channel_vectors",
                      kernels::channel_pooling_launcher(problem.a.dtype, is_max(problem), taps),
                      work, planner);
}

Offer plane_pooling(const Problem& problem, const Planner& planner) {
  if (!is_plain(problem)) return refusal(not_plain);
  if (problem.a.rank() != 4 || !is_dense(problem.a.shape, problem.a.strides, row_major_order(4))) {
    return refusal("x is not dense planes");
  }
  const auto tiles = tiles_of(problem, CudaBackend::of(planner).kernel_target());
  if (!tiles) return refusal("a row of windows does not fit shared memory");
  kernels::Pooling work = work_of(problem);
  work.tiles = *tiles;
  const WindowAxis& down = problem.window.at(2);
  const std::int64_t side = down.taps == problem.window.at(3).taps ? down.taps : 0;
  return offer_kernel(
      "planes",
      kernels::plane_pooling_launcher(problem.a.dtype, is_max(problem), side, down.stride), work,
      planner);
}

Offer global_pooling(const Problem& problem, const Planner& planner) {
  const std::optional<std::int64_t> pixel_stride = global_pixel_stride(problem);
  if (!pixel_stride || problem.c) return refusal("it is not one window over even pixels alone");
  const Operand& x = problem.a;
  const std::int64_t windows = x.size(0) * x.size(1);
  const std::int64_t pixels = count_of(x.shape) / windows;
  const bool along_planes = *pixel_stride == 1;
  const bool by_vectors = along_planes || has_channel_vectors(x);
  const std::int64_t count = by_vectors ? per_vector(x.dtype) : 1;
  // Each element at the edge of a ragged plane takes a lane.
  const bool is_ragged = pixels % count != 0 || x.alignment < vector_bytes ||
                         x.stride(0) % count != 0 || x.stride(1) % count != 0;
  const int lanes_log =
      along_planes ? log_of_lanes(pixels / count / 8, log_of_lanes(is_ragged ? count : 2, 1, 4), 8)
                   : log_of_lanes(x.size(1) / count, 0, 5);

  // Windows are cut into parts until blocks fill the device, each with loads enough.
  const std::int64_t blocks = along_planes ? divide_up(windows << lanes_log, block_threads)
                                           : x.size(0) * divide_up(x.size(1), count << lanes_log);
  const std::int64_t pixels_at_once =
      along_planes ? count << lanes_log : block_threads >> lanes_log;
  const std::int64_t wanted = divide_up<std::int64_t>(
      8 * std::int64_t{CudaBackend::of(planner).kernel_target().multiprocessors}, blocks);
  const auto part_bytes =
      static_cast<std::size_t>(windows * std::max<std::int64_t>(bytes_of(x.dtype), 4));
  const std::int64_t parts = std::max<std::int64_t>(
      std::min({wanted, pixels / (12 * pixels_at_once),
                static_cast<std::int64_t>(problem.workspace_limit / part_bytes)}),
      1);
  const std::int64_t pixels_per_part = round_up(divide_up(pixels, parts), pixels_at_once);
  if (pixels_per_part > int32_limit / 2 || blocks > most_blocks / parts) {
    return refusal("it counts in 32 bits");
  }
  const kernels::GlobalPooling work{kernel_formula(problem),
                                    x.size(0),
                                    Divisor{x.size(1)},
                                    kernel_strides(strides_along(problem, 0)),
                                    kernel_strides(strides_along(problem, 1)),
                                    pixels,
                                    *pixel_stride,
                                    lanes_log,
                                    Divisor{divide_up(pixels, pixels_per_part)},
                                    pixels_per_part};
  return offer_kernel(
      "global",
      along_planes ? kernels::global_plane_launcher(x.dtype, is_max(problem))
                   : kernels::global_channel_launcher(x.dtype, is_max(problem), by_vectors),
      work, planner,
      work.parts.value > 1 ? part_bytes * static_cast<std::size_t>(work.parts.value) : 0);
}

bool sharing_windows_pays(const Problem& problem, const DeviceTraits& device) {
  const Operand& x = problem.a;
  const std::int64_t pixels = count_of(x.shape) / count_of(problem.out.shape);
  const std::int64_t bytes = pixels * bytes_of(x.dtype);
  // Small ragged planes are mostly edges, unless they are read as one run.
  const bool suits_planes = bytes < 512 && bytes % vector_bytes != 0 && x.rank() == 4 &&
                            is_dense(x.shape, x.strides, row_major_order(4)) &&
                            distinct_bytes(x) > device.bytes_per_second * device.launch_seconds / 4;
  return pixels > 16 && !suits_planes;
}

}  // namespace gemmet::detail::cuda
