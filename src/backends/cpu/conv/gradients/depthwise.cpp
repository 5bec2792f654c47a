// A depthwise filter gradient, vectorised along the channels, on the forward kernel's bands. Each
// split sums a fixed range of bands, and a last step adds the splits.

#include <utility>

#include "backends/cpu/common/in_bounds.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/depthwise_bands.hpp"
#include "backends/cpu/conv/gradients/candidates.hpp"
#include "families/pointwise_gradient.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Neighbouring taps of one row of the filter, over some rows of a band. Distances are in floats.
struct TapRow {
  const float* x;
  std::int64_t x_row_step;
  std::int64_t x_pixel_step;
  std::int64_t tap_step;
  /// Dense.
  const float* dout;
  std::int64_t rows;
  std::int64_t columns;
  /// A vector for each tap.
  float* sums;
};

template <class Isa, int Taps>
GEMMET_INLINE void add_pixel(typename Isa::Floats (&sums)[Taps], const float* x,
                             std::int64_t tap_step, const float* dout) {
  typename Isa::Floats gradient;
  load_vector(gradient, dout);
#pragma GCC unroll 8
  for (int tap = 0; tap < Taps; ++tap) {
    typename Isa::Floats pixel;
    load_vector(pixel, x + (tap * tap_step));
    Isa::multiply_add(sums[tap], pixel, gradient);
  }
}

/// Even and odd columns have accumulators of their own, to hide the latency of the FMAs.
template <class Isa, int Taps>
GEMMET_INLINE void add_tap_row(const TapRow* given) {
  const TapRow band = *given;
  typename Isa::Floats even[Taps] = {};
  typename Isa::Floats odd[Taps] = {};
  for (std::int64_t row = 0; row < band.rows; ++row) {
    const float* x = band.x + (row * band.x_row_step);
    const float* dout = band.dout + (row * band.columns * Isa::lanes);
    for (std::int64_t pair = 0; pair < band.columns / 2; ++pair) {
      add_pixel<Isa>(even, x, band.tap_step, dout);
      add_pixel<Isa>(odd, x + band.x_pixel_step, band.tap_step, dout + Isa::lanes);
      x += 2 * band.x_pixel_step;
      dout += 2 * Isa::lanes;
    }
    if (band.columns % 2 != 0) add_pixel<Isa>(even, x, band.tap_step, dout);
  }
#pragma GCC unroll 8
  for (int tap = 0; tap < Taps; ++tap) {
    typename Isa::Floats sum;
    load_vector(sum, band.sums + (tap * Isa::lanes));
    sum += even[tap] + odd[tap];
    store_vector(sum, band.sums + (tap * Isa::lanes));
  }
}

/// So many fill AVX2's registers.
constexpr int most_taps = 7;
/// By taps, less one.
using TapKernels = std::array<void (*)(const TapRow*), most_taps>;

TapKernels tap_kernels(int lanes) {
  return with_isa<TapKernels>(lanes, []<class Isa>(Isa) {
    return []<int... Less>(std::integer_sequence<int, Less...>) {
      return TapKernels{Isa::template compiled<add_tap_row<Isa, Less + 1>>...};
    }(std::make_integer_sequence<int, most_taps>{});
  });
}

