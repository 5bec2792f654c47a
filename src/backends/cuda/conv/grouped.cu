// Implicit GEMM for thin groups. Each group has MMAs of its own: packing several into one, with
// block-diagonal weights, would carry a NaN from each to the others.
//
// A block keeps a slab's filters in shared memory and loops over tiles of pixels. k runs over the
// taps and channels of a group in quads, so a lane's MMA fragment is one 8-byte load.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/conv/grouped.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int threads = grouped_pixels;
constexpr int column_tiles = grouped_filters / 8;
constexpr int staging_pitch = GroupedParams::staging_pitch;

/// cp.async of one quad. If it does not exist, the copy zero-fills and reads nothing.
__device__ __forceinline__ void copy_quad(void* shared, const void* global, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(global), "r"(exists ? quad_bytes : 0)
               : "memory");
}

struct Slab {
  __device__ __forceinline__ Slab(const GroupedParams& params, int number) {
    const int part = params.parts.divmod(number);
    first_group = number * params.slab_groups;
    groups = min(params.slab_groups, params.groups - first_group);
    first_filter = (first_group * params.group_filters) + (part * params.part_filters);
    group_filters = min(params.part_filters, params.group_filters - (part * params.part_filters));
  }
  int first_group;
  int groups;
  int first_filter;
  /// In each of its groups.
  int group_filters;
};

struct Pixel {
  int image;
  int row;
  int column;
};

__device__ __forceinline__ Pixel pixel_at(int number, const Divisor& rows, const Divisor& columns) {
  const int column = columns.divmod(number);
  const int row = rows.divmod(number);
  return {number, row, column};
}

/// Also fills `table` with each quad's offset from a window's corner in the patch, or -1 for one
/// that only pads k.
template <class T>
__device__ __forceinline__ void load_filters(const GroupedParams& params, const Slab& slab,
                                             char* filters, int* table) {
  const T* const w = static_cast<const T*>(params.w) + (slab.first_filter * params.image_strides.w);
  const int warp = threadIdx.x / 32;
  for (int quad = threadIdx.x % 32; quad < 4 * params.steps; quad += 32) {
    int row = quad;
    const int channel = params.group_quads.divmod(row) * quad_size;
    const int column = params.window_columns.divmod(row);
    const bool exists = row < params.rows.taps;
    const int pixel = (row * params.rows.dilation * static_cast<int>(params.across.patch.value)) +
                      (column * params.columns.dilation);
    if (warp == 0) table[quad] = exists ? (pixel * params.pixel_pitch) + (2 * channel) : -1;
    const int offset =
        exists ? (row * params.rows.strides.w) + (column * params.columns.strides.w) + channel : 0;
    for (int filter = warp; filter < slab.groups * slab.group_filters; filter += threads / 32) {
      copy_quad(filters + (filter * params.filter_pitch()) + (quad * quad_bytes),
                w + ((filter * params.image_strides.w) + offset), exists);
    }
  }
}

template <class T>
__device__ __forceinline__ void load_patch(const GroupedParams& params, const Slab& slab,
                                           Pixel corner, char* patch) {
  const auto group_quads = static_cast<int>(params.group_quads.value);
  const int quad = threadIdx.x & ((1 << params.patch_lanes_log) - 1);
  if (quad >= slab.groups * group_quads) return;
  const T* const x =
      static_cast<const T*>(params.x) + (((slab.first_group * group_quads) + quad) * quad_size);
  const int top = (corner.row * params.rows.stride) - params.rows.before;
  const int left = (corner.column * params.columns.stride) - params.columns.before;
  const int pixels = params.patch_pixels();
  for (int number = threadIdx.x >> params.patch_lanes_log; number < pixels;
       number += threads >> params.patch_lanes_log) {
    const Pixel own = pixel_at(number, params.down.patch, params.across.patch);
    const int image = corner.image + own.image;
    const int row = top + own.row;
    const int column = left + own.column;
    const bool exists = image < params.images &&
                        static_cast<unsigned>(row) < static_cast<unsigned>(params.rows.size) &&
                        static_cast<unsigned>(column) < static_cast<unsigned>(params.columns.size);
    const int offset = exists ? (image * params.image_strides.x) + (row * params.rows.strides.x) +
                                    (column * params.columns.strides.x)
                              : 0;
    copy_quad(patch + (number * params.pixel_pitch) + (quad * quad_bytes), x + offset, exists);
  }
}

