#include "backends/cpu/pool/channel_vectors.hpp"

#include <limits>
#include <utility>

#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/pool/taps.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The offsets of a window's taps from its first: in memory, and as flat indices of the plane or
/// of the window.
struct TapOffsets {
  void lay_out(const Pooling& pooling, const Taps& depth, const Taps& height, const Taps& width,
               bool counts_taps) {
    const auto& [planes, rows, columns] = pooling.axes;
    count = 0;
    for (std::int64_t plane = 0; plane < depth.count; ++plane) {
      for (std::int64_t y = 0; y < height.count; ++y) {
        for (std::int64_t tap = 0; tap < width.count; ++tap, ++count) {
          const std::array at{plane * planes.window.dilation, y * rows.window.dilation,
                              tap * columns.window.dilation};
          offsets[count] =
              (at[0] * planes.strides.x) + (at[1] * rows.strides.x) + (at[2] * columns.strides.x);
          pixels[count] = static_cast<std::int32_t>(counts_taps ? tap_at(pooling, {plane, y, tap})
                                                                : pixel_at(pooling, at));
        }
      }
    }
  }

  static std::int64_t pixel_at(const Pooling& pooling, const std::array<std::int64_t, 3>& at) {
    return (((at[0] * pooling.axes[1].size) + at[1]) * pooling.axes[2].size) + at[2];
  }

  static std::int64_t tap_at(const Pooling& pooling, const std::array<std::int64_t, 3>& at) {
    return (((at[0] * pooling.axes[1].window.taps) + at[1]) * pooling.axes[2].window.taps) + at[2];
  }

  std::array<std::int64_t, most_vector_taps> offsets;
  std::array<std::int32_t, most_vector_taps> pixels;
  std::size_t count = 0;
};

/// In the place of an instruction set, for f32 and f64 on any processor.
struct Unconverted {
  template <class Vector, class T>
  GEMMET_INLINE static void load(Vector& to, const T* first) {
    load_vector(to, first);
  }
  template <class Vector, class T>
  GEMMET_INLINE static void store(const Vector& from, T* first) {
    store_vector(from, first);
  }
};

#ifdef __x86_64__
/// With indices the work is comparisons and blends, which mask registers halve. GCC would lower
/// the generic form lane by lane.
struct MaskedMaxima : Avx512 {
  [[gnu::target("avx512f")]] static void take_greater(Floats& total, Integers& mark,
                                                      const Floats& values, std::int32_t pixel) {
    const __mmask16 is_number = _mm512_cmp_ps_mask(total, total, _CMP_ORD_Q);
    const __mmask16 yields = _mm512_mask_cmp_ps_mask(is_number, values, total, _CMP_NLE_UQ);
    total = _mm512_mask_mov_ps(total, yields, values);
    mark = Integers(_mm512_mask_mov_epi32(__m512i(mark), yields, _mm512_set1_epi32(pixel)));
  }
};
#endif

enum class Reduction : std::uint8_t { average, max, max_and_i32, max_and_i64, max_and_taps };

/// One window of one image.
template <class Isa, class T, Reduction Kind>
struct WindowPooler {
  using Real = Accumulator<T>;
  static constexpr bool has_masks = requires { &Isa::take_greater; };
  static constexpr std::int64_t bytes = (has_masks ? 2 : 1) * pooled_vector_bytes;
  using Vector [[gnu::vector_size(bytes)]] = Real;
  using Mask = decltype(Vector{} < Vector{});
  static constexpr bool has_taps = Kind == Reduction::max_and_taps;
  using Index = std::conditional_t<
      has_taps, std::uint8_t,
      std::conditional_t<Kind == Reduction::max_and_i64, std::int64_t, std::int32_t>>;
  static constexpr std::int64_t lanes = bytes / sizeof(Real);
  static constexpr bool has_indices = Kind >= Reduction::max_and_i32;

