#pragma once

// A warp's MMAs. Pixels are their rows and filters their columns. ldmatrix takes an address for
// each row, so it reads the windows straight from the patch: im2col is only a table of offsets.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/conv/grouped/places.cuh"
#include "backends/cuda/conv/grouped/ptx.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

/// For each row tile of 16 pixels, and each column tile.
template <int RowTiles>
using Accumulators = float[RowTiles][column_tiles][4];

/// Fills the table of each vector of k's offset from a window's first tap. More entries follow, so
/// that the main loop can read ahead.
__device__ __forceinline__ void tabulate_tap_offsets(const Params& params) {
  int* const table = reinterpret_cast<int*>(dynamic_shared() + params.shared.tap_offsets);
#pragma unroll 1
  for (int k = threadIdx.x; k < params.k_vectors + spare_tap_offsets; k += blockDim.x) {
    int vector = min(k, params.k_vectors - 1);
    const int row = params.window_rows.divmod(vector);
    const int column = params.window_columns.divmod(vector);
    table[k] = patch_offset(params.shared, row * params.conv.rows.dilation,
                            column * params.conv.columns.dilation) +
               (16 * vector);
  }
}

/// The addresses that this lane gives to ldmatrix.
template <int RowTiles>
struct Sources {
  /// The offset in the patch of each row tile's window, in the slice's first group.
  int windows[RowTiles];
  unsigned filters[column_tiles];
};

template <class T, int Count>
__device__ __forceinline__ void load_pixels(std::uint32_t (&words)[Count], unsigned row) {
  ldmatrix(words, row);
  if constexpr (sizeof(T) == 4) {
#pragma unroll
    for (std::uint32_t& word : words) word = rounded_to_tf32(word);
  }
}

template <int Count>
using Vectors = std::integral_constant<int, Count>;

/// Calls `step(Vectors<2>, k, offset in a window, offset in a filter)` along k. It takes `Taps`
/// rows of the window at once. An odd last vector gets a step of its own, as padding it with zero
/// weights would let an infinity make a NaN.
template <int Taps, int Unroll, class Step>
__device__ __forceinline__ void for_each_step(const Params& params, Step step) {
  const unsigned thread = unhoisted_thread_index();
  const int* const table =
      reinterpret_cast<const int*>(dynamic_shared() + params.shared.tap_offsets) +
      (thread % 32 / 16 * Taps);
  const int second = thread / 8 % 2 * Taps * 16;
  int window = table[0];
  int k = 0;
  // A path round the loop would make the compiler copy the accumulators, and spill some.
  if constexpr (Taps > 1) __builtin_assume(params.k_vectors > Taps);
#pragma unroll Unroll
  for (; k + Taps < params.k_vectors; k += 2 * Taps) {
    const int next = table[k + (2 * Taps)];
    step(Vectors<2>{}, k, window, (16 * k) + second);
    window = next;
  }
  if (k < params.k_vectors) step(Vectors<1>{}, k, window, 16 * k);
}

/// A slice with too few groups repeats its last, and the results are dropped.
__device__ __forceinline__ int group_offset(const Params& params, const Slice& slice, int group) {
  return min(group, slice.groups - 1) * params.group_vectors.size() * 16;
}

/// Each group has MMAs of its own, so no NaN passes from one to another. With 3 `Taps`, a row of
/// the patch is loaded once for the three row tiles that read it.
template <class T, int Taps, int Groups, int GroupTiles, int RowTiles>
__device__ __forceinline__ void multiply_groups(const Params& params, const Slice& slice,
                                                const Sources<RowTiles>& sources, unsigned patch,
                                                Accumulators<RowTiles>& accumulators) {
  constexpr int unroll = Taps > 1 || Groups > 2 ? 1 : (RowTiles == 2 ? 4 : 2) / Groups;
  for_each_step<Taps, unroll>(params, [&](auto vectors, int /*k*/, int window, int filter) {
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      const unsigned start = patch + window + (group == 0 ? 0 : group_offset(params, slice, group));
      std::uint32_t a[RowTiles + Taps - 1][2 * vectors.value];
#pragma unroll
      for (int i = 0; i < Taps * GroupTiles; ++i) {
        const int tap = i / GroupTiles;
        // Each row is loaded for the first tap that reads it, so that few are live at once.
#pragma unroll
        for (int row = tap == 0 ? 0 : RowTiles - 1 + tap;
             i % GroupTiles == 0 && row < RowTiles + tap; ++row) {
          load_pixels<T>(
              a[row], start + (Taps == 1 ? sources.windows[row % RowTiles]
                                         : sources.windows[0] + (row * params.shared.row_pitch)));
        }
        const int tile = (group * GroupTiles) + (i % GroupTiles);
        std::uint32_t b[vectors.value];
        ldmatrix(b, sources.filters[tile] + filter + (16 * tap));
#pragma unroll
        for (int row = 0; row < RowTiles; ++row) mma<T>(accumulators[row][tile], a[row + tap], b);
      }
    }
  });
}

/// Calls `use(Vectors<groups>, Vectors<column tiles of each>)`.
template <class Use>
__device__ __forceinline__ void with_slice_shape(const Params& params, const Slice& slice,
                                                 const Use& use) {
  if (params.slice_groups == 4) {
    use(Vectors<4>{}, Vectors<1>{});
  } else if (params.slice_groups == 2) {
    use(Vectors<2>{}, Vectors<2>{});
  } else if (slice.filters > 24) {
    use(Vectors<1>{}, Vectors<4>{});
  } else if (slice.filters > 16) {
    use(Vectors<1>{}, Vectors<3>{});
  } else {
    use(Vectors<1>{}, Vectors<2>{});
  }
}

template <class T, int Taps, int RowTiles>
__device__ __forceinline__ void multiply_slice(const Params& params, const Slice& slice,
                                               const Sources<RowTiles>& sources, unsigned patch,
                                               Accumulators<RowTiles>& accumulators) {
  with_slice_shape(params, slice, [&](auto groups, auto tiles) {
    multiply_groups<T, Taps, groups.value, tiles.value>(params, slice, sources, patch,
                                                        accumulators);
  });
}

}  // namespace gemmet::detail::cuda::kernels::grouped
