// Pooling of small windows, with vectors of channels that stay in registers through a window.

#include <cstring>
#include <limits>
#include <ranges>
#include <utility>

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/elementwise/transpose.hpp"
#include "backends/cpu/pool/candidates.hpp"
#include "backends/cpu/pool/overflow.hpp"
#include "backends/cpu/pool/taps.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Few enough for a plain sum to keep its accuracy.
constexpr std::int64_t most_taps = 64;
constexpr std::int64_t register_bytes = 32;

/// The offsets of a window's taps from its first.
struct TapOffsets {
  void lay_out(const Pooling& pooling, const Taps& depth, const Taps& height, const Taps& width) {
    const auto step = [&](std::size_t axis) {
      return pooling.axes[axis].window.dilation * pooling.axes[axis].strides.x;
    };
    count = 0;
    for (std::int64_t plane = 0; plane < depth.count; ++plane) {
      for (std::int64_t y = 0; y < height.count; ++y) {
        for (std::int64_t tap = 0; tap < width.count; ++tap) {
          offsets[count++] = (plane * step(0)) + (y * step(1)) + (tap * step(2));
        }
      }
    }
  }
  std::array<std::int64_t, most_taps> offsets;
  std::size_t count = 0;
};

/// Pools `Count` registers of channels. A sum is divided by `divisor`.
template <bool IsMax, int Count, class Real>
GEMMET_INLINE void pool_channels(const Real* first, const TapOffsets& window, Real divisor,
                                 Real* out) {
  using Vector [[gnu::vector_size(register_bytes)]] = Real;
  using Mask = decltype(Vector{} < Vector{});
  constexpr std::int64_t lanes = register_bytes / sizeof(Real);
  Vector accumulators[Count];
  Mask is_nan[Count] = {};
  for (Vector& vector : accumulators) {
    vector = Vector{} - (IsMax ? std::numeric_limits<Real>::infinity() : 0);
  }
  for (std::size_t tap = 0; tap < window.count; ++tap) {
    const Real* const pixel = first + window.offsets[tap];
    for (int i = 0; i < Count; ++i) {
      // A window's reads are too short for the hardware prefetcher.
      if (i % 2 == 0) __builtin_prefetch(pixel + (i * lanes) + (2048 / sizeof(Real)));
      Vector values;
      std::memcpy(&values, pixel + (i * lanes), sizeof values);
      if constexpr (IsMax) {
        accumulators[i] = values > accumulators[i] ? values : accumulators[i];
        is_nan[i] |= values != values;  // NOLINT(misc-redundant-expression)
      } else {
        accumulators[i] += values;
      }
    }
  }
  for (int i = 0; i < Count; ++i) {
    const Vector result = !IsMax      ? accumulators[i] / divisor
                          : is_nan[i] ? Vector{} + std::numeric_limits<Real>::quiet_NaN()
                                      : accumulators[i];
    std::memcpy(out + (i * lanes), &result, sizeof result);
  }
}

/// One row of one image's out. The channels are contiguous, and fill a register at least.
template <bool IsMax, class Real>
GEMMET_INLINE void pool_row(const Pooling* pooling, const std::byte* image, std::int64_t plane,
                            std::int64_t y, std::byte* pooled) {
  constexpr std::int64_t lanes = register_bytes / sizeof(Real);
  const auto& [planes, rows, columns] = pooling->axes;
  const std::int64_t channels = pooling->channels;
  const Taps depth{planes, plane, pooling->counts_padding};
  const Taps height{rows, y, pooling->counts_padding};
  const Real* const x = reinterpret_cast<const Real*>(image) + (depth.first * planes.strides.x) +
                        (height.first * rows.strides.x);
  Real* const row =
      reinterpret_cast<Real*>(pooled) + (plane * planes.strides.out) + (y * rows.strides.out);
  TapOffsets window;
  std::int64_t laid_out = 0;
  for (std::int64_t column = 0; column < columns.outputs; ++column) {
    const Taps width{columns, column, pooling->counts_padding};
    if (std::exchange(laid_out, width.count) != width.count) {
      window.lay_out(*pooling, depth, height, width);
    }
    const auto divisor = static_cast<Real>(depth.divisor * height.divisor * width.divisor);
    const Real* const first = x + (width.first * columns.strides.x);
    Real* const out = row + (column * columns.strides.out);
    std::int64_t at = 0;
    for (; at + (4 * lanes) <= channels; at += 4 * lanes) {
      pool_channels<IsMax, 4>(first + at, window, divisor, out + at);
    }
    if (at + (2 * lanes) <= channels) {
      pool_channels<IsMax, 2>(first + at, window, divisor, out + at);
      at += 2 * lanes;
    }
    for (; at < channels; at += lanes) {
      // The tail overlaps the vector before it.
      const std::int64_t start = std::min(at, channels - lanes);
      pool_channels<IsMax, 1>(first + start, window, divisor, out + start);
    }
  }
}