  /// Pools `Count` vectors of channels.
  template <int Count, bool Prefetches>
  GEMMET_INLINE void pool(std::int64_t channel) const {
    Vector accumulators[Count];
    // Whether a lane has met a NaN, or with indices its maximum's pixel.
    Mask marks[Count] = {};
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) {
      accumulators[i] =
          Vector{} - (Kind == Reduction::average ? 0 : std::numeric_limits<Real>::infinity());
    }
    for (std::size_t tap = 0; tap < window.count; ++tap) {
      const T* const pixel = first + channel + window.offsets[tap];
#pragma GCC unroll 4
      for (int i = 0; i < Count; ++i) {
        // A window's reads are too short for the hardware prefetcher.
        if (Prefetches && i * lanes * sizeof(T) % 64 == 0) {
          __builtin_prefetch(pixel + (i * lanes) + (2048 / sizeof(T)));
        }
        Vector values;
        Isa::load(values, pixel + (i * lanes));
        add(accumulators[i], marks[i], values, window.pixels[tap]);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) store(accumulators[i], marks[i], channel + (i * lanes));
  }

  template <bool Prefetches>
  GEMMET_INLINE void pool_all(std::int64_t channels) const {
    std::int64_t at = 0;
    for (; at + (4 * lanes) <= channels; at += 4 * lanes) pool<4, Prefetches>(at);
    // The tail overlaps the vectors before it.
    const std::int64_t rest = channels - at;
    if (rest > 2 * lanes && channels >= 3 * lanes) {
      const std::int64_t start = std::min(at, channels - (3 * lanes));
      pool<3, Prefetches>(start);
      at = start + (3 * lanes);
    } else if (rest >= 2 * lanes) {
      pool<2, Prefetches>(at);
      at += 2 * lanes;
    }
    for (; at < channels; at += lanes) pool<1, Prefetches>(std::min(at, channels - lanes));
  }

  // NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself.
  GEMMET_INLINE static void add(Vector& total, Mask& mark, const Vector& values,
                                std::int32_t pixel) {
    // With indices the first NaN wins, or else the first of equals.
    if constexpr (has_masks) {
      Isa::take_greater(total, mark, values, pixel);
    } else if constexpr (has_indices) {
      const Mask stays = (values <= total) | (total != total);
      total = stays ? total : values;
      mark = stays ? mark : Mask{} + pixel;
    } else if constexpr (Kind == Reduction::max) {
      total = values > total ? values : total;
      mark |= values != values;
    } else {
      total += values;
    }
  }
  // NOLINTEND(misc-redundant-expression)

  GEMMET_INLINE void store(Vector& total, const Mask& mark, std::int64_t channel) const {
    if constexpr (Kind == Reduction::average) total /= divisor;
    if constexpr (Kind == Reduction::max) {
      total = mark ? Vector{} + std::numeric_limits<Real>::quiet_NaN() : total;
    }
    Isa::store(total, out + channel);
    if constexpr (has_indices) {
      using Indices [[gnu::vector_size(lanes * sizeof(Index))]] = Index;
      const auto found = __builtin_convertvector(mark + first_pixel, Indices);
      if (index_stride == 1) {
        return store_halves(found, indices + channel, std::make_index_sequence<lanes / 2>{});
      }
      for (int lane = 0; lane < lanes; ++lane) {
        indices[(channel + lane) * index_stride] = found[lane];
      }
    }
  }

  /// As i64 they outgrow a register, and GCC would pass them through the stack.
  template <class Indices, std::size_t... Lane>
  GEMMET_INLINE static void store_halves(const Indices& found, Index* to,
                                         std::index_sequence<Lane...> /*half*/) {
    if constexpr (sizeof found > bytes) {
      store_vector(__builtin_shufflevector(found, found, Lane...), to);
      store_vector(__builtin_shufflevector(found, found, (Lane + (lanes / 2))...),
                   to + (lanes / 2));
    } else {
      store_vector(found, to);
    }
  }

  const TapOffsets& window;
  const T* first;
  T* out;
  Index* indices;
  std::int64_t index_stride;
  std::int32_t first_pixel;
  Real divisor;
};

