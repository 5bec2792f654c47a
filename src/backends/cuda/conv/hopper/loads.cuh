#pragma once

// Gathers a k block of x and of w into swizzled tiles, by cp.async in the widest pieces that the
// layouts allow. What lies in the padding or past an end is filled with zeros, in both operands,
// so no NaN leaks in from outside a window.
//
// A K-major tile has a row for each pixel or filter. An MN-major tile has a row for each k, in one
// box for each 128 bytes of pixels.

#include "backends/cuda/conv/hopper/config.cuh"
#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

/// `across(i)` is the Place of a row's element i, and `down(i)` that of row i. A thread keeps its
/// column, so it has only an addition and `exists(column, row)` to do for each piece.
template <class Config, int Piece, int Rows, int RowBytes, class Across, class Down, class Exists>
__device__ __forceinline__ void gather(unsigned thread, unsigned char* tile, const void* data,
                                       Across across, Down down, Exists exists) {
  using Element = typename Config::Element;
  // cp.async takes no less than a word, so single 16-bit elements pass through registers in pairs.
  constexpr int bytes = Piece < 4 ? 4 : Piece;
  constexpr unsigned per_row = RowBytes / bytes;
  constexpr int row_step = Config::threads / per_row;
  constexpr int pieces = Rows / row_step;
  const unsigned column = thread % per_row * bytes;
  const unsigned first_row = thread / per_row;
  const unsigned first = (column / row_bytes * Rows * row_bytes) + (first_row * row_bytes) +
                         ((column % row_bytes) ^ (first_row % 8 * 16));
  const auto to = [&](unsigned i) {
    return tile + (first ^ (i * row_step % 8 * 16)) + (i * row_step * row_bytes);
  };
  const auto source = [&](Place own, Place row) {
    return advanced(static_cast<const Element*>(data),
                    static_cast<unsigned>(own.offset) + row.offset);
  };

  const Place own = across(column / sizeof(Element));
  if constexpr (Piece >= 4) {
    // The rows are read first, as the compiler moves no load past a cp.async.
    constexpr int batch = pieces % 4 == 0 ? 4 : 2;
#pragma unroll 2
    for (int start = 0; start < pieces; start += batch) {
      Place rows[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) rows[i] = down(first_row + ((start + i) * row_step));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        cp_async_or_zero<Piece>(shared_address(to(start + i)), source(own, rows[i]),
                                exists(own, rows[i]));
      }
    }
  } else {
    const Place next = across((column / sizeof(Element)) + 1);
    constexpr int batch = pieces % 16 == 0 ? 16 : 8;
    static_assert(pieces % batch == 0 && batch * row_step % 8 == 0);
#pragma unroll 1
    for (int start = 0; start < pieces; start += batch) {
      std::uint32_t halves[batch][2];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const Place row = down(first_row + ((start + i) * row_step));
        halves[i][0] = load_or_zero(source(own, row), exists(own, row));
        halves[i][1] = load_or_zero(source(next, row), exists(next, row));
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        *reinterpret_cast<std::uint32_t*>(to(i) + (start * row_step * row_bytes)) =
            __byte_perm(halves[i][0], halves[i][1], 0x5410);
      }
    }
  }
}

template <class Config, bool HasVectors, int Rows, int RowBytes, class... Arguments>
__device__ __forceinline__ void gather_by(int piece, Arguments... arguments) {
  if constexpr (HasVectors) {
    gather<Config, 16, Rows, RowBytes>(threadIdx.x % Config::threads, arguments...);
  } else {
    const unsigned thread = unhoisted_thread_index() % Config::threads;
    if (piece == 16) return gather<Config, 16, Rows, RowBytes>(thread, arguments...);
    if (piece == 8) return gather<Config, 8, Rows, RowBytes>(thread, arguments...);
    if constexpr (!Config::is_tf32) {
      if (piece == 2) return gather<Config, 2, Rows, RowBytes>(thread, arguments...);
    }
    gather<Config, 4, Rows, RowBytes>(thread, arguments...);
  }
}