using PoolRow = decltype(&pool_row<true, float>);

PoolRow row_pooler(const PoolProblem& problem) {
  const bool is_max = problem.is_max;
  if (problem.x.dtype == DType::f64) {
    return is_max ? dispatch_avx2<pool_row<true, double>>()
                  : dispatch_avx2<pool_row<false, double>>();
  }
  return is_max ? dispatch_avx2<pool_row<true, float>>() : dispatch_avx2<pool_row<false, float>>();
}

class ByVectors final : public PlanFor<PoolProblem> {
 public:
  explicit ByVectors(const PoolProblem& problem)
      : PlanFor("by_vectors"),
        pooling_(pooling_of(problem)),
        rows_{pooling_.images, pooling_.axes[0].outputs, pooling_.axes[1].outputs},
        cost_(count_of(problem.x.shape) / count_of(rows_)),
        bytes_(bytes_of(problem.x.dtype)),
        pool_(row_pooler(problem)),
        guard_(problem) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    guard_.run(arguments, count_of(rows_), cost_, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, rows_);
      for (std::int64_t row = begin; row < end; ++row, advance(index, rows_)) {
        pool_(&pooling_, arguments.data.x + (index[0] * pooling_.image_strides.x * bytes_),
              index[1], index[2],
              arguments.data.out + (index[0] * pooling_.image_strides.out * bytes_));
      }
    });
  }

 private:
  Pooling pooling_;
  Dims rows_;
  std::int64_t cost_;
  std::int64_t bytes_;
  PoolRow pool_;
  OverflowGuard guard_;
};

std::int64_t pixels_of(const Operand& image) {
  return count_of(part_of(image.shape, 2, image.rank()));
}

/// A small plane's rows are too short to repay a row's setup. So a block of planes is transposed to
/// channels-last, pooled, and transposed back.
class SmallPlanes final : public PlanFor<PoolProblem> {
 public:
  static constexpr std::int64_t most_pixels = 1024;

