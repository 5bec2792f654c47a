// A convolution with too few channels to fill a tensor core's depth. The window is folded into the
// channels: the depth runs over all taps, gathered from a patch of the image in shared memory.
// Taps that only round the depth up are zero on both sides, so no NaN leaks from outside a window.
//
// A block keeps its filters in shared memory and walks over tiles of pixels. In mma.m16n8k16,
// lane 4 * quad + part holds rows quad and quad + 8, four of the depth, and two of the columns.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/folded_conv.hpp"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int warps = block_threads / 32;

/// Which of a block's filters a column stands for: each lane ends with runs of 8 neighbours.
__device__ __forceinline__ int filter_at(int column_tile, int column) {
  return (column_tile / 4 * 32) + (column / 2 * 8) + (column_tile % 4 * 2) + (column % 2);
}

/// The block's shared memory. A step is 16 taps, of which a lane has part, part + 4, and so on.
template <int ColumnTiles>
struct Shared {
  __device__ explicit Shared(int steps) {
    extern __shared__ uint4 memory[];
    filters = reinterpret_cast<uint2*>(memory);
    patch_offsets = reinterpret_cast<int4*>(filters + (steps * ColumnTiles * 32));
    w_offsets = patch_offsets + (steps * 4);
    biases = reinterpret_cast<float*>(w_offsets + (steps * 4));
    patch = reinterpret_cast<std::uint16_t*>(biases + (ColumnTiles * 8));
  }
  uint2* filters;       // [step][column tile][lane]
  int4* patch_offsets;  // [step][part], in bytes
  int4* w_offsets;      // [step][part]
  float* biases;
  std::uint16_t* patch;
};

template <int ColumnTiles>
__device__ __forceinline__ void list_taps(const FoldedConv& work, const Shared<ColumnTiles>& shared,
                                          int steps) {
  for (int slot = threadIdx.x; slot < steps * 16; slot += block_threads) {
    const int tap = (slot / 16 * 16) + (slot % 4 * 4) + (slot / 4 % 4);
    int position = tap < work.taps ? tap : 0;
    int in_patch = 0;
    int in_w = 0;
#pragma unroll
    for (int dim = 2; dim >= 0; --dim) {
      const int index = work.dims[dim].window_size.take(position);
      in_patch += index * work.dims[dim].tap_step;
      in_w += index * work.dims[dim].w_stride;
    }
    reinterpret_cast<int*>(shared.patch_offsets)[slot] = 2 * in_patch;
    reinterpret_cast<int*>(shared.w_offsets)[slot] = in_w;
  }
}

template <class T, int ColumnTiles>
__device__ __forceinline__ void load_filters(const FoldedConv& work,
                                             const Shared<ColumnTiles>& shared, int steps,
                                             int first_filter) {
  // Loads are issued in batches, so that their latencies overlap.
  constexpr int batch = 5;
  const int slots = steps * ColumnTiles * 32;
  if (threadIdx.x < ColumnTiles * 8) {
    const int filter = first_filter + threadIdx.x;
    const bool has_bias = work.bias != nullptr && filter < work.filters;
    shared.biases[threadIdx.x] =
        has_bias ? static_cast<float>(static_cast<const T*>(work.bias)[filter * work.bias_stride])
                 : 0;
  }
  for (int first = threadIdx.x; first < slots; first += batch * block_threads) {
    std::uint32_t values[batch][4];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int slot = min(first + (i * block_threads), slots - 1);
      const int step = slot / (ColumnTiles * 32);
      const int filter = first_filter + filter_at(slot / 32 % ColumnTiles, slot % 32 / 4);
      const int4 four = shared.w_offsets[(step * 4) + (slot % 4)];
      const int offsets[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const bool exists = filter < work.filters && (step * 16) + (k * 4) + (slot % 4) < work.taps;
        values[i][k] = exists ? static_cast<const std::uint16_t*>(
                                    work.w)[(filter * work.w_filter_stride) + offsets[k]]
                              : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + (i * block_threads) >= slots) break;
      shared.filters[first + (i * block_threads)] = {values[i][0] | (values[i][1] << 16U),
                                                     values[i][2] | (values[i][3] << 16U)};
    }
  }
}

struct Corner {
  int image;
  int row;
  int column;
};

