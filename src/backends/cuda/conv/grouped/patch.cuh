#pragma once

// Loads a tile's patch, for the groups from `first_group` on, with zeros for its padding.

#include "backends/cuda/conv/grouped/loads.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

struct SelectX {
  __device__ __forceinline__ int operator()(const ConvStrides& strides) const { return strides.x; }
};

template <int Bytes, class Bits>
__device__ __forceinline__ void copy_patch_by(const Params& params, int first_group,
                                              const Tile& tile, unsigned patch) {
  const Conv& conv = params.conv;
  const int step = params.patch_sweep.step;
  const int period = params.tiles.x_period.size();
  int image_step = step;
  const int row_step = params.tiles.x_period.divmod(image_step);
  for_each_place(params.patch_sweep, [&](int column, int first_row) {
    const int copy = params.pixel_copies.divmod(column);
    int group = copy;
    const int channel = params.group_copies.divmod(group) * (Bytes / sizeof(Bits));
    group += first_group;
    if (group >= conv.groups) return;
    Pixel pixel = tile.x_pixel(params, {first_row, column});
    const Bits* const x =
        advanced(static_cast<const Bits*>(params.x),
                 (pixel.column * conv.columns.strides.x) + (group * conv.channels) + channel);
    const int rows =
        is_within(pixel.column, conv.columns.size) && channel < conv.channels ? conv.rows.size : 0;
    const unsigned end = patch + params.shared.patch_bytes;
    unsigned to = patch + patch_offset(params.shared, first_row, column) + (copy * Bytes);
#pragma unroll 1
    for (; to < end; to += step * params.shared.row_pitch) {
      cp_async_or_zero<Bytes>(
          to, advanced(x, (pixel.image * conv.image_strides.x) + (pixel.row * conv.rows.strides.x)),
          is_within(pixel.row, rows) && pixel.image < conv.images);
      pixel.image += image_step;
      pixel.row += row_step;
      if (pixel.row >= period - conv.rows.before) {
        ++pixel.image;
        pixel.row -= period;
      }
    }
  });
}

/// Starts the copies of a channels-last patch.
template <class Bits>
__device__ __forceinline__ void copy_patch(const Params& params, int first_group, const Tile& tile,
                                           char* patch) {
  if (params.conv.copy_bytes == 16) {
    copy_patch_by<16, Bits>(params, first_group, tile, shared_address(patch));
  } else if (params.conv.copy_bytes == 8) {
    copy_patch_by<8, Bits>(params, first_group, tile, shared_address(patch));
  } else {
    copy_patch_by<4, Bits>(params, first_group, tile, shared_address(patch));
  }
}

/// For NCHW. A thread takes all the channels of a word, which is one pixel or two.
template <class Bits>
__device__ __forceinline__ void gather_words(const Params& params, int first_group, int vectors,
                                             const Tile& tile, char* patch) {
  constexpr int pixels = 4 / sizeof(Bits);
  constexpr int batch = 32 / per_vector<Bits>;
  const Conv& conv = params.conv;
  const int stride = conv.channel_strides.x;
  // Half the lanes store their pixels in the other order, which avoids bank conflicts.
  const int first_stored =
      pixels == 2 && conv.columns.stride == 1 ? unhoisted_thread_index() / 4 % 2 : 0;
#pragma unroll 1
  for (int number = unhoisted_thread_index() - params.patch_sweep.first_thread;
       number < params.tiles.patch_height * params.tiles.row_gathers.size();
       number += params.patch_sweep.threads) {
    int row = number;
    const int column =
        (params.tiles.row_gathers.divmod(row) * pixels) - (tile.left(conv) & (pixels - 1));
    const Pixel pixel = tile.x_pixel(params, {row, column});
    const Bits* x =
        advanced(static_cast<const Bits*>(params.x),
                 pixel.offset(conv, SelectX{}) + (first_group * conv.channels * stride));
#pragma unroll 1
    for (int first = 0; first < vectors; first += batch) {
      Gathered<Bits> gathered[batch];
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        gathered[i / per_vector<Bits>].words[i % per_vector<Bits>] =
            load_or_zero(reinterpret_cast<const std::uint32_t*>(x),
                         pixel.exists && first + (i / per_vector<Bits>) < vectors);
        x = advanced(x, stride);
      }
#pragma unroll
      for (int turn = 0; turn < pixels; ++turn) {
        const int own = turn ^ first_stored;
        if (!is_within(column + own, params.tiles.patch_width)) continue;
        uint4* const to =
            reinterpret_cast<uint4*>(patch + patch_offset(params.shared, row, column + own)) +
            first;
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          if (first + i < vectors) to[i] = gathered[i].packed(own == 1);
        }
      }
    }
  }
}

/// For any strides and any number of channels. A thread takes all of a pixel's.
template <class Bits>
__device__ __forceinline__ void gather_elements(const Params& params, int first_group, int vectors,
                                                const Tile& tile, char* patch) {
  constexpr int batch = 4;
  const Conv& conv = params.conv;
  const int stride = conv.channel_strides.x;
#pragma unroll 1
  for (int number = unhoisted_thread_index() - params.patch_sweep.first_thread;
       number < params.tiles.patch_height * params.tiles.patch_width;
       number += params.patch_sweep.threads) {
    int row = number;
    const int column = params.tiles.row_gathers.divmod(row);
    const Pixel pixel = tile.x_pixel(params, {row, column});
    const Bits* const x =
        advanced(static_cast<const Bits*>(params.x), pixel.offset(conv, SelectX{}));
    auto* const to = reinterpret_cast<uint4*>(patch + patch_offset(params.shared, row, column));
#pragma unroll 1
    for (int first = 0; first < vectors; first += batch) {
      Gathered<Bits> gathered[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        int group = first + i;
        const int channel = params.group_vectors.divmod(group) * per_vector<Bits>;
        gathered[i].load(advanced(x, (first_group + group) * conv.channels * stride), stride,
                         channel, pixel.exists && first + i < vectors ? conv.channels : 0);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i < vectors) to[first + i] = gathered[i].packed();
      }
    }
  }
}

/// Loads any other patch through registers, where it is transposed.
template <class Bits>
__device__ __forceinline__ void gather_patch(const Params& params, int first_group,
                                             const Tile& tile, char* patch) {
  const int vectors =
      min(params.slab_groups, params.conv.groups - first_group) * params.group_vectors.size();
  if (params.conv.gathers_words) {
    gather_words<Bits>(params, first_group, vectors, tile, patch);
  } else {
    gather_elements<Bits>(params, first_group, vectors, tile, patch);
  }
}

}  // namespace gemmet::detail::cuda::kernels::grouped
