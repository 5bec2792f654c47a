#include "backends/cuda/conv/grouped.hpp"

#include <limits>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/rules.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::GroupedParams;
using kernels::quad_bytes;
using kernels::quad_size;

constexpr std::int64_t most_pixels = kernels::grouped_pixels;

/// The parameters that do not depend on the tile shape.
GroupedParams slabs_of(const ConvProblem& problem) {
  const std::int64_t groups = problem.groups;
  const std::int64_t filters = problem.w.size(0) / groups;
  const std::int64_t quads = problem.w.size(1) / quad_size;
  constexpr std::int64_t most_filters = kernels::grouped_filters;
  constexpr std::int64_t most_quads = 16;
  const std::int64_t slab_groups =
      std::clamp<std::int64_t>(std::min(most_filters / filters, most_quads / quads), 1, groups);
  // Parts of nearly equal size, each a multiple of the MMA's n.
  const std::int64_t part_filters = std::min(
      filters, round_up<std::int64_t>(divide_up(filters, divide_up(filters, most_filters)), 8));
  const std::int64_t parts = divide_up(filters, part_filters);
  // A half-warp reads four pixels at once: a run of up to four quads of each.
  const std::int64_t run = quads <= 2 ? quads : 4;
  return {
      .epilogue = kernel_epilogue(problem),
      .image_strides = narrow_strides(problem, 0),
      .rows = conv_axis(problem, 2),
      .columns = conv_axis(problem, 3),
      .images = narrow(problem.out.size(0)),
      .groups = narrow(groups),
      .group_filters = narrow(filters),
      .group_quads = Divisor{quads},
      .window_columns = Divisor{problem.w.size(3)},
      .slab_groups = narrow(slab_groups),
      .part_filters = narrow(part_filters),
      .parts = Divisor{parts},
      .slabs = Divisor{divide_up(groups, slab_groups) * parts},
      .down = {},
      .across = {},
      .patch_lanes_log = clamped_log2(slab_groups * quads, 0, 4),
      .pixel_pitch = narrow((divide_up(slab_groups * quads, run) | 1) * run * quad_bytes),
      .steps = narrow(divide_up<std::int64_t>(quads * problem.w.size(2) * problem.w.size(3), 4))};
}

/// With the tile that wastes the least on idle pixels and on its patch's halo, if any fits.
std::optional<GroupedParams> params_of(const ConvProblem& problem) {
  constexpr std::int64_t most_taps = 1024;
  const Operand& w = problem.w;
  if (!is_16_bit_float(problem.out.dtype) || w.rank() != 4 || !has_thin_groups(problem) ||
      w.size(1) % quad_size != 0 || w.size(0) / problem.groups % quad_size != 0 ||
      w.size(2) * w.size(3) > most_taps || !conv_fits_32_bits(problem)) {
    return std::nullopt;
  }
  const GroupedParams slabs = slabs_of(problem);
  const std::int64_t room =
      (kernels::grouped_most_shared_bytes - slabs.patch_offset()) / slabs.pixel_pitch;
  const Operand& out = problem.out;
  std::optional<GroupedParams> best;
  double least_cost = std::numeric_limits<double>::infinity();
  for (std::int64_t width = 1; width <= std::min(out.size(3), most_pixels); ++width) {
    const std::int64_t patch_width = patch_size(problem, 3, width);
    std::int64_t height = std::min(out.size(2), most_pixels / width);
    while (height > 0 && patch_size(problem, 2, height) > room / patch_width) --height;
    if (height == 0) continue;
    const std::int64_t down = divide_up(out.size(2), height);
    height = divide_up(out.size(2), down);
    const std::int64_t patch = patch_size(problem, 2, height) * patch_width;
    const std::int64_t images =
        std::min({out.size(0), most_pixels / (width * height), room / patch});
    const std::int64_t across = divide_up(out.size(3), width);
    const std::int64_t tiles = divide_up(out.size(0), images) * down * across;
    // A pixel of out costs about four times what one of the patch does.
    const double cost =
        static_cast<double>(tiles) * static_cast<double>((4 * most_pixels) + (images * patch));
    if (cost > least_cost) continue;
    least_cost = cost;
    GroupedParams& params = best.emplace(slabs);
    params.tile_images = narrow(images);
    params.down = {Divisor{down}, Divisor{height}, Divisor{patch / patch_width}};
    params.across = {Divisor{across}, Divisor{width}, Divisor{patch_width}};
    params.tiles = narrow(tiles);
  }
  return best;
}

}  // namespace

bool grouped_conv_fits(const ConvProblem& problem) { return params_of(problem).has_value(); }

Offer grouped_conv(const ConvProblem& problem, const Planner& planner) {
  const std::optional<GroupedParams> params = params_of(problem);
  if (!params) {
    return refusal("it is not thin 16-bit groups of whole quads, or the window is too large");
  }
  if (!images_have_channel_vectors(problem, quad_size) ||
      !has_channel_vectors(problem.w, quad_size)) {
    return refusal("the channels are not last, in aligned quads");
  }
  return offer_kernel<ConvProblem>("grouped", kernels::grouped_conv_launcher(problem.x.dtype),
                                   *params, bind_conv, planner);
}

}  // namespace gemmet::detail::cuda
