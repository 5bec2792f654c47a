#pragma once

// How a band's rows pass through shared memory, a stage at a time.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/raw_bits.cuh"
#include "backends/cuda/conv/grouped/ptx.cuh"
#include "backends/cuda/conv/mosaic/places.cuh"

namespace gemmet::detail::cuda::kernels::mosaic {

/// An image's rows from `first` on. Only those from `begin` up to `end` exist.
struct RowRange {
  int first;
  int begin;
  int end;
};

/// Moves such rows in order, `stage_rows` at a time. A thread keeps its slots from row to row, and
/// a table in shared memory has their offsets.
template <bool IsPaired, class Bits = std::uint16_t>
class RowMover {
 public:
  /// `warp` is any numbering of the block's warps.
  __device__ __forceinline__ RowMover(const Tiled& params, const Image& image, const Band& band,
                                      RowRange rows, int warp)
      : params_(params), image_(image), rows_(rows), first_slot_(32 * warp) {
#pragma unroll 1
    for (int index = own_slot(); index < image.slots; index += params.threads) {
      const bool is_half = is_f32 && image.has_vectors;
      const Slot slot(image, is_half ? index / 2 : index);
      const int skipped = is_half ? index % 2 * (octet / 2) : 0;
      const int channel = band.channel_of(image, slot.own_octet) + skipped;
      const int channels = min(image.channels - channel, octet);
      const int shared = shared_offset(image, slot.column, slot.own_octet) + (4 * skipped);
      const int offset =
          offset_of(image.columns, (band.column * image.column_phases.size()) + slot.column);
      const bool exists = offset != nowhere && channels > 0;
      table()[index] = {exists ? offset + (channel * image.channel_stride) : 0,
                        (shared << 4) | (exists ? channels : 0)};
    }
  }

  /// Starts to load the rows that follow the first `done`, to row `to` of the stages. A gather has
  /// `Batch` rows in flight.
  template <int Batch>
  __device__ __forceinline__ void load(int done, int to) {
    for_each_slot(done, to, [&](const Entry& entry, const int(&rows)[stage_rows]) {
      if (IsPaired || image_.has_vectors) {
#pragma unroll
        for (int i = 0; i < stage_rows; ++i) {
          cp_async_or_zero<slot_bytes>(shared_address(entry.shared) + (i * image_.row_bytes),
                                       advanced(entry.global, rows[i]),
                                       entry.channels_in(rows[i]) > 0);
        }
      } else if constexpr (is_f32) {
        copy_words(entry, rows);
      } else if constexpr (!IsPaired) {
#pragma unroll
        for (int i = 0; i < stage_rows; i += Batch) gather<Batch>(entry, rows, i);
      }
    });
  }

  /// The reverse.
  __device__ __forceinline__ void store(int done, int from) {
    for_each_slot(done, from, [&](const Entry& entry, const int(&rows)[stage_rows]) {
      std::uint32_t words[stage_rows][slot_bytes / 4];
#pragma unroll
      for (int i = 0; i < stage_rows; ++i) {
        const auto vector =
            *reinterpret_cast<const RawBits<slot_bytes>*>(entry.shared + (i * image_.row_bytes));
        memcpy(words[i], &vector, sizeof vector);
      }
      if (IsPaired || image_.has_vectors) {
#pragma unroll
        for (int i = 0; i < stage_rows; ++i) {
          grouped::store_if(entry.channels_in(rows[i]) > 0, advanced(entry.global, rows[i]),
                            words[i]);
        }
      } else if constexpr (!IsPaired) {
#pragma unroll
        for (int i = 0; i < stage_rows; ++i) scatter(entry, rows[i], words[i]);
      }
    });
  }

  __device__ __forceinline__ char* shared_row(int row) const {
    return dynamic_shared() + image_.stages_offset + (row * image_.row_bytes);
  }

 private:
  static constexpr bool is_f32 = sizeof(Bits) == 4;
  static constexpr int slot_bytes = IsPaired ? 8 : 16;

  struct Entry {
    __device__ __forceinline__ int channels_in(int row) const {
      return row != nowhere ? channels : 0;
    }

    Bits* global;
    char* shared;
    int channels;
  };

  /// A slot's offset in global memory, and that in shared memory above its count of channels.
  __device__ __forceinline__ int2* table() const {
    return reinterpret_cast<int2*>(dynamic_shared() + image_.table_offset);
  }

  __device__ __forceinline__ int own_slot() const { return first_slot_ + (threadIdx.x % 32); }

  template <class Move>
  __device__ __forceinline__ void for_each_slot(int done, int stage_row, const Move& move) {
    if (first_slot_ >= image_.slots) return;
    if (done % 32 == 0) {
      const int row = rows_.first + done + static_cast<int>(threadIdx.x % 32);
      lane_row_ = row >= rows_.begin && row < rows_.end ? offset_of(image_.rows, row) : nowhere;
    }
    int rows[stage_rows];
#pragma unroll
    for (int i = 0; i < stage_rows; ++i) rows[i] = __shfl_sync(~0U, lane_row_, done + i);
#pragma unroll 1
    for (int index = own_slot(); index < image_.slots; index += params_.threads) {
      const int2 entry = table()[index];
      move(Entry{advanced(static_cast<Bits*>(image_.data), entry.x),
                 shared_row(stage_row) + (entry.y >> 4), entry.y & 15},
           rows);
    }
  }

