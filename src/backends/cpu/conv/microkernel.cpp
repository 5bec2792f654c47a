#include "backends/cpu/conv/microkernel.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/common/vectors.hpp"

namespace gemmet::detail::cpu {
namespace {

/// For the kernels that take the number of sliding taps from the tile.
constexpr int any_taps = -1;

/// The accumulators of `Rows` rows by one panel. Every loop over them is unrolled, so that they
/// stay in registers.
template <class Isa, int Rows, int Vectors>
class RegisterTile {
 public:
  using Floats = Isa::Floats;
  static constexpr std::int64_t lanes = Isa::lanes;
  static constexpr std::int64_t width = lanes * Vectors;

  GEMMET_INLINE RegisterTile(MicroTile& tile, std::int64_t column, std::int64_t end)
      : tile_(tile),
        column_(column),
        is_partial_(end - column < width),
        last_lanes_(lanes_between(0, std::min(end - column, width) - (width - lanes))) {
#pragma GCC unroll 32
    for (int at = 0; at < Rows * Vectors; ++at) sums_[at / Vectors][at % Vectors] = Floats{};
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) a_[row] = tile.a + tile.a_rows[row];
  }

  bool is_partial() const { return is_partial_; }

  GEMMET_INLINE void add_dense() {
    prefetch_outputs();
    const std::byte* ahead = tile_.ahead;
    const std::int64_t ahead_step = tile_.ahead_step;
    for (const TapRun& run : tile_.runs) {
      const float* b = panel() + (run.b * width);
      const std::int64_t end = run.a + tile_.run_length;
      std::int64_t k = run.a;
      for (; k + 4 <= end; k += 4, b += 4 * width) {
#pragma GCC unroll 4
        for (int step = 0; step < 4; ++step) {
          if (step % prefetch_period == 0) {
            __builtin_prefetch(ahead, 0, 2);
            ahead += ahead_step;
          }
          add_outer(k + step, b + (step * width));
        }
      }
      for (; k < end; ++k, b += width) add_outer(k, b);
    }
    tile_.ahead = ahead;
  }