template <class Isa, class T, Reduction Kind>
GEMMET_INLINE void pool_row(const Pooling* pooling, PoolOperands<std::byte*> image,
                            std::int64_t plane, std::int64_t y) {
  using Pooler = WindowPooler<Isa, T, Kind>;
  const auto& [planes, rows, columns] = pooling->axes;
  const std::int64_t channels = pooling->channels;
  const Taps depth{planes, plane, pooling->counts_padding};
  const Taps height{rows, y, pooling->counts_padding};
  const T* const x = reinterpret_cast<const T*>(image.x) + (depth.first * planes.strides.x) +
                     (height.first * rows.strides.x);
  T* const out =
      reinterpret_cast<T*>(image.out) + (plane * planes.strides.out) + (y * rows.strides.out);
  const auto of_marks = [](const auto& operands) {
    return Pooler::has_taps ? operands.taps : operands.indices;
  };
  auto* const indices = reinterpret_cast<Pooler::Index*>(of_marks(image)) +
                        (plane * of_marks(planes.strides)) + (y * of_marks(rows.strides));
  const std::int64_t row_start = TapOffsets::pixel_at(*pooling, {depth.first, height.first, 0});
  TapOffsets window;
  std::int64_t laid_out = 0;
  const WindowAxis& across = columns.window;
  const std::int64_t step = columns.outputs > 1 ? across.stride * columns.strides.x : 0;
  const InBounds whole{-across.before, across.stride, columns.outputs,
                       columns.size - ((across.taps - 1) * across.dilation)};
  // Where the windows step through dense pixels, the whole ones are one long vector of channels.
  const bool is_flat = !Pooler::has_indices && step == channels && columns.strides.out == channels;
  for (std::int64_t column = 0; column < columns.outputs;) {
    const Taps width{columns, column, pooling->counts_padding};
    if (std::exchange(laid_out, width.count) != width.count) {
      window.lay_out(*pooling, depth, height, width, Pooler::has_taps);
    }
    Pooler pooler{
        window,
        x + (width.first * columns.strides.x),
        out + (column * columns.strides.out),
        indices + (column * of_marks(columns.strides)),
        of_marks(pooling->channel_strides),
        static_cast<std::int32_t>(
            Pooler::has_taps
                ? TapOffsets::tap_at(*pooling, {depth.skipped, height.skipped, width.skipped})
                : row_start + width.first),
        static_cast<Pooler::Real>(depth.divisor * height.divisor * width.divisor)};
    const std::int64_t count = width.count == across.taps ? whole.end - column : 1;
    column += count;
    if (is_flat) {
      pooler.template pool_all<false>(count * channels);
      continue;
    }
    for (std::int64_t left = count;; pooler.first += step) {
      pooler.template pool_all<true>(channels);
      if (--left == 0) break;
      pooler.out += columns.strides.out;
      pooler.indices += of_marks(columns.strides);
      if (Pooler::has_indices && !Pooler::has_taps) {
        pooler.first_pixel += static_cast<std::int32_t>(across.stride);
      }
    }
  }
}

template <Reduction Kind>
PoolRow pooler_of(DType dtype, [[maybe_unused]] std::int64_t channels = 0) {
#ifdef __x86_64__
  if constexpr (Kind >= Reduction::max_and_i32) {
    if (widest_lanes() == Avx512::lanes && channels >= Avx512::lanes) {
      if (dtype == DType::f32) return Avx512::compiled<pool_row<MaskedMaxima, float, Kind>>;
      if (dtype == DType::f16) return Avx512::compiled<pool_row<MaskedMaxima, Float16, Kind>>;
      if (dtype == DType::bf16) return Avx512::compiled<pool_row<MaskedMaxima, BFloat16, Kind>>;
    }
  }
#endif
  if (dtype == DType::f64) return dispatch_avx2<pool_row<Unconverted, double, Kind>>();
  if (dtype == DType::f32) return dispatch_avx2<pool_row<Unconverted, float, Kind>>();
#ifdef __x86_64__
  if (has_avx2() && dtype == DType::f16) return Avx2::compiled<pool_row<Avx2, Float16, Kind>>;
  if (has_avx2() && dtype == DType::bf16) return Avx2::compiled<pool_row<Avx2, BFloat16, Kind>>;
#endif
  return nullptr;
}

}  // namespace

PoolRow row_pooler(const PoolProblem& problem, DType dtype) {
  if (!problem.is_max) return pooler_of<Reduction::average>(dtype);
  if (!problem.finds_places()) return pooler_of<Reduction::max>(dtype);
  const std::int64_t channels = problem.x.size(1);
  if (problem.taps) {
    return problem.indices ? nullptr : pooler_of<Reduction::max_and_taps>(dtype, channels);
  }
  return problem.indices.dtype == DType::i32 ? pooler_of<Reduction::max_and_i32>(dtype, channels)
                                             : pooler_of<Reduction::max_and_i64>(dtype, channels);
}

}  // namespace gemmet::detail::cpu