__device__ __forceinline__ void load_patch(const FoldedConv& work, std::uint16_t* patch,
                                           const Corner& corner) {
  constexpr int batch = 8;
  const int top = (corner.row * work.rows.stride) - work.rows.before;
  const int left = (corner.column * work.columns.stride) - work.columns.before;
  const int origin[3] = {work.channels_last ? top : 0, work.channels_last ? left : top,
                         work.channels_last ? 0 : left};
  const auto* const image =
      static_cast<const std::uint16_t*>(work.x) + (corner.image * work.x_image_stride);
  for (int first = threadIdx.x; first < work.patch_elements; first += batch * block_threads) {
    std::uint16_t values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      int position = first + (i * block_threads);
      bool inside = position < work.patch_elements;
      unsigned offset = 0;
#pragma unroll
      for (int dim = 2; dim >= 0; --dim) {
        const unsigned index =
            origin[dim] + (dim == 0 ? position : work.dims[dim].patch_size.take(position));
        inside = inside && index < static_cast<unsigned>(work.dims[dim].image_size);
        offset += index * work.dims[dim].x_stride;
      }
      values[i] = inside ? image[static_cast<int>(offset)] : 0;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + (i * block_threads) < work.patch_elements) {
        patch[first + (i * block_threads)] = values[i];
      }
    }
  }
}

/// Writes a lane's two pixels of a segment, `gap` columns apart, for 8 neighbouring filters.
template <class T>
__device__ __forceinline__ void store_outputs(const FoldedConv& work,
                                              const Chunk<T, 8> (&pixels)[2], T* first, int column,
                                              int gap, int filter) {
  const int filters_left = work.filters - filter;
  const bool has_second = column + gap < work.columns.out_size;
  T* const second = first + (gap * work.columns.out_stride);
  const auto is_aligned = [](const T* address, int bytes) {
    return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
  };
  if (work.out_filter_stride == 1 && filters_left >= 8 && is_aligned(first, 16) &&
      is_aligned(second, 16)) {
    *reinterpret_cast<Chunk<T, 8>*>(first) = pixels[0];
    if (has_second) *reinterpret_cast<Chunk<T, 8>*>(second) = pixels[1];
    return;
  }
  const bool in_pairs =
      has_second && second == first + 1 && is_aligned(first, 4) && work.out_filter_stride % 2 == 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i >= filters_left) break;
    const int offset = i * work.out_filter_stride;
    if (in_pairs) {
      *reinterpret_cast<Chunk<T, 2>*>(first +
                                      offset) = {{pixels[0].values[i], pixels[1].values[i]}};
    } else {
      first[offset] = pixels[0].values[i];
      if (has_second) second[offset] = pixels[1].values[i];
    }
  }
}

/// Each warp has `Segments` segments of 16 pixels, by 8 * `ColumnTiles` filters.
template <class T, int Segments, int ColumnTiles>
__global__ void __launch_bounds__(block_threads, 2)
    folded_conv(const __grid_constant__ FoldedConv work) {
  const int steps = (work.taps + 15) / 16;
  const Shared<ColumnTiles> shared{steps};
  const int lane = threadIdx.x % 32;
  const int part = lane % 4;
  const int first_filter = blockIdx.y * ColumnTiles * 8;

  // Where out's rows are contiguous, a lane takes neighbouring pixels and stores them as one word.
  const bool takes_pairs = work.columns.out_stride == 1;
  const int gap = takes_pairs ? 1 : 8;
  int rows[Segments];
  int columns[Segments];
  const char* windows[Segments][2];
#pragma unroll
  for (int segment = 0; segment < Segments; ++segment) {
    const int pixel = ((threadIdx.x / 32 * Segments) + segment) * folded_segment;
    rows[segment] = pixel / work.columns.tile_size;
    columns[segment] = (pixel % work.columns.tile_size) + (takes_pairs ? lane / 4 * 2 : lane / 4);
    const int start =
        (rows[segment] * work.rows.pixel_step) + (columns[segment] * work.columns.pixel_step);
    windows[segment][0] = reinterpret_cast<const char*>(shared.patch + start);
    windows[segment][1] =
        reinterpret_cast<const char*>(shared.patch + start + (gap * work.columns.pixel_step));
  }
  // Selectors that join two taps into a word. In the last step they take zeros for missing taps.
  constexpr unsigned both = 0x5410;
  const int taps_left = work.taps - ((steps - 1) * 16) - part;
  const auto selector = [&](int first) {
    return taps_left > first + 4 ? both : (taps_left > first ? 0x2210U : 0x2222U);
  };
  const unsigned last_low = selector(0);
  const unsigned last_high = selector(8);

  list_taps(work, shared, steps);
  __syncthreads();
  wait_for_earlier_kernels();
  load_filters<T>(work, shared, steps, first_filter);

  for (int tile = blockIdx.x; tile < work.tiles; tile += gridDim.x) {
    Corner corner{tile, 0, 0};
    corner.column = work.columns.tiles.take(corner.image) * work.columns.tile_size;
    corner.row = work.rows.tiles.take(corner.image) * work.rows.tile_size;
    load_patch(work, shared.patch, corner);
    __syncthreads();

    float sums[Segments][ColumnTiles][4];
#pragma unroll
    for (int column_tile = 0; column_tile < ColumnTiles; ++column_tile) {
      const float2 bias =
          *reinterpret_cast<const float2*>(shared.biases + filter_at(column_tile, 2 * part));
#pragma unroll
      for (auto& segment : sums) {
        segment[column_tile][0] = segment[column_tile][2] = bias.x;
        segment[column_tile][1] = segment[column_tile][3] = bias.y;
      }
    }
    for (int step = 0; step < steps; ++step) {
      const int4 offsets = shared.patch_offsets[(step * 4) + part];
      const unsigned low = step + 1 == steps ? last_low : both;
      const unsigned high = step + 1 == steps ? last_high : both;
      std::uint32_t a[Segments][4];
#pragma unroll
      for (int segment = 0; segment < Segments; ++segment) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const auto tap = [&](int offset) -> std::uint32_t {
            return *reinterpret_cast<const std::uint16_t*>(windows[segment][half] + offset);
          };
          a[segment][half] = __byte_perm(tap(offsets.x), tap(offsets.y), low);
          a[segment][half + 2] = __byte_perm(tap(offsets.z), tap(offsets.w), high);
        }
      }
#pragma unroll
      for (int column_tile = 0; column_tile < ColumnTiles; ++column_tile) {
        const uint2 b = shared.filters[(((step * ColumnTiles) + column_tile) * 32) + lane];
#pragma unroll
        for (int segment = 0; segment < Segments; ++segment) {
          multiply_add<T>(sums[segment][column_tile], a[segment], b);
        }
      }
    }
    __syncthreads();

