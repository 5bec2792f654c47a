#include "backends/cpu/conv/gradients/weight_tile.hpp"

#include <utility>

#include "backends/cpu/common/vectors.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr int lanewise_rows = 4;

/// A dense tile fills three quarters of the registers.
template <class Isa>
constexpr int panel_vectors = Isa::registers * 3 / 4 / tile_rows;

/// The accumulators of `Rows` channels by `Vectors` of filters. Every loop over them is unrolled,
/// so that they stay in registers.
template <class Isa, int Rows, int Vectors>
class WeightRegisters {
 public:
  using Floats = Isa::Floats;
  static constexpr std::int64_t lanes = Isa::lanes;
  static constexpr std::int64_t pitch = lanes * panel_vectors<Isa>;

  GEMMET_INLINE explicit WeightRegisters(const WeightTile& tile) : tile_(tile) {
#pragma GCC unroll 32
    for (int at = 0; at < Rows * Vectors; ++at) {
      sums_[at / Vectors][at % Vectors] = Floats{};
      __builtin_prefetch(address_of(at), 1);
    }
  }

  GEMMET_INLINE void add_dense() {
    const float* channels[Rows];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) channels[row] = tile_.x + (row * tile_.channel_stride);
    const std::int64_t step = tile_.pixel_stride;
    for (const PixelRun& run : tile_.runs) {
      const float* dout = tile_.dout + (run.row * pitch);
      const float* const end = dout + (run.count * pitch);
      for (std::int64_t pixel = run.x; dout != end; dout += pitch, pixel += step) {
        Floats columns[Vectors];
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          load_vector(columns[vector], dout + (vector * lanes));
        }
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          Floats element;
          Isa::broadcast(element, channels[row][pixel]);
#pragma GCC unroll 4
          for (int vector = 0; vector < Vectors; ++vector) {
            Isa::multiply_add(sums_[row][vector], element, columns[vector]);
          }
        }
      }
    }
  }

  /// Each column takes a channel of its own group. With one row the groups have one channel.
  GEMMET_INLINE void add_lanewise() {
    static constexpr std::array lane_numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    typename Isa::Integers sources;
    load_vector(sources, lane_numbers.data());
    sources = (sources & -tile_.group_width) + tile_.first_channel;
    const LaneMask last_lanes = lanes_between(0, tile_.columns - ((Vectors - 1) * lanes));
    const std::int64_t step = tile_.pixel_stride;
    for (const PixelRun& run : tile_.runs) {
      const float* dout = tile_.dout + (run.row * pitch);
      const float* const end = dout + (run.count * pitch);
      for (std::int64_t pixel = run.x; dout != end; dout += pitch, pixel += step) {
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          Floats column;
          Floats inputs;
          load_vector(column, dout + (vector * lanes));
          const float* const first = tile_.x + pixel + (vector * lanes);
          if (vector == Vectors - 1) {
            Isa::load_masked(inputs, first, last_lanes);
          } else {
            load_vector(inputs, first);
          }
#pragma GCC unroll 4
          for (int row = 0; row < Rows; ++row) {
            Floats input = inputs;
            if constexpr (Rows > 1) Isa::permute(input, sources + row);
            Isa::multiply_add(sums_[row][vector], input, column);
          }
        }
      }
    }
  }

  GEMMET_INLINE void finish() {
    const bool adds = tile_.adds_to_sums;
#pragma GCC unroll 32
    for (int at = 0; at < Rows * Vectors; ++at) {
      Floats& sum = sums_[at / Vectors][at % Vectors];
      if (adds) {
        Floats earlier;
        load_vector(earlier, address_of(at));
        sum += earlier;
      }
      store_vector(sum, address_of(at));
    }
  }

 private:
  GEMMET_INLINE float* address_of(int at) const {
    return first_sum_ + (at / Vectors * sums_pitch_) + (at % Vectors * lanes);
  }

  const WeightTile& tile_;
  float* first_sum_ = tile_.sums;
  std::int64_t sums_pitch_ = tile_.sums_pitch;
  Floats sums_[Rows][Vectors];
};

template <class Isa, bool IsDense, int Rows, int Vectors>
GEMMET_INLINE void multiply_tile(const WeightTile* tile) {
  WeightRegisters<Isa, Rows, Vectors> registers{*tile};
  if constexpr (IsDense) {
    registers.add_dense();
  } else {
    registers.add_lanewise();
  }
  registers.finish();
}

template <class Isa, bool IsDense, int... Rows>
WeightKernels::Table table_of() {
  WeightKernels::Table table{};
  const auto add_row = [&]<int Row, int... Less>(std::integer_sequence<int, Less...>) {
    table[Row - 1] = {Isa::template compiled<multiply_tile<Isa, IsDense, Row, Less + 1>>...};
  };
  (add_row.template operator()<Rows>(std::make_integer_sequence<int, panel_vectors<Isa>>{}), ...);
  return table;
}

}  // namespace

WeightKernels::WeightKernels(int lanes, Product product)
    : lanes_(lanes),
      panel_width_(lanes * with_isa<int>(lanes, []<class Isa>(Isa) { return panel_vectors<Isa>; })),
      most_channels_(product == Product::dense ? tile_rows : lanewise_rows),
      kernels_(with_isa<Table>(lanes, [&]<class Isa>(Isa) {
        return product == Product::dense ? table_of<Isa, true, 1, 2, 3, 4, 5, tile_rows>()
                                         : table_of<Isa, false, 1, 2, lanewise_rows>();
      })) {}

}  // namespace gemmet::detail::cpu
