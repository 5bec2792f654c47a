// amax, amin and argmax.

#include "backends/cpu/common/extreme_key.hpp"
#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/reduce/kernels.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu::over_axes {
namespace {

template <class Bits>
struct Extremes {
  using Key = typename ExtremeKey<Bits>::Key;

  static ExtremeKey<Bits> order_of(const Settings& settings) {
    return ExtremeKey<Bits>{settings.dtype, settings.operation == ReduceOp::amin};
  }
  GEMMET_INLINE static Key* keys(States states) { return reinterpret_cast<Key*>(states.values); }

  static void start(States states, std::int64_t count) {
    std::fill_n(keys(states), count, ExtremeKey<Bits>::least);
  }

  GEMMET_INLINE static void add_rows(Settings settings, States states, Block block) {
    const ExtremeKey<Bits> key_of = order_of(settings);
    for (std::int64_t output = 0; output < block.outputs; ++output) {
      const Bits* const x = reinterpret_cast<const Bits*>(block.x) + (output * block.output_stride);
      Key& own = keys(states)[output];
      own = std::max(own, key_of.largest(x, block.steps, block.step_stride));
    }
  }

  /// Several rows at a time spare loads and stores of the keys. The last may be repeated.
  template <int Rows>
  GEMMET_INLINE static void add_to_columns(const ExtremeKey<Bits> key_of, Key* __restrict own,
                                           const Block block, std::int64_t step) {
    const Bits* rows[Rows];
    for (std::int64_t i = 0; i < Rows; ++i) {
      rows[i] = reinterpret_cast<const Bits*>(block.x) +
                (std::min(step + i, block.steps - 1) * block.step_stride);
    }
    for (std::int64_t i = 0; i < block.outputs; ++i) {
      Outliers<Bits> outliers{rows[0][i]};
      for (int row = 1; row < Rows; ++row) outliers.add(rows[row][i]);
      own[i] = key_of.larger(own[i], key_of.largest(outliers));
    }
  }

  GEMMET_INLINE static void add_columns(Settings settings, States states, Block block) {
    const ExtremeKey<Bits> key_of = order_of(settings);
    std::int64_t step = 0;
    for (; step + 4 < block.steps; step += 8) add_to_columns<8>(key_of, keys(states), block, step);
    if (step < block.steps) add_to_columns<4>(key_of, keys(states), block, step);
  }

  static void merge(States states, States others, std::int64_t first, std::int64_t count,
                    std::int64_t /*index*/) {
    for (std::int64_t i = 0; i < count; ++i) {
      keys(states)[i] = std::max(keys(states)[i], keys(others)[first + i]);
    }
  }

  GEMMET_INLINE static void store(Settings settings, States states, std::int64_t count,
                                  std::byte* out, std::int64_t stride) {
    const ExtremeKey<Bits> key_of = order_of(settings);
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
    const std::int64_t run = std::max<std::int64_t>(2048 / sizeof(Bits), block.steps / 1024 * 64);
    const ExtremeKey<Bits> quick_key{settings.dtype};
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
        Bits element = 0;
        for (std::int64_t first = 0; first < block.steps; first += run) {
          const std::int64_t count = std::min(run, block.steps - first);
          const Bits largest = quick_key.element_of(quick_key.largest(x + first, count, 1));
          consider(largest, first);
          element = place == first ? largest : element;
        }
        place += first_like(key_of, element, x + place, std::min(run, block.steps - place));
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
  /// The place of the first that has the key of `element`, which is among them.
  GEMMET_INLINE static std::int64_t first_like(const SortKey<Bits>& key_of, Bits element,
                                               const Bits* x, std::int64_t count) {
    const auto magnitude = static_cast<Bits>(element & ~key_of.float_sign);
    if (magnitude != 0 && magnitude <= key_of.infinity) {
      // Only a zero or a NaN has equals with other bits. With no early exit, this is vectorised.
      using Place = std::make_signed_t<Bits>;
      Place from_end = 0;
      auto left = static_cast<Place>(count);
      for (std::int64_t i = 0; i < count; ++i, --left) {
        const auto here = static_cast<Place>(left & (x[i] == element ? -1 : 0));
        from_end = here > from_end ? here : from_end;
      }
      return count - from_end;
    }
    std::int64_t first = 0;
    while (first + 1 < count && key_of(x[first]) != key_of(element)) ++first;
    return first;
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
  if (operation != ReduceOp::argmax) {
    return kernels_with<Extremes<Bits>>(dispatch_avx2<Extremes<Bits>::store>());
  }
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