#pragma unroll
    for (int segment = 0; segment < Segments; ++segment) {
      const int row = corner.row + rows[segment];
      const int column = corner.column + columns[segment];
      if (row >= work.rows.out_size || column >= work.columns.out_size) continue;
      T* const pixel = static_cast<T*>(work.out) +
                       ((corner.image * work.out_image_stride) + (row * work.rows.out_stride) +
                        (column * work.columns.out_stride));
#pragma unroll
      for (int run = 0; run < ColumnTiles / 4; ++run) {
        const int filter = first_filter + (run * 32) + (part * 8);
        if (filter >= work.filters) continue;
        Chunk<T, 8> pixels[2];
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const float sum = sums[segment][(run * 4) + (i % 8 / 2)][(i / 8 * 2) + (i % 2)];
          const float floored = sum < work.floor ? work.floor : sum;
          pixels[i / 8].values[i % 8] =
              static_cast<T>(floored > work.ceiling ? work.ceiling : floored);
        }
        store_outputs(work, pixels, pixel + (filter * work.out_filter_stride), column, gap, filter);
      }
    }
  }
}

template <class T>
auto kernel_for(int pixels, int filters) {
  if (pixels == 2 * warps * folded_segment) {
    return filters == 64 ? folded_conv<T, 2, 8> : folded_conv<T, 2, 4>;
  }
  return filters == 64 ? folded_conv<T, 1, 8> : folded_conv<T, 1, 4>;
}

}  // namespace

cudaError_t configure_folded_conv(const FoldedConv& work, DType dtype, int block_filters,
                                  const Target& target, FoldedLaunch& launch) {
  const int pixels = work.rows.tile_size * work.columns.tile_size;
  launch.kernel = dtype == DType::f16 ? kernel_for<__half>(pixels, block_filters)
                                      : kernel_for<__nv_bfloat16>(pixels, block_filters);
  launch.shared_bytes = folded_conv_shared_bytes(work.taps, block_filters, work.patch_elements);
  // The limit belongs to the kernel, which plans share, so it is set to the most that any needs.
  cudaError_t status = cudaFuncSetAttribute(
      launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, folded_most_shared_bytes);
  if (status != cudaSuccess) return status;
  int resident = 0;
  status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, launch.kernel, block_threads,
                                                         launch.shared_bytes);
  const int filter_blocks = (work.filters + block_filters - 1) / block_filters;
  launch.grid = dim3(std::clamp(resident * target.multiprocessors / filter_blocks, 1, work.tiles),
                     filter_blocks);
  return status;
}

cudaError_t launch_folded_conv(const FoldedConv& work, const FoldedLaunch& configured,
                               const Target& target, cudaStream_t stream) {
  return launch(configured.kernel, configured.grid, configured.shared_bytes, target, stream, work);
}

}  // namespace gemmet::detail::cuda::kernels