  /// For the products whose A is read by vectors.
  template <Product Kind, bool IsPartial>
  GEMMET_INLINE void add_lanewise() {
    const std::int64_t length = Kind == Product::block_diagonal ? tile_.run_length : 1;
    typename Isa::Integers group_starts{};
    if constexpr (Kind == Product::block_diagonal) {
      static constexpr std::array lane_numbers{0, 1, 2,  3,  4,  5,  6,  7,
                                               8, 9, 10, 11, 12, 13, 14, 15};
      load_vector(group_starts, lane_numbers.data());
      group_starts &= -static_cast<std::int32_t>(length);
    }
    for (const TapRun& run : tile_.runs) {
      Floats inputs[Rows];
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        load<IsPartial>(inputs[row], a_[row] + (column_ + run.a));
      }
      typename Isa::Integers sources = group_starts;
      for (std::int64_t k = 0; k < length; ++k, sources += 1) {
        Floats weights;
        load_weights<Kind>(weights, run.b + k);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          Floats input = inputs[row];
          if constexpr (Kind == Product::block_diagonal) Isa::permute(input, sources);
          Isa::multiply_add(sums_[row][0], input, weights);
        }
      }
    }
  }

  template <Product Kind, int Taps, bool IsPartial>
  GEMMET_INLINE void add_sliding() {
    const TapRun* run = tile_.runs.data();
    const TapRun* const end = run + tile_.runs.size();
    const std::int64_t pitch = run[1].a - run[0].a;
    while (run != end) {
      if constexpr (Taps == any_taps) {
        // In pieces whose weights fit the registers.
        std::int64_t left = tile_.sliding_taps;
        for (; left >= 8; left -= 8) slide<Kind, 8, IsPartial>(run, pitch);
        if ((left & 4) != 0) slide<Kind, 4, IsPartial>(run, pitch);
        if ((left & 2) != 0) slide<Kind, 2, IsPartial>(run, pitch);
        if ((left & 1) != 0) slide<Kind, 1, IsPartial>(run, pitch);
      } else {
        slide<Kind, Taps, IsPartial>(run, pitch);
      }
    }
  }

  template <Product Kind, int Taps, bool IsPartial>
  GEMMET_INLINE void add_and_finish() {
    if constexpr (Kind == Product::depthwise || Kind == Product::block_diagonal) prefetch_pixels();
    if constexpr (Taps != 0) {
      add_sliding<Kind, Taps, IsPartial>();
    } else if constexpr (Kind != Product::dense) {
      add_lanewise<Kind, IsPartial>();
    }
    finish<IsPartial>();
  }

  template <bool IsPartial>
  GEMMET_INLINE void finish() {
    const TileOutput& output = tile_.output;
    if (output.has_bias_by_column) {
      add_rows<IsPartial>(output.bias + column_, nullptr);
    } else if (output.bias != nullptr) {
#pragma GCC unroll 32
      for (int at = 0; at < Rows * Vectors; ++at) {
        Floats bias;
        Isa::broadcast(bias, output.bias[at / Vectors * output.bias_stride]);
        sums_[at / Vectors][at % Vectors] += bias;
      }
    }
    if (output.residual != nullptr) {
      add_rows<IsPartial>(output.residual + column_, output.residual_rows);
    }
    if (output.clamps) {
      Floats ceiling;
      Isa::broadcast(ceiling, output.ceiling);
#pragma GCC unroll 32
      for (int at = 0; at < Rows * Vectors; ++at) {
        Isa::raise_to(sums_[at / Vectors][at % Vectors], Floats{});
        Isa::lower_to(sums_[at / Vectors][at % Vectors], ceiling);
      }
    }
    float* const first = output.out + column_;
    const std::int64_t* const rows = output.out_rows;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      float* const out = first + rows[row];
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        if (IsPartial && vector == Vectors - 1) {
          Isa::store_masked(sums_[row][vector], out + (vector * lanes), last_lanes_);
        } else {
          store_vector(sums_[row][vector], out + (vector * lanes));
        }
      }
    }
  }

 private:
  GEMMET_INLINE const float* panel() const { return tile_.b + (column_ * tile_.depth); }

  template <bool IsMasked>
  GEMMET_INLINE void load(Floats& vector, const float* first) const {
    if constexpr (IsMasked) return Isa::load_masked(vector, first, last_lanes_);
    load_vector(vector, first);
  }

  template <Product Kind>
  GEMMET_INLINE void load_weights(Floats& weights, std::int64_t k) const {
    if constexpr (Kind == Product::stencil) return Isa::broadcast(weights, tile_.b[k]);
    load_vector(weights, panel() + (k * width));
  }

  /// Adds so many taps, and moves `run` past them.
  template <Product Kind, int Taps, bool IsPartial>
  GEMMET_INLINE void slide(const TapRun*& run, std::int64_t pitch) {
    Floats weights[Taps];
#pragma GCC unroll 8
    for (int tap = 0; tap < Taps; ++tap) load_weights<Kind>(weights[tap], run[tap].b);
    const float* source = a_[0] + (column_ + run->a);
#pragma GCC unroll 16
    for (int line = 0; line < Rows + Taps - 1; ++line, source += pitch) {
      Floats input;
      load<IsPartial>(input, source);
#pragma GCC unroll 8
      for (int tap = 0; tap < Taps; ++tap) {
        const int row = line - tap;
        if (row >= 0 && row < Rows) Isa::multiply_add(sums_[row][0], input, weights[tap]);
      }
    }
    run += Taps;
  }

  GEMMET_INLINE void prefetch_pixels() const {
    if (tile_.runs.empty()) return;
    const std::int64_t offset = column_ + tile_.runs.back().a + (tile_.ahead_step / 4);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) __builtin_prefetch(a_[row] + offset);
    prefetch_outputs();
  }

  /// Their lines arrive while the sums are made.
  GEMMET_INLINE void prefetch_outputs() const {
    const TileOutput& output = tile_.output;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (std::int64_t at = 0; at < width; at += 16) {
        __builtin_prefetch(output.out + output.out_rows[row] + column_ + at, 1);
        if (output.residual == nullptr) continue;
        __builtin_prefetch(output.residual + output.residual_rows[row] + column_ + at);
      }
    }
  }

  GEMMET_INLINE void add_outer(std::int64_t k, const float* b) {
    Floats columns[Vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      load_vector(columns[vector], b + (vector * lanes));
    }
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      Floats element;
      Isa::broadcast(element, a_[row][k]);
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        Isa::multiply_add(sums_[row][vector], element, columns[vector]);
      }
    }
  }

  /// With no `rows`, the same one is added to each.
  template <bool IsPartial, class Offsets>
  GEMMET_INLINE void add_rows(const float* first, Offsets rows) {
#pragma GCC unroll 32
    for (int at = 0; at < Rows * Vectors; ++at) {
      const float* source = first + (at % Vectors * lanes);
      if constexpr (std::is_pointer_v<Offsets>) source += rows[at / Vectors];
      Floats addend;
      if (at % Vectors == Vectors - 1) {
        load<IsPartial>(addend, source);
      } else {
        load<false>(addend, source);
      }
      sums_[at / Vectors][at % Vectors] += addend;
    }
  }

  MicroTile& tile_;
  std::int64_t column_;
  bool is_partial_;
  LaneMask last_lanes_;
  const float* a_[Rows];
  Floats sums_[Rows][Vectors];
};

