// Implicit GEMM for thin groups. Each group has MMAs of its own: packing several into one, under
// weights of zero, would carry a NaN from each to the others.
//
// A block keeps a slab's filters in shared memory and walks over tiles of pixels. k runs over the
// taps and channels of a group in quads, so a lane's share of an MMA's operand is one 8-byte load.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/grouped_conv.hpp"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int threads = grouped_pixels;
constexpr int column_tiles = grouped_filters / 8;
constexpr int staging_pitch = GroupedConv::staging_pitch;

/// Starts to copy a quad, or writes zeros without reading.
__device__ __forceinline__ void copy_quad(void* shared, const void* global, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(global), "r"(exists ? quad_bytes : 0)
               : "memory");
}

struct Slab {
  __device__ __forceinline__ Slab(const GroupedConv& work, int number) {
    const int part = work.parts.take(number);
    first_group = number * work.slab_groups;
    groups = min(work.slab_groups, work.groups - first_group);
    first_filter = (first_group * work.group_filters) + (part * work.part_filters);
    group_filters = min(work.part_filters, work.group_filters - (part * work.part_filters));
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
  const int column = columns.take(number);
  const int row = rows.take(number);
  return {number, row, column};
}

/// Also fills `table` with each quad's offset from a window's corner in the patch, or -1 for one
/// that only rounds k up.
template <class T>
__device__ __forceinline__ void load_filters(const GroupedConv& work, const Slab& slab,
                                             char* filters, int* table) {
  const T* const w =
      static_cast<const T*>(work.formula.data.b) + (slab.first_filter * work.image_strides.b);
  const int warp = threadIdx.x / 32;
  for (int quad = threadIdx.x % 32; quad < 4 * work.steps; quad += 32) {
    int row = quad;
    const int channel = work.group_quads.take(row) * quad_size;
    const int column = work.window_columns.take(row);
    const bool exists = row < work.rows.taps;
    const int pixel = (row * work.rows.dilation * static_cast<int>(work.across.patch.value)) +
                      (column * work.columns.dilation);
    if (warp == 0) table[quad] = exists ? (pixel * work.pixel_pitch) + (2 * channel) : -1;
    const int offset =
        exists ? (row * work.rows.strides.b) + (column * work.columns.strides.b) + channel : 0;
    for (int filter = warp; filter < slab.groups * slab.group_filters; filter += threads / 32) {
      copy_quad(filters + (filter * work.filter_pitch()) + (quad * quad_bytes),
                w + ((filter * work.image_strides.b) + offset), exists);
    }
  }
}

template <class T>
__device__ __forceinline__ void load_patch(const GroupedConv& work, const Slab& slab, Pixel corner,
                                           char* patch) {
  const auto group_quads = static_cast<int>(work.group_quads.value);
  const int quad = threadIdx.x & ((1 << work.patch_lanes_log) - 1);
  if (quad >= slab.groups * group_quads) return;
  const T* const x = static_cast<const T*>(work.formula.data.a) +
                     (((slab.first_group * group_quads) + quad) * quad_size);
  const int top = (corner.row * work.rows.stride) - work.rows.before;
  const int left = (corner.column * work.columns.stride) - work.columns.before;
  const int pixels = work.patch_pixels();
  for (int number = threadIdx.x >> work.patch_lanes_log; number < pixels;
       number += threads >> work.patch_lanes_log) {
    const Pixel own = pixel_at(number, work.down.patch, work.across.patch);
    const int image = corner.image + own.image;
    const int row = top + own.row;
    const int column = left + own.column;
    const bool exists = image < work.images &&
                        static_cast<unsigned>(row) < static_cast<unsigned>(work.rows.size) &&
                        static_cast<unsigned>(column) < static_cast<unsigned>(work.columns.size);
    const int offset = exists ? (image * work.image_strides.a) + (row * work.rows.strides.a) +
                                    (column * work.columns.strides.a)
                              : 0;
    copy_quad(patch + (number * work.pixel_pitch) + (quad * quad_bytes), x + offset, exists);
  }
}

/// One group's sums for a warp's 32 pixels, from the lane's four `windows`, into `staged`.
template <class T>
__device__ __forceinline__ void multiply_group(const GroupedConv& work, int filter_count,
                                               const char* patch, const int (&windows)[4],
                                               const char* filters, const int* table,
                                               float* staged) {
  const int line = threadIdx.x % 32 / 4;
  const int part = threadIdx.x % 4;
  const char* own_filters[column_tiles];
#pragma unroll
  for (int tile = 0; tile < column_tiles; ++tile) {
    // Columns past the last filter repeat it, and are dropped.
    own_filters[tile] = filters + (min((8 * tile) + line, filter_count - 1) * work.filter_pitch());
  }
  float sums[column_tiles][2][4] = {};
#pragma unroll 1
  for (int quad = part; quad < 4 * work.steps; quad += 4) {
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
      multiply_add<T>(sums[tile][0], a[0], b);
      multiply_add<T>(sums[tile][1], a[1], b);
    }
  }
#pragma unroll
  for (int tile = 0; tile < column_tiles; ++tile) {
    const int filter = (8 * tile) + (2 * part);
    if (filter >= filter_count) break;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* const pair = sums[tile][i / 2] + (i % 2 * 2);
      *reinterpret_cast<float2*>(staged + (((8 * i) + line) * staging_pitch) + filter) = {pair[0],
                                                                                          pair[1]};
    }
  }
}

