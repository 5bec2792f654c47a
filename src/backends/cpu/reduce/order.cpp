// amax, amin and argmax compare elements as integer keys. So 16-bit floats are never widened, NaN
// needs no branch, and one kernel serves all dtypes of a size.

#include <algorithm>
#include <limits>

#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/reduce/kernels.hpp"
#include "core/dtypes.hpp"
#include "core/sort_key.hpp"

namespace gemmet::detail::cpu::over_axes {
namespace {

/// A one-to-one map of elements to signed keys, of which the largest is amax's or amin's result.
/// It is IEEE 754's total order, rotated so that the NaNs at its bottom wrap round to the top.
template <class Bits>
class ExtremeKey {
 public:
  using Key = std::make_signed_t<Bits>;
  static constexpr Key least = std::numeric_limits<Key>::min();

  explicit ExtremeKey(const Settings& settings) {
    const SortKey<Bits> format{settings.dtype};
    if (format.float_sign != 0) {
      magnitude_ = std::numeric_limits<Key>::max();
      nans_ = static_cast<Bits>(magnitude_ - format.infinity);
    }
    if (settings.operation == ReduceOp::amin) reversal_ = format.ones;
  }

  GEMMET_INLINE Key operator()(Bits bits) const {
    return static_cast<Key>((ordered(bits) ^ reversal_) - nans_);
  }
  GEMMET_INLINE Bits element_of(Key key) const {
    return ordered(static_cast<Bits>((static_cast<Bits>(key) + nans_) ^ reversal_));
  }

 private:
  /// Its own inverse.
  GEMMET_INLINE Bits ordered(Bits bits) const {
    const auto is_negative = static_cast<Bits>(static_cast<Key>(bits) >> ((8 * sizeof(Bits)) - 1));
    return static_cast<Bits>(bits ^ (is_negative & magnitude_));
  }

  Bits magnitude_ = 0;
  Bits nans_ = 0;
  Bits reversal_ = 0;
};

template <class Bits>
GEMMET_INLINE auto largest_key(const ExtremeKey<Bits>& key_of, const Bits* x, std::int64_t count,
                               std::int64_t stride) {
  auto largest = ExtremeKey<Bits>::least;
  if (stride == 1 && count >= 8) {
    for (std::int64_t i = 0; i < count; ++i) largest = std::max(largest, key_of(x[i]));
  } else {
    for (std::int64_t i = 0; i < count; ++i) largest = std::max(largest, key_of(x[i * stride]));
  }
  return largest;
}

template <class Bits>
struct Extremes {
  using Key = typename ExtremeKey<Bits>::Key;

  GEMMET_INLINE static Key* keys(States states) { return reinterpret_cast<Key*>(states.values); }

  static void start(States states, std::int64_t count) {
    std::fill_n(keys(states), count, ExtremeKey<Bits>::least);
  }

  GEMMET_INLINE static void add_rows(Settings settings, States states, Block block) {
    const ExtremeKey<Bits> key_of{settings};
    for (std::int64_t output = 0; output < block.outputs; ++output) {
      const Bits* const x = reinterpret_cast<const Bits*>(block.x) + (output * block.output_stride);
      Key& own = keys(states)[output];
      own = std::max(own, largest_key(key_of, x, block.steps, block.step_stride));
    }
  }

  GEMMET_INLINE static void add_columns(Settings settings, States states, Block block) {
    const ExtremeKey<Bits> key_of{settings};
    Key* const own = keys(states);
    // Four rows at a time spare loads and stores of the keys. The last may be repeated.
    for (std::int64_t step = 0; step < block.steps; step += 4) {
      const Bits* rows[4];
      for (std::int64_t i = 0; i < 4; ++i) {
        rows[i] = reinterpret_cast<const Bits*>(block.x) +
                  (std::min(step + i, block.steps - 1) * block.step_stride);
      }
#pragma omp simd
      for (std::int64_t i = 0; i < block.outputs; ++i) {
        Key largest = own[i];
        for (const Bits* const row : rows) {
          const Key key = key_of(row[i]);
          largest = key > largest ? key : largest;
        }
        own[i] = largest;
      }
    }
  }

  static void merge(States states, States others, std::int64_t first, std::int64_t count,
                    std::int64_t /*index*/) {
    for (std::int64_t i = 0; i < count; ++i) {
      keys(states)[i] = std::max(keys(states)[i], keys(others)[first + i]);
    }
  }

  static void store(Settings settings, States states, std::int64_t count, std::byte* out,
                    std::int64_t stride) {
    const ExtremeKey<Bits> key_of{settings};
    for (std::int64_t i = 0; i < count; ++i) {
      reinterpret_cast<Bits*>(out)[i * stride] = key_of.element_of(keys(states)[i]);
    }
  }
};

/// Ties go to the lower index, so the order of the work does not matter. The starting state wins
/// only where all elements are the least, and then its index is right.
template <class Bits>
struct FirstLargest {
  GEMMET_INLINE static Bits* keys(States states) { return reinterpret_cast<Bits*>(states.values); }

