#include "backends/cuda/kernels/grouped_conv.hpp"

#include <limits>

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/conv_geometry.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "backends/cuda/rules.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::GroupedConv;
using kernels::quad_bytes;
using kernels::quad_size;

constexpr std::int64_t most_pixels = kernels::grouped_pixels;

/// All but the tiles.
GroupedConv slabs_of(const Problem& problem) {
  const std::int64_t groups = problem.window.groups;
  const std::int64_t filters = problem.b.size(0) / groups;
  const std::int64_t quads = problem.b.size(1) / quad_size;
  constexpr std::int64_t most_filters = kernels::grouped_filters;
  constexpr std::int64_t most_quads = 16;
  const std::int64_t slab_groups =
      std::clamp<std::int64_t>(std::min(most_filters / filters, most_quads / quads), 1, groups);
  // Parts of about one size, in whole MMAs.
  const std::int64_t part_filters = std::min(
      filters, round_up<std::int64_t>(divide_up(filters, divide_up(filters, most_filters)), 8));
  const std::int64_t parts = divide_up(filters, part_filters);
  // A half-warp reads four pixels at once: a run of up to four quads of each.
  const std::int64_t run = quads <= 2 ? quads : 4;
  return {
      .formula = kernel_formula(problem),
      .image_strides = narrow_strides(problem, 0),
      .rows = conv_axis(problem, 2),
      .columns = conv_axis(problem, 3),
      .images = narrow(problem.out.size(0)),
      .groups = narrow(groups),
      .group_filters = narrow(filters),
      .group_quads = Divisor{quads},
      .window_columns = Divisor{problem.b.size(3)},
      .slab_groups = narrow(slab_groups),
      .part_filters = narrow(part_filters),
      .parts = Divisor{parts},
      .slabs = Divisor{divide_up(groups, slab_groups) * parts},
      .down = {},
      .across = {},
      .patch_lanes_log = log_of_lanes(slab_groups * quads, 0, 4),
      .pixel_pitch = narrow((divide_up(slab_groups * quads, run) | 1) * run * quad_bytes),
      .steps = narrow(divide_up<std::int64_t>(quads * problem.b.size(2) * problem.b.size(3), 4))};
}

/// With the tile that wastes the least on idle pixels and on its patch's edges, if any fits.
std::optional<GroupedConv> work_of(const Problem& problem) {
  constexpr std::int64_t most_taps = 1024;
  const Operand& w = problem.b;
  if (!is_16_bit_float(problem.out.dtype) || w.rank() != 4 || !has_thin_groups(problem) ||
      w.size(1) % quad_size != 0 || w.size(0) / problem.window.groups % quad_size != 0 ||
      w.size(2) * w.size(3) > most_taps || !conv_fits_32_bits(problem)) {
    return std::nullopt;
  }
  const GroupedConv slabs = slabs_of(problem);
  const std::int64_t room =
      (kernels::grouped_most_shared_bytes - slabs.patch_offset()) / slabs.pixel_pitch;
  const Operand& out = problem.out;
  std::optional<GroupedConv> best;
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
    GroupedConv& work = best.emplace(slabs);
    work.tile_images = narrow(images);
    work.down = {Divisor{down}, Divisor{height}, Divisor{patch / patch_width}};
    work.across = {Divisor{across}, Divisor{width}, Divisor{patch_width}};
    work.tiles = narrow(tiles);
  }
  return best;
}

}  // namespace

bool grouped_conv_fits(const Problem& problem) { return work_of(problem).has_value(); }

Offer grouped_conv(const Problem& problem, const Planner& planner) {
  const std::optional<GroupedConv> work = work_of(problem);
  if (!work) {
    return refusal("it is not thin 16-bit groups of whole quads, or the window is too large");
  }
  if (!std::ranges::all_of(all_slots,
                           [&](Slot slot) { return has_channel_runs(problem[slot], quad_size); })) {
    return refusal("the channels are not last, in aligned quads");
  }
  return offer_kernel("grouped", kernels::grouped_conv_launcher(problem.a.dtype), *work, planner);
}

}  // namespace gemmet::detail::cuda