/// The formula on a warp's staged sums. A lane takes one quad of filters, of two pixels at a time.
template <class T>
__device__ __forceinline__ void store_tile(const GroupedConv& work, const Slab& slab, Pixel corner,
                                           const float* staged) {
  using Quad = Chunk<T, quad_size>;
  const int lane = threadIdx.x % 32;
  const int filter = lane % 8 * quad_size;
  if (filter >= slab.groups * slab.group_filters) return;
#pragma unroll 1
  for (int first = lane / 8; first < 32; first += 8) {
    Pixel pixels[2];
    bool exists[2];
    float sums[2 * quad_size];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int number = first + (4 * i);
      const Pixel own = pixel_at((threadIdx.x - lane) + number, work.down.size, work.across.size);
      pixels[i] = {corner.image + own.image, corner.row + own.row, corner.column + own.column};
      exists[i] = own.image < work.tile_images && pixels[i].image < work.images &&
                  pixels[i].row < work.rows.outputs && pixels[i].column < work.columns.outputs;
      const float4 four =
          *reinterpret_cast<const float4*>(staged + (number * staging_pitch) + filter);
      memcpy(sums + (i * quad_size), &four, sizeof four);
    }
    const auto quad_in = [&](auto pick, int i) {
      return reinterpret_cast<Quad*>(static_cast<T*>(pick(work.formula.data)) +
                                     ((pixels[i].image * pick(work.image_strides)) +
                                      (pixels[i].row * pick(work.rows.strides)) +
                                      (pixels[i].column * pick(work.columns.strides)) +
                                      slab.first_filter + filter));
    };
    apply_formula<true>(work.formula, sums, [&](auto pick) {
      Chunk<T, 2 * quad_size> terms{};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (!exists[i]) continue;
        const Quad term = *quad_in(pick, i);
        memcpy(&terms.values[i * quad_size], &term, sizeof term);
      }
      return terms;
    });
    const Chunk<T, 2 * quad_size> results = narrowed<T>(sums);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint2 bits;
      memcpy(&bits, &results.values[i * quad_size], sizeof bits);
      if (exists[i]) {
        *reinterpret_cast<uint2*>(quad_in([](const auto& each) { return each.out; }, i)) = bits;
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(threads, 4)
    grouped_conv(const __grid_constant__ GroupedConv work, const int tile_step) {
  extern __shared__ uint4 shared_vectors[];
  char* const shared = reinterpret_cast<char*>(shared_vectors);
  const int warp_first = threadIdx.x / 32 * 32;
  float* const staged = reinterpret_cast<float*>(shared) + (warp_first * staging_pitch);
  char* const filters = shared + work.filters_offset();
  int* const table = reinterpret_cast<int*>(shared + work.table_offset());
  char* const patch = shared + work.patch_offset();

  // Neighbouring blocks take the slabs of one tile, and so share its lines in the L2 cache.
  int tile = blockIdx.x;
  const Slab slab{work, work.slabs.take(tile)};
  int windows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Pixel own =
        pixel_at(warp_first + (8 * i) + (threadIdx.x % 32 / 4), work.down.size, work.across.size);
    const int row =
        (own.image * static_cast<int>(work.down.patch.value)) + (own.row * work.rows.stride);
    const int pixel =
        (row * static_cast<int>(work.across.patch.value)) + (own.column * work.columns.stride);
    windows[i] = own.image < work.tile_images ? pixel * work.pixel_pitch : 0;
  }
  const auto corner_of = [&](int number) {
    const Pixel index = pixel_at(number, work.down.count, work.across.count);
    return Pixel{index.image * work.tile_images, index.row * static_cast<int>(work.down.size.value),
                 index.column * static_cast<int>(work.across.size.value)};
  };

  wait_for_earlier_kernels();
  load_filters<T>(work, slab, filters, table);
  load_patch<T>(work, slab, corner_of(tile), patch);
  for (; tile < work.tiles; tile += tile_step) {
    wait_for_copies_to_shared();
    __syncthreads();
#pragma unroll 1
    for (int group = 0; group < slab.groups; ++group) {
      multiply_group<T>(work, slab.group_filters,
                        patch + (group * static_cast<int>(work.group_quads.value) * quad_bytes),
                        windows, filters + (group * slab.group_filters * work.filter_pitch()),
                        table, staged + (group * slab.group_filters));
    }
    __syncthreads();
    // The next patch arrives during this tile's epilogue.
    if (tile + tile_step < work.tiles)
      load_patch<T>(work, slab, corner_of(tile + tile_step), patch);
    store_tile<T>(work, slab, corner_of(tile), staged);
  }
}

template <class T>
Launcher<GroupedConv> launcher_for() {
  if (cudaFuncSetAttribute(grouped_conv<T>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           grouped_most_shared_bytes) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return [](const GroupedConv& work, const Target& target, cudaStream_t stream) {
    // Enough blocks to even out the load, and few enough that each uses its filters several times.
    const auto slabs = static_cast<int>(work.slabs.value);
    const int turns = 1 + (work.tiles / (1 + (12 * target.multiprocessors / slabs)));
    const int tile_step = (work.tiles + turns - 1) / turns;
    return launch_clusters<threads>(grouped_conv<T>, tile_step * slabs, 1, work.shared_bytes(),
                                    target, stream, work, tile_step);
  };
}

}  // namespace

Launcher<GroupedConv> grouped_conv_launcher(DType dtype) {
  return dtype == DType::f16 ? launcher_for<__half>() : launcher_for<__nv_bfloat16>();
}

}  // namespace gemmet::detail::cuda::kernels