/// Computes one group's accumulators for a warp's 32 pixels, and stages them in shared memory.
/// `windows` has the patch offsets of this lane's four pixels.
template <class T>
__device__ __forceinline__ void multiply_group(const GroupedParams& params, int filter_count,
                                               const char* patch, const int (&windows)[4],
                                               const char* filters, const int* table,
                                               float* staged) {
  const int fragment_row = threadIdx.x % 32 / 4;
  const int fragment_column = threadIdx.x % 4;
  const char* own_filters[column_tiles];
#pragma unroll
  for (int tile = 0; tile < column_tiles; ++tile) {
    // Columns past the last filter repeat it, and are dropped.
    own_filters[tile] =
        filters + (min((8 * tile) + fragment_row, filter_count - 1) * params.filter_pitch());
  }
  float accumulators[column_tiles][2][4] = {};
#pragma unroll 1
  for (int quad = fragment_column; quad < 4 * params.steps; quad += 4) {
    const int offset = table[quad];
    std::uint32_t a[2][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint2 bits =
          offset >= 0 ? *reinterpret_cast<const uint2*>(patch + windows[i] + offset) : uint2{};
      a[i / 2][i % 2] = bits.x;
      a[i / 2][(i % 2) + 2] = bits.y;
    }
#pragma unroll
    for (int tile = 0; tile < column_tiles; ++tile) {
      if (8 * tile >= filter_count) break;
      const uint2 b = *reinterpret_cast<const uint2*>(own_filters[tile] + (quad * quad_bytes));
      mma_m16n8k16<T>(accumulators[tile][0], a[0], b);
      mma_m16n8k16<T>(accumulators[tile][1], a[1], b);
    }
  }
#pragma unroll
  for (int tile = 0; tile < column_tiles; ++tile) {
    const int filter = (8 * tile) + (2 * fragment_column);
    if (filter >= filter_count) break;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* const pair = accumulators[tile][i / 2] + (i % 2 * 2);
      *reinterpret_cast<float2*>(staged + (((8 * i) + fragment_row) * staging_pitch) + filter) = {
          pair[0], pair[1]};
    }
  }
}