  explicit SmallPlanes(const PoolProblem& problem)
      : PlanFor("small_planes"),
        whole_(pooling_of(problem)),
        block_(whole_),
        pixels_(pixels_of(problem.x)),
        outputs_(pixels_of(problem.out)),
        bytes_(bytes_of(problem.x.dtype)),
        transpose_(tile_transposer(problem.x.dtype)),
        pool_(row_pooler(problem)),
        guard_(problem) {
    const DType intermediate = intermediate_of(problem.x.dtype);
    if (intermediate != problem.x.dtype) {
      load_ = converting_loader(problem.x);
      store_ = converting_storer(intermediate, problem.out);
    }
    block_.channels = pixel_bytes / bytes_of(intermediate);
    PoolOperands<std::int64_t> strides{.x = block_.channels, .out = block_.channels};
    for (PoolingAxis& axis : block_.axes | std::views::reverse) {
      axis.strides = strides;
      strides.x *= axis.size;
      strides.out *= axis.outputs;
    }
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t width = block_.channels;
    const std::int64_t blocks = divide_up(whole_.channels, width);
    guard_.run(
        arguments, whole_.images * blocks, pixels_ * width,
        [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t block = begin; block < end; ++block) {
            const std::int64_t channel = block % blocks * width;
            const auto start = [&](std::byte* first, std::int64_t image_stride,
                                   std::int64_t channel_stride) {
              return first +
                     (((block / blocks * image_stride) + (channel * channel_stride)) * bytes_);
            };
            run_block(
                start(arguments.data.x, whole_.image_strides.x, whole_.channel_strides.x),
                std::min(width, whole_.channels - channel),
                start(arguments.data.out, whole_.image_strides.out, whole_.channel_strides.out));
          }
        });
  }

 private:
  static constexpr std::int64_t pixel_bytes = 2 * register_bytes;

  void run_block(const std::byte* x, std::int64_t channels, std::byte* out) const {
    const std::int64_t width = block_.channels;
    alignas(64) std::array<std::byte, most_pixels * pixel_bytes> image;
    alignas(64) std::array<std::byte, most_pixels * pixel_bytes> pooled;
    // Unconverted elements pass through whichever buffer is idle.
    std::byte* const transposed = load_ != nullptr ? pooled.data() : image.data();
    if (channels < width) std::fill_n(transposed, pixels_ * width * bytes_, std::byte{});
    transpose_({x, whole_.channel_strides.x, transposed, width, channels, pixels_});
    if (load_ != nullptr) load_(transposed, 1, pixels_ * width, image.data());
    for (std::int64_t plane = 0; plane < block_.axes[0].outputs; ++plane) {
      for (std::int64_t y = 0; y < block_.axes[1].outputs; ++y) {
        pool_(&block_, image.data(), plane, y, pooled.data());
      }
    }
    if (store_ != nullptr) store_(pooled.data(), outputs_ * width, image.data(), 1);
    transpose_({store_ != nullptr ? image.data() : pooled.data(), width, out,
                whole_.channel_strides.out, outputs_, channels});
  }

  Pooling whole_;
  Pooling block_;
  std::int64_t pixels_;
  std::int64_t outputs_;
  std::int64_t bytes_;
  Transpose transpose_;
  PoolRow pool_;
  OverflowGuard guard_;
  LoadRow load_ = nullptr;
  StoreRow store_ = nullptr;
};

bool has_a_small_window(const PoolProblem& problem) {
  std::int64_t taps = 1;
  for (const PoolingAxis& axis : pooling_of(problem).axes) {
    taps *= std::min(axis.window.taps, most_taps + 1);
  }
  return taps <= most_taps;
}

bool has_small_dense_planes(const Operand& image) {
  const int rank = image.rank();
  return pixels_of(image) <= SmallPlanes::most_pixels &&
         is_dense(part_of(image.shape, 2, rank), part_of(image.strides, 2, rank),
                  row_major_order(rank - 2));
}

}  // namespace

Offer pool_by_vectors(const PoolProblem& problem, const Planner& /*planner*/) {
  if (problem.indices || !has_a_small_window(problem)) {
    return refusal("it has indices or a large window");
  }
  const Operand& x = problem.x;
  if (intermediate_of(x.dtype) != x.dtype || x.stride(1) != 1 || problem.out.stride(1) != 1 ||
      x.size(1) * bytes_of(x.dtype) < register_bytes) {
    return refusal("the channels are not vectors of f32 or f64");
  }
  return offer<ByVectors>(problem);
}

Offer pool_small_planes(const PoolProblem& problem, const Planner& /*planner*/) {
  if (problem.indices || !has_a_small_window(problem)) {
    return refusal("it has indices or a large window");
  }
  if (!has_small_dense_planes(problem.x) || !has_small_dense_planes(problem.out)) {
    return refusal("the planes are not small and dense");
  }
  return offer<SmallPlanes>(problem);
}

}  // namespace gemmet::detail::cpu
