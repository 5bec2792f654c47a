#include "backends/cuda/conv/hopper/tma_plan.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/traffic.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::hopper_conv;

std::uint64_t size_of(const Operand& operand, int dim) {
  return static_cast<std::uint64_t>(operand.size(dim));
}

/// In bytes. A dimension of size 1 may have any stride, and TMA takes only multiples of a vector.
std::uint64_t stride_of(const Operand& operand, int dim) {
  return static_cast<std::uint64_t>(
      operand.size(dim) > 1 ? operand.stride(dim) * bytes_of(operand.dtype) : vector_bytes);
}

/// Where the last window starts, from the image's last row or column.
std::int64_t upper_corner(const ConvProblem& problem, int dim) {
  const WindowAxis& axis = problem.window.at(dim);
  return ((problem.out.size(dim) - 1) * axis.stride) - axis.before - (problem.x.size(dim) - 1);
}

int channel_blocks(const ConvProblem& problem) {
  return narrow(divide_up<std::int64_t>(problem.w.size(1) * bytes_of(problem.x.dtype), row_bytes));
}

/// Neighbouring taps read the same pixels, which stay in L2 only if few channels come between.
/// Split-K is faster with each split at its own taps, while the cache holds all of x.
int slice_blocks(const ConvProblem& problem, const HopperConvTiling& tiling,
                 const DeviceTraits& device) {
  const bool is_cached = 4 * distinct_bytes(problem.x) < static_cast<double>(device.cache_bytes);
  return tiling.params.splits.value > 1 && is_cached ? channel_blocks(problem) : 1;
}

template <class P, class Bind>
Offer offer_with(kernels::Launcher<P> launcher, const P& params, const Bind& binder,
                 const HopperConvTiling& tiling, const Planner& planner) {
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  return offer<KernelPlan<ConvProblem, P>>("hopper:" + tiling.name(), launcher, params, binder,
                                           CudaBackend::of(planner).kernel_target(), 0);
}

Offer offer_filter_map(const ConvProblem& problem, const HopperConvTiling& tiling,
                       const Planner& planner) {
  const vendor::cuda::TiledArray w{
      .element_bytes = narrow(bytes_of(problem.w.dtype)),
      .sizes = {static_cast<std::uint64_t>(tiling.params.k.count), size_of(problem.w, 0), 1},
      .strides = {stride_of(problem.w, 0), vector_bytes},
      .box_rows = static_cast<std::uint32_t>(tiling.filter_rows())};
  const auto binder = [w](FilterMapParams& params, const ArgumentsFor<ConvProblem>& arguments) {
    bind_conv(params.conv, arguments);
    params.w = tensor_map(w, arguments.data.w);
  };
  return offer_with(
      filter_map_conv_launcher(tiling.tile),
      FilterMapParams{.conv = tiling.params, .box_bytes = tiling.filter_rows() * row_bytes}, binder,
      tiling, planner);
}

Offer offer_both_maps(const ConvProblem& problem, const HopperConvTiling& tiling,
                      const Planner& planner) {
  const Operand& w = problem.w;
  TmaParams planned{
      .conv = tiling.params,
      .slice_blocks = kernels::Divisor{slice_blocks(problem, tiling, planner.backend().traits())},
      .taps = kernels::Divisor{w.size(2) * w.size(3)},
      .window_columns = kernels::Divisor{w.size(3)},
      .columns = tma_axis(problem.window.at(3)),
      .rows = tma_axis(problem.window.at(2))};
  const Tile& tile = tiles[tiling.tile];
  const int filter_rows = tiling.filter_rows();
  planned.box_bytes = (tile.pixels + filter_rows) * row_bytes;
  const vendor::cuda::Im2colArray images = im2col_array(problem, tile.pixels);
  const vendor::cuda::TiledArray filters{
      .element_bytes = images.element_bytes,
      .sizes = {size_of(w, 1), size_of(w, 0), size_of(w, 2) * size_of(w, 3)},
      .strides = {stride_of(w, 0), stride_of(w, w.size(3) > 1 ? 3 : 2)},
      .box_rows = static_cast<std::uint32_t>(filter_rows)};
  const auto binder = [images, filters](TmaParams& params,
                                        const ArgumentsFor<ConvProblem>& arguments) {
    bind(params.conv.epilogue, arguments);
    params.x = tensor_map(images, arguments.data.x);
    params.w = tensor_map(filters, arguments.data.w);
  };
  return offer_with(tma_conv_launcher(tiling.tile), planned, binder, tiling, planner);
}

}  // namespace

bool suits_tma(const Operand& input) {
  return input.stride(1) == 1 && input.alignment >= vector_bytes &&
         std::ranges::all_of(std::array{0, 2, 3}, [&](int dim) {
           return (input.size(dim) == 1 || input.stride(dim) > 0) &&
                  stride_of(input, dim) % vector_bytes == 0;
         });
}

bool has_im2col_map(const ConvProblem& problem) {
  // The limits of the im2col mode.
  constexpr std::int64_t most_corner = 127;
  constexpr std::int64_t most_tap = 255;
  constexpr std::int64_t most_stride = 8;
  for (const int dim : {2, 3}) {
    const WindowAxis& axis = problem.window.at(dim);
    if (std::max(axis.before, std::abs(upper_corner(problem, dim))) > most_corner ||
        (problem.w.size(dim) - 1) * axis.dilation > most_tap || axis.stride > most_stride) {
      return false;
    }
  }
  return suits_tma(problem.x);
}

TmaAxis tma_axis(const WindowAxis& axis) {
  return {narrow(axis.stride), narrow(axis.dilation), narrow(axis.before)};
}

vendor::cuda::Im2colArray im2col_array(const ConvProblem& problem, int box_pixels) {
  const Operand& x = problem.x;
  const TmaAxis columns = tma_axis(problem.window.at(3));
  const TmaAxis rows = tma_axis(problem.window.at(2));
  const auto count = [](int value) { return static_cast<std::uint32_t>(value); };
  return {.element_bytes = narrow(bytes_of(x.dtype)),
          .sizes = {size_of(x, 1), size_of(x, 3), size_of(x, 2), size_of(x, 0)},
          .strides = {stride_of(x, 3), stride_of(x, 2), stride_of(x, 0)},
          .lower_corner = {-columns.before, -rows.before},
          .upper_corner = {narrow(upper_corner(problem, 3)), narrow(upper_corner(problem, 2))},
          .steps = {count(columns.stride), count(rows.stride)},
          .box_pixels = count(box_pixels)};
}

bool tma_loads_filters(const Params& params) {
  return params.dtype == DType::f32 && params.w_piece == vector_bytes &&
         (params.w_filter_stride > 0 || params.filters * params.groups == 1);
}

std::optional<int> tma_k_blocks(const ConvProblem& problem) {
  const Operand& w = problem.w;
  const std::int64_t taps = w.size(2) * w.size(3);
  // A group's partial block of channels would take in the next group's.
  if ((problem.groups > 1 && w.size(1) * bytes_of(w.dtype) % row_bytes != 0) ||
      !has_im2col_map(problem) || !suits_tma(w) ||
      !reshaped_strides(part_of(w.shape, 2, 4), part_of(w.strides, 2, 4), {taps})) {
    return std::nullopt;
  }
  return narrow(taps) * channel_blocks(problem);
}

Offer offer_tma_conv(const ConvProblem& problem, const HopperConvTiling& tiling,
                     const Planner& planner) {
  return tiling.by_tma == TmaInputs::both ? offer_both_maps(problem, tiling, planner)
                                          : offer_filter_map(problem, tiling, planner);
}

}  // namespace gemmet::detail::cuda