/// The k that a row of an MN-major tile holds. TF32's are interleaved, so that the four which a
/// warp reads at once lie in other banks.
template <class Config>
__device__ __forceinline__ unsigned k_of_row(unsigned row) {
  return Config::is_tf32 ? (row & ~7U) + (row % 8 / 2) + (row % 2 * 4) : row;
}

/// `k_block` counts from the block's first. `HasVectors` says that the pieces are 16 bytes.
template <class Config, bool HasVectors>
__device__ __forceinline__ void gather_w(const Params& params, const Work& work, int k_block,
                                         unsigned char* stage) {
  // A row's position is its filter, and a column's is the count of filters that it has.
  const unsigned first_k = (work.first_k_block + k_block) * Config::block_k;
  gather_by<Config, HasVectors, Config::block_n, row_bytes>(
      params.w_piece, stage + Config::x_bytes, params.w,
      [&](unsigned k) {
        const bool exists = first_k + k < static_cast<unsigned>(params.k.count);
        return Place{static_cast<int>((first_k + k) * params.w_k_stride),
                     exists ? static_cast<unsigned>(work.filters) : 0};
      },
      [&](unsigned filter) {
        return Place{static_cast<int>((work.first_filter + filter) * params.w_filter_stride),
                     filter};
      },
      [](Place own, Place row) { return row.position < own.position; });
}

template <class Config, bool IsKMajor, bool HasVectors>
__device__ __forceinline__ void gather_x(const Params& params, const Work& work, int k_block,
                                         unsigned char* stage) {
  const Place* const ks = Config::tables(work).k[k_block % (2U * k_table_blocks)];
  const auto pixel = [&](unsigned i) { return Config::tables(work).pixels[i]; };
  const auto is_inside = [&bounds = params.bounds](Place own, Place row) {
    const std::uint32_t past_first = row.position + (own.position + bounds.first);
    const std::uint32_t past_end = row.position + (own.position + bounds.end);
    return (~(past_first ^ past_end) & bounds.guards) == 0;
  };
  if constexpr (IsKMajor) {
    gather_by<Config, HasVectors, Config::block_m, row_bytes>(
        params.x_piece, stage, params.x, [&](unsigned k) { return ks[k]; }, pixel, is_inside);
  } else {
    constexpr int pixel_bytes = Config::block_m * sizeof(typename Config::Element);
    gather_by<Config, HasVectors, Config::block_k, pixel_bytes>(
        params.x_piece, stage, params.x, pixel,
        [&](unsigned row) { return ks[k_of_row<Config>(row)]; }, is_inside);
  }
}

/// TMA fills what lies past k's end with zeros, and rounds f32 to TF32.
template <class Config>
__device__ __forceinline__ void load_w_by_tma(const FilterMapParams& params, const Work& work,
                                              int k_block, int stage) {
  const Mbarrier full = Mbarrier::at(Config::tables(work).full[stage]);
  full.arrive_expect_tx(params.box_bytes);
  const TmaBox box{&params.w, (work.first_k_block + k_block) * Config::block_k, work.first_filter,
                   0};
  box.load(shared_address(Config::stage(work, stage)) + Config::x_bytes, full);
}

/// The L2 cache is coherent, so this may precede the PDL wait. Weights are seldom there already.
template <class Config>
__device__ __forceinline__ void prefetch_filters(const Params& params, const Work& work) {
  const int k_blocks = min(work.k_blocks, params.lookahead);
  const int filter = threadIdx.x % Config::block_n;
  if (work.first_pixel > 0 || filter >= work.filters) return;
  const auto* const row = static_cast<const typename Config::Element*>(params.w) +
                          ((work.first_filter + filter) * params.w_filter_stride);
#pragma unroll 1
  for (int i = threadIdx.x / Config::block_n; i < k_blocks;
       i += Config::threads / Config::block_n) {
    prefetch_to_l2(row + ((work.first_k_block + i) * Config::block_k * params.w_k_stride));
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