/// Its dw is room for the splits' sums, as [split][vector of channels][tap][lane].
class DepthwiseFilterGradient final : public PlanFor<FilterGradientProblem> {
 public:
  DepthwiseFilterGradient(const ConvProblem& forward, int lanes, const BandLayout& layout,
                          std::int64_t splits)
      : PlanFor("depthwise", layout.bytes()),
        forward_(forward),
        lanes_(lanes),
        layout_(layout),
        splits_(splits),
        x_(forward.x, lanes, band_loader(lanes, forward.x.dtype)),
        dout_(forward.out, lanes, band_loader(lanes, forward.out.dtype)),
        kernels_(tap_kernels(lanes)) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t taps = forward_.w.size(2) * forward_.w.size(3);
    const std::int64_t floats = round_up(forward_.w.size(0), lanes_) * taps;
    WorkStealing tasks{splits_, layout_.workers};
    parallel_chunks(layout_.workers, [&](std::int64_t worker) {
      float* const buffers = layout_.buffers_of(worker, arguments.workspace);
      tasks.work(worker, [&](std::int64_t split) {
        float* const sums = reinterpret_cast<float*>(arguments.data.dw) + (split * floats);
        std::fill_n(sums, floats, 0.0F);
        const std::int64_t end = layout_.places * (split + 1) / splits_;
        for (std::int64_t number = layout_.places * split / splits_; number < end; ++number) {
          const BandPlace place = layout_.place_at(forward_, number);
          add_band(arguments, buffers, place, sums + (place.channel * taps));
        }
      });
    });
  }

 private:
  void add_band(const Arguments& arguments, float* buffers, const BandPlace& place,
                float* sums) const {
    const WindowAxis down = forward_.axis(2);
    const WindowAxis across = forward_.axis(3);
    const std::int64_t columns = forward_.out.size(3);
    const std::int64_t vectors = divide_up(place.channels, lanes_);
    const LoadedRows source = x_.load_windows(forward_, layout_, arguments.data.x, place, buffers);
    dout_.load(arguments.data.dout, place,
               {buffers + layout_.out, columns * lanes_, vectors, layout_.step},
               reinterpret_cast<std::byte*>(buffers + layout_.staged));
    for (std::int64_t vector = 0; vector < vectors; ++vector) {
      const float* const band = buffers + (vector * layout_.step);
      for (std::int64_t line = 0; line < down.taps; ++line, sums += across.taps * lanes_) {
        const std::int64_t top = source.top + (line * down.dilation);
        const InBounds inside{top, down.stride, place.rows, source.count};
        if (inside.begin == inside.end) continue;
        const float* const x = band + ((top + (inside.begin * down.stride)) * layout_.x_pitch);
        for (std::int64_t tap = 0; tap < across.taps; tap += most_taps) {
          const TapRow row{x + (tap * across.dilation * lanes_),
                           down.stride * layout_.x_pitch,
                           across.stride * lanes_,
                           across.dilation * lanes_,
                           band + layout_.out + (inside.begin * columns * lanes_),
                           inside.end - inside.begin,
                           columns,
                           sums + (tap * lanes_)};
          kernels_[std::min<std::int64_t>(across.taps - tap, most_taps) - 1](&row);
        }
      }
    }
  }

  ConvProblem forward_;
  std::int64_t lanes_;
  BandLayout layout_;
  std::int64_t splits_;
  BandedImage x_;
  BandedImage dout_;
  TapKernels kernels_;
};

}  // namespace

Offer depthwise_filter_gradient(const FilterGradientProblem& problem, const Planner& planner) {
  const ConvProblem forward = forward_of(problem);
  const int lanes = lanes_for(forward, planner);
  if (lanes == 0) return refusal(no_microkernel);
  if (product_for(forward, lanes) != Product::depthwise) return refusal("it is not depthwise");
  if (const char* lack = what_bands_lack(forward)) return refusal(lack);
  const BandLayout layout{forward, lanes};
  // Several tasks a worker even out their ends.
  const std::int64_t splits = std::min(layout.workers > 1 ? 4 * layout.workers : 1, layout.places);

  Recipe recipe{problem, planner};
  const Refs<FilterGradientProblem> given = recipe.operands();
  const Ref& dw = given.dw;
  const std::int64_t channels = dw.size(0);
  const Ref sums = recipe.scratch(
      DType::f32, {splits, divide_up<std::int64_t>(channels, lanes), dw.size(2), dw.size(3), lanes},
      row_major_order(5));
  recipe.step<FilterGradientProblem>(
      std::make_shared<DepthwiseFilterGradient>(forward, lanes, layout, splits),
      {given.x, given.dout, sums});
  PointwiseGradientProblem total;
  total.accumulate = problem.accumulate;
  const auto add_vectors = [&](std::int64_t first, std::int64_t count, std::int64_t width) {
    if (count == 0 || width == 0) return;
    const Ref weights =
        dw.slice(0, first * lanes, 1)
            .with({1, count, dw.size(2), dw.size(3), width},
                  {0, lanes * dw.stride(0), dw.stride(2), dw.stride(3), dw.stride(0)});
    recipe.part(total, {.dout = sums.slice(1, first, count).slice(4, 0, width), .dx = weights});
  };
  add_vectors(0, channels / lanes, lanes);
  add_vectors(channels / lanes, 1, channels % lanes);
  return recipe.finish("depthwise");
}

}  // namespace gemmet::detail::cpu