/// The epilogue, on a warp's staged accumulators. A lane takes one quad of filters, of two pixels
/// at a time.
template <class T>
__device__ __forceinline__ void store_tile(const GroupedParams& params, const Slab& slab,
                                           Pixel corner, const float* staged) {
  using Quad = Chunk<T, quad_size>;
  const int lane = threadIdx.x % 32;
  const int filter = lane % 8 * quad_size;
  if (filter >= slab.groups * slab.group_filters) return;
#pragma unroll 1
  for (int first = lane / 8; first < 32; first += 8) {
    Pixel pixels[2];
    bool exists[2];
    float accumulators[2 * quad_size];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int number = first + (4 * i);
      const Pixel own =
          pixel_at((threadIdx.x - lane) + number, params.down.size, params.across.size);
      pixels[i] = {corner.image + own.image, corner.row + own.row, corner.column + own.column};
      exists[i] = own.image < params.tile_images && pixels[i].image < params.images &&
                  pixels[i].row < params.rows.outputs && pixels[i].column < params.columns.outputs;
      const float4 four =
          *reinterpret_cast<const float4*>(staged + (number * staging_pitch) + filter);
      memcpy(accumulators + (i * quad_size), &four, sizeof four);
    }
    const auto quad_in = [&](auto select, int i) {
      return reinterpret_cast<Quad*>(static_cast<T*>(select(params.epilogue.data)) +
                                     ((pixels[i].image * select(params.image_strides)) +
                                      (pixels[i].row * select(params.rows.strides)) +
                                      (pixels[i].column * select(params.columns.strides)) +
                                      slab.first_filter + filter));
    };
    apply_epilogue<true>(params.epilogue, accumulators, [&](auto select) {
      Chunk<T, 2 * quad_size> addends{};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (!exists[i]) continue;
        const Quad addend = *quad_in(select, i);
        memcpy(&addends.values[i * quad_size], &addend, sizeof addend);
      }
      return addends;
    });
    const Chunk<T, 2 * quad_size> results = narrowed<T>(accumulators);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint2 bits;
      memcpy(&bits, &results.values[i * quad_size], sizeof bits);
      if (exists[i]) {
        *reinterpret_cast<uint2*>(quad_in(SelectOut{}, i)) = bits;
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(threads, 4)
    grouped_conv(const __grid_constant__ GroupedParams params, const int tile_step) {
  extern __shared__ uint4 shared_vectors[];
  char* const shared = reinterpret_cast<char*>(shared_vectors);
  const int warp_first = threadIdx.x / 32 * 32;
  float* const staged = reinterpret_cast<float*>(shared) + (warp_first * staging_pitch);
  char* const filters = shared + params.filters_offset();
  int* const table = reinterpret_cast<int*>(shared + params.table_offset());
  char* const patch = shared + params.patch_offset();

  // Neighbouring blocks take the slabs of one tile, and so share its input in the L2 cache.
  int tile = blockIdx.x;
  const Slab slab{params, params.slabs.divmod(tile)};
  int windows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Pixel own = pixel_at(warp_first + (8 * i) + (threadIdx.x % 32 / 4), params.down.size,
                               params.across.size);
    const int row =
        (own.image * static_cast<int>(params.down.patch.value)) + (own.row * params.rows.stride);
    const int pixel =
        (row * static_cast<int>(params.across.patch.value)) + (own.column * params.columns.stride);
    windows[i] = own.image < params.tile_images ? pixel * params.pixel_pitch : 0;
  }
  const auto corner_of = [&](int number) {
    const Pixel index = pixel_at(number, params.down.count, params.across.count);
    return Pixel{index.image * params.tile_images,
                 index.row * static_cast<int>(params.down.size.value),
                 index.column * static_cast<int>(params.across.size.value)};
  };

  pdl_wait_and_trigger();
  load_filters<T>(params, slab, filters, table);
  load_patch<T>(params, slab, corner_of(tile), patch);
  for (; tile < params.tiles; tile += tile_step) {
    cp_async_wait_all();
    __syncthreads();
#pragma unroll 1
    for (int group = 0; group < slab.groups; ++group) {
      multiply_group<T>(params, slab.group_filters,
                        patch + (group * static_cast<int>(params.group_quads.value) * quad_bytes),
                        windows, filters + (group * slab.group_filters * params.filter_pitch()),
                        table, staged + (group * slab.group_filters));
    }
    __syncthreads();
    // Prefetch: the next patch arrives during this tile's epilogue.
    if (tile + tile_step < params.tiles) {
      load_patch<T>(params, slab, corner_of(tile + tile_step), patch);
    }
    store_tile<T>(params, slab, corner_of(tile), staged);
  }
}

template <class T>
Launcher<GroupedParams> launcher_for() {
  if (cudaFuncSetAttribute(grouped_conv<T>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           grouped_most_shared_bytes) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return [](const GroupedParams& params, const Target& target, cudaStream_t stream) {
    // Enough blocks to balance the load, and few enough that each reuses its filters several times.
    const auto slabs = static_cast<int>(params.slabs.value);
    const int tiles_per_block = 1 + (params.tiles / (1 + (12 * target.multiprocessors / slabs)));
    const int tile_step = (params.tiles + tiles_per_block - 1) / tiles_per_block;
    return launch_clusters<threads>(grouped_conv<T>, tile_step * slabs, 1, params.shared_bytes(),
                                    target, stream, params, tile_step);
  };
}

}  // namespace

Launcher<GroupedParams> grouped_conv_launcher(DType dtype) {
  return dtype == DType::f16 ? launcher_for<__half>() : launcher_for<__nv_bfloat16>();
}

}  // namespace gemmet::detail::cuda::kernels