/// A dense product takes one panel a call. In a loop, GCC would hoist the epilogue's constants into
/// registers that the accumulators need.
template <class Isa, Product Kind, int Taps, int Rows, int Vectors>
GEMMET_INLINE void multiply_panels(MicroTile* tile, std::int64_t begin, std::int64_t end) {
  using Registers = RegisterTile<Isa, Rows, Vectors>;
  for (std::int64_t column = begin; column < end; column += Registers::width) {
    // Masked stores are slow, so a stencil's last vector overlaps the one before where it can.
    if (Kind == Product::stencil && column > begin && tile->output.residual != tile->output.out) {
      column = std::min(column, end - Registers::width);
    }
    Registers registers{*tile, column, end};
    if constexpr (Kind == Product::dense) registers.add_dense();
    if (registers.is_partial()) {
      registers.template add_and_finish<Kind, Taps, true>();
    } else {
      registers.template add_and_finish<Kind, Taps, false>();
    }
    if constexpr (Kind == Product::dense) return;
  }
}

/// A dense tile fills three quarters of the registers. The others are bound by their loads.
template <class Isa>
constexpr int vectors_of(Product product) {
  return product == Product::dense ? Isa::registers * 3 / 4 / tile_rows : 1;
}

template <class Isa, Product Kind, int Taps = 0>
Microkernels::Table table_of() {
  constexpr int vectors = vectors_of<Isa>(Kind);
  Microkernels::Table table{};
  [&]<int... At>(std::integer_sequence<int, At...>) {
    ((table[At / vectors][At % vectors] = Isa::template compiled<
          multiply_panels<Isa, Kind, Taps, (At / vectors) + 1, (At % vectors) + 1>>),
     ...);
  }(std::make_integer_sequence<int, tile_rows * vectors>{});
  return table;
}

template <class Isa, Product Kind>
Microkernels::Table sliding_table_of(std::int64_t taps) {
  switch (taps) {
    case 3: return table_of<Isa, Kind, 3>();
    case 5: return table_of<Isa, Kind, 5>();
    case 7: return table_of<Isa, Kind, 7>();
    default: return taps == 0 ? table_of<Isa, Kind>() : table_of<Isa, Kind, any_taps>();
  }
}

}  // namespace

Microkernels::Microkernels(int lanes, Product product, std::int64_t sliding_taps)
    : lanes_(lanes),
      vectors_(with_isa<int>(lanes, [&]<class Isa>(Isa) { return vectors_of<Isa>(product); })),
      kernels_(with_isa<Table>(lanes, [&]<class Isa>(Isa) {
        switch (product) {
          case Product::dense: return table_of<Isa, Product::dense>();
          case Product::depthwise: return sliding_table_of<Isa, Product::depthwise>(sliding_taps);
          case Product::block_diagonal: return table_of<Isa, Product::block_diagonal>();
          default: return sliding_table_of<Isa, Product::stencil>(sliding_taps);
        }
      })) {}

std::int64_t Microkernels::widest_block(int lanes) {
  // A group that fills a vector is a dense product.
  return with_isa<int>(
      lanes, []<class Isa>(Isa) { return std::min(Isa::permuted_lanes, Isa::lanes / 2); });
}

}  // namespace gemmet::detail::cpu