  GEMMET_INLINE static void take(States states, std::int64_t output, Bits key, std::int64_t index) {
    const Bits own_key = keys(states)[output];
    const std::int64_t own_index = states.indices[output];
    const bool wins = (key > own_key) | ((key == own_key) & (index < own_index));
    keys(states)[output] = wins ? key : own_key;
    states.indices[output] = wins ? index : own_index;
  }

  static void start(States states, std::int64_t count) {
    std::fill_n(keys(states), count, 0);
    std::fill_n(states.indices, count, 0);
  }

  /// The first run that holds the largest is found by amax's cheaper loop, and then searched.
  GEMMET_INLINE static void add_rows(Settings settings, States states, Block block) {
    constexpr std::int64_t run = 1024 / sizeof(Bits);
    const ExtremeKey<Bits> quick_key{settings};
    const SortKey<Bits> key_of{settings.dtype};
    const bool has_vectors = block.step_stride == 1 && block.steps >= 16;
    for (std::int64_t output = 0; output < block.outputs; ++output) {
      const Bits* const x = reinterpret_cast<const Bits*>(block.x) + (output * block.output_stride);
      Bits best = 0;
      std::int64_t place = 0;
      const auto consider = [&](Bits element, std::int64_t at) GEMMET_INLINE_LAMBDA {
        const Bits key = key_of(element);
        place = key > best ? at : place;
        best = std::max(best, key);
      };
      if (has_vectors) {
        for (std::int64_t first = 0; first < block.steps; first += run) {
          const std::int64_t count = std::min(run, block.steps - first);
          consider(quick_key.element_of(largest_key(quick_key, x + first, count, 1)), first);
        }
        place += first_with(key_of, best, x + place, std::min(run, block.steps - place));
      } else {
        for (std::int64_t i = 0; i < block.steps; ++i) consider(x[i * block.step_stride], i);
      }
      take(states, output, best, block.index + (place * block.index_step));
    }
  }

  /// Steps are counted in the keys' own width, so that both fill the same vectors.
  GEMMET_INLINE static void add_columns(Settings settings, States states, Block block) {
    const SortKey<Bits> key_of{settings.dtype};
    Bits best[most_outputs];
    Bits places[most_outputs];
    std::fill_n(best, block.outputs, 0);
    std::fill_n(places, block.outputs, 0);
    for (std::int64_t step = 0; step < block.steps; ++step) {
      const Bits* const x = reinterpret_cast<const Bits*>(block.x) + (step * block.step_stride);
      const auto place = static_cast<Bits>(step);
      for (std::int64_t i = 0; i < block.outputs; ++i) {
        const Bits key = key_of(x[i]);
        const Bits so_far = best[i];
        const auto wins = static_cast<Bits>(key > so_far ? key_of.ones : 0);
        places[i] = static_cast<Bits>((place & wins) | (places[i] & ~wins));
        best[i] = std::max(so_far, key);
      }
    }
    for (std::int64_t i = 0; i < block.outputs; ++i) {
      take(states, i, best[i],
           block.index + (static_cast<std::int64_t>(places[i]) * block.index_step));
    }
  }

  static void merge(States states, States others, std::int64_t first, std::int64_t count,
                    std::int64_t index) {
    for (std::int64_t i = 0; i < count; ++i) {
      take(states, i, keys(others)[first + i], others.indices[first + i] + index);
    }
  }

 private:
  /// With no early exit, so that it is vectorised.
  GEMMET_INLINE static std::int64_t first_with(const SortKey<Bits>& key_of, Bits key, const Bits* x,
                                               std::int64_t count) {
    Bits first = key_of.ones;
    Bits place = 0;
    for (std::int64_t i = 0; i < count; ++i, ++place) {
      const auto differs = static_cast<Bits>(key_of(x[i]) == key ? 0 : key_of.ones);
      first = std::min(first, static_cast<Bits>(place | differs));
    }
    return static_cast<std::int64_t>(first);
  }
};

template <class Index>
void store_indices(Settings /*settings*/, States states, std::int64_t count, std::byte* out,
                   std::int64_t stride) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<Index*>(out)[i * stride] = static_cast<Index>(states.indices[i]);
  }
}

template <class Own>
Kernels kernels_with(decltype(Kernels::store) store) {
  return {Own::start, dispatch_avx2<Own::add_rows>(), dispatch_avx2<Own::add_columns>(), Own::merge,
          store};
}

template <class Bits>
Kernels kernels_for_order(ReduceOp operation, DType out) {
  if (operation != ReduceOp::argmax) return kernels_with<Extremes<Bits>>(Extremes<Bits>::store);
  return kernels_with<FirstLargest<Bits>>(out == DType::i32 ? store_indices<std::int32_t>
                                                            : store_indices<std::int64_t>);
}

}  // namespace

Kernels order_kernels(ReduceOp operation, DType x, DType out) {
  if (bytes_of(x) == 2) return kernels_for_order<std::uint16_t>(operation, out);
  if (bytes_of(x) == 4) return kernels_for_order<std::uint32_t>(operation, out);
  return kernels_for_order<std::uint64_t>(operation, out);
}

}  // namespace gemmet::detail::cpu::over_axes