  __device__ __forceinline__ void copy_words(const Entry& entry,
                                             const int (&rows)[stage_rows]) const {
#pragma unroll
    for (int i = 0; i < stage_rows; ++i) {
      const Bits* const pixel = advanced(entry.global, rows[i]);
      const unsigned shared = shared_address(entry.shared) + (i * image_.row_bytes);
      const int channels = entry.channels_in(rows[i]);
#pragma unroll
      for (int c = 0; c < octet; ++c) {
        cp_async_or_zero<4>(shared + (c * image_.channel_bytes),
                            advanced(pixel, image_.channel_stride, c), c < channels);
      }
    }
  }

  template <int Batch>
  __device__ __forceinline__ void gather(const Entry& entry, const int (&rows)[stage_rows],
                                         int first) const {
    std::uint32_t bits[Batch][octet];
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      const std::uint16_t* const pixel = advanced(entry.global, rows[first + i]);
      const int channels = entry.channels_in(rows[first + i]);
#pragma unroll
      for (int c = 0; c < octet; ++c) {
        bits[i][c] = load_or_zero(advanced(pixel, image_.channel_stride, c), c < channels);
      }
    }
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      const auto pair = [&](int c) { return __byte_perm(bits[i][c], bits[i][c + 1], 0x5410); };
      *reinterpret_cast<uint4*>(entry.shared + ((first + i) * image_.row_bytes)) = {
          pair(0), pair(2), pair(4), pair(6)};
    }
  }

  __device__ __forceinline__ void scatter(const Entry& entry, int row,
                                          const std::uint32_t (&words)[4]) const {
    std::uint16_t* const pixel = advanced(entry.global, row);
#pragma unroll
    for (int c = 0; c < octet; ++c) {
      grouped::store_if(c < entry.channels_in(row), advanced(pixel, image_.channel_stride, c),
                        words[c / 2] >> (16 * (c % 2)));
    }
  }

  const Tiled& params_;
  const Image& image_;
  RowRange rows_;
  int first_slot_;
  /// A warp works out the offsets of 32 rows at once, a lane each.
  int lane_row_ = nowhere;
};

/// For the rows of x under a band. `skipped` of the filter's rows are left to other blocks.
template <bool IsPaired, class Bits = std::uint16_t>
__device__ __forceinline__ RowMover<IsPaired, Bits> mover_of_x(const Tiled& params,
                                                               const Band& band, int warp,
                                                               int skipped = 0) {
  const RowRange rows{(band.row * params.row_stride) + skipped, 0,
                      ((band.end - 1) * params.row_stride) + params.row_taps};
  return {params, params.x, band, rows, warp};
}

/// For the band's own rows, after `lag` others. The last warps take them, as the first take x's.
template <bool IsPaired, class Bits = std::uint16_t>
__device__ __forceinline__ RowMover<IsPaired, Bits> mover_of_y(const Tiled& params,
                                                               const Band& band, int warp,
                                                               int lag = 0) {
  const RowRange rows{band.row - lag, band.row, band.end};
  return {params, params.y, band, rows, (params.threads / 32) - 1 - warp};
}

/// Loads the rows of x that go with the `number`th stage of a band.
template <int Batch, class Mover>
__device__ __forceinline__ void load_x(const Tiled& params, Mover& x, int number, int stage) {
  const int rows = params.row_stride * stage_rows;
  int row = 0;
#pragma unroll 1
  do {
    x.template load<Batch>((number * rows) + row, (stage * rows) + row);
    row += stage_rows;
  } while (row < rows);
}

/// A multistage cp.async pipeline over `count` stages' worth of rows. Both functions take the
/// number of such a part, and the stage that holds it.
template <class Load, class Use>
__device__ __forceinline__ void run_pipeline(int stages, int count, const Load& load,
                                             const Use& use) {
  int stage = 0;
#pragma unroll 1
  for (int number = 1 - stages; number < count; ++number) {
    if (number >= 0) {
      static_assert(most_stages == 4);
      cp_async_wait<2>();
      if (stages < 4) cp_async_wait<1>();
      if (stages < 3) cp_async_wait<0>();
      __syncthreads();
    }
    if (number + stages - 1 < count) load(number + stages - 1, stage);
    cp_async_commit();
    stage = stage + 1 == stages ? 0 : stage + 1;
    use(number, stage);
  }
}

/// `Family::of<T, Index>()`, for an index below `Count`.
template <class Family, class T, int Count>
auto launcher_of(int shape) {
  if constexpr (Count > 1) {
    if (shape < Count - 1) return launcher_of<Family, T, Count - 1>(shape);
  }
  return Family::template of<T, Count - 1>();
}

/// The same for a 16-bit dtype.
template <class Family, int Count>
auto launcher_for(DType dtype, int shape) {
  return dtype == DType::f16 ? launcher_of<Family, __half, Count>(shape)
                             : launcher_of<Family, __nv_bfloat16, Count>(shape);
}

}  // namespace gemmet::detail::cuda::kernels::mosaic
