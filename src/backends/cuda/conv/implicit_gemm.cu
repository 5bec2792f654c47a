// Implicit GEMM, for a convolution with too few channels to fill an MMA's k. Here k runs over all
// taps and channels, gathered from a patch of the image in shared memory: im2col on the fly. k is
// padded with zeros in both operands, so no NaN leaks in from outside a window.
//
// A persistent block keeps its filters in shared memory and loops over tiles of pixels. In
// mma.m16n8k16, lane 4 * quad + part holds rows quad and quad + 8, four of k, and two columns.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/conv/implicit_gemm.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int warps = block_threads / 32;

/// The filter that an MMA column stands for. They are permuted so that a lane's accumulators are
/// 8 neighbouring filters, which it can store as one vector.
__device__ __forceinline__ int filter_at(int column_tile, int column) {
  return (column_tile / 4 * 32) + (column / 2 * 8) + (column_tile % 4 * 2) + (column % 2);
}

/// The block's shared memory. A k-step is 16 taps, of which a lane has part, part + 4, and so on.
template <int ColumnTiles>
struct Shared {
  __device__ explicit Shared(int steps) {
    filters = dynamic_shared<uint2>();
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
__device__ __forceinline__ void tabulate_tap_offsets(const ImplicitGemmParams& params,
                                                     const Shared<ColumnTiles>& shared, int steps) {
  for (int slot = threadIdx.x; slot < steps * 16; slot += block_threads) {
    const int tap = (slot / 16 * 16) + (slot % 4 * 4) + (slot / 4 % 4);
    int position = tap < params.taps ? tap : 0;
    int in_patch = 0;
    int in_w = 0;
#pragma unroll
    for (int dim = 2; dim >= 0; --dim) {
      const int index = params.dims[dim].window_size.divmod(position);
      in_patch += index * params.dims[dim].tap_step;
      in_w += index * params.dims[dim].w_stride;
    }
    reinterpret_cast<int*>(shared.patch_offsets)[slot] = 2 * in_patch;
    reinterpret_cast<int*>(shared.w_offsets)[slot] = in_w;
  }
}

template <class T, int ColumnTiles>
__device__ __forceinline__ void load_filters(const ImplicitGemmParams& params,
                                             const Shared<ColumnTiles>& shared, int steps,
                                             int first_filter) {
  // Loads are issued in batches, so that their latencies overlap.
  constexpr int batch = 5;
  const int slots = steps * ColumnTiles * 32;
  if (threadIdx.x < ColumnTiles * 8) {
    const int filter = first_filter + threadIdx.x;
    const bool has_bias = params.bias != nullptr && filter < params.filters;
    shared.biases[threadIdx.x] =
        has_bias
            ? static_cast<float>(static_cast<const T*>(params.bias)[filter * params.bias_stride])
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
        const bool exists =
            filter < params.filters && (step * 16) + (k * 4) + (slot % 4) < params.taps;
        values[i][k] = exists ? static_cast<const std::uint16_t*>(
                                    params.w)[(filter * params.w_filter_stride) + offsets[k]]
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

__device__ __forceinline__ void load_patch(const ImplicitGemmParams& params, std::uint16_t* patch,
                                           const Corner& corner) {
  constexpr int batch = 8;
  const int top = (corner.row * params.rows.stride) - params.rows.before;
  const int left = (corner.column * params.columns.stride) - params.columns.before;
  const int origin[3] = {params.channels_last ? top : 0, params.channels_last ? left : top,
                         params.channels_last ? 0 : left};
  const auto* const image =
      static_cast<const std::uint16_t*>(params.x) + (corner.image * params.x_image_stride);
  for (int first = threadIdx.x; first < params.patch_elements; first += batch * block_threads) {
    std::uint16_t values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      int position = first + (i * block_threads);
      bool inside = position < params.patch_elements;
      unsigned offset = 0;
#pragma unroll
      for (int dim = 2; dim >= 0; --dim) {
        const unsigned index =
            origin[dim] + (dim == 0 ? position : params.dims[dim].patch_size.divmod(position));
        inside = inside && index < static_cast<unsigned>(params.dims[dim].image_size);
        offset += index * params.dims[dim].x_stride;
      }
      values[i] = inside ? image[static_cast<int>(offset)] : 0;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + (i * block_threads) < params.patch_elements) {
        patch[first + (i * block_threads)] = values[i];
      }
    }
  }
}

/// Writes a lane's two pixels of a segment, `gap` columns apart, for 8 neighbouring filters.
template <class T>
__device__ __forceinline__ void store_outputs(const ImplicitGemmParams& params,
                                              const Chunk<T, 8> (&pixels)[2], T* first, int column,
                                              int gap, int filter) {
  const int filters_left = params.filters - filter;
  const bool has_second = column + gap < params.columns.out_size;
  T* const second = first + (gap * params.columns.out_stride);
  const auto is_aligned = [](const T* address, int bytes) {
    return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
  };
  if (params.out_filter_stride == 1 && filters_left >= 8 && is_aligned(first, 16) &&
      is_aligned(second, 16)) {
    *reinterpret_cast<Chunk<T, 8>*>(first) = pixels[0];
    if (has_second) *reinterpret_cast<Chunk<T, 8>*>(second) = pixels[1];
    return;
  }
  const bool in_pairs = has_second && second == first + 1 && is_aligned(first, 4) &&
                        params.out_filter_stride % 2 == 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i >= filters_left) break;
    const int offset = i * params.out_filter_stride;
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
    implicit_gemm(const __grid_constant__ ImplicitGemmParams params) {
  const int steps = (params.taps + 15) / 16;
  const Shared<ColumnTiles> shared{steps};
  const int lane = threadIdx.x % 32;
  const int part = lane % 4;
  const int first_filter = blockIdx.y * ColumnTiles * 8;

  // Where out's rows are contiguous, a lane takes neighbouring pixels and stores them as one word.
  const bool takes_pairs = params.columns.out_stride == 1;
  const int gap = takes_pairs ? 1 : 8;
  int rows[Segments];
  int columns[Segments];
  const char* windows[Segments][2];
#pragma unroll
  for (int segment = 0; segment < Segments; ++segment) {
    const int pixel = ((threadIdx.x / 32 * Segments) + segment) * implicit_gemm_segment;
    rows[segment] = pixel / params.columns.tile_size;
    columns[segment] = (pixel % params.columns.tile_size) + (takes_pairs ? lane / 4 * 2 : lane / 4);
    const int start =
        (rows[segment] * params.rows.pixel_step) + (columns[segment] * params.columns.pixel_step);
    windows[segment][0] = reinterpret_cast<const char*>(shared.patch + start);
    windows[segment][1] =
        reinterpret_cast<const char*>(shared.patch + start + (gap * params.columns.pixel_step));
  }
  // __byte_perm selectors that pack two taps into a register. In the last step they pad k with
  // zeros.
  constexpr unsigned both = 0x5410;
  const int taps_left = params.taps - ((steps - 1) * 16) - part;
  const auto selector = [&](int first) {
    return taps_left > first + 4 ? both : (taps_left > first ? 0x2210U : 0x2222U);
  };
  const unsigned last_low = selector(0);
  const unsigned last_high = selector(8);

  tabulate_tap_offsets(params, shared, steps);
  __syncthreads();
  pdl_wait_and_trigger();
  load_filters<T>(params, shared, steps, first_filter);

  for (int tile = blockIdx.x; tile < params.tiles; tile += gridDim.x) {
    Corner corner{tile, 0, 0};
    corner.column = params.columns.tiles.divmod(corner.image) * params.columns.tile_size;
    corner.row = params.rows.tiles.divmod(corner.image) * params.rows.tile_size;
    load_patch(params, shared.patch, corner);
    __syncthreads();

    float accumulators[Segments][ColumnTiles][4];
#pragma unroll
    for (int column_tile = 0; column_tile < ColumnTiles; ++column_tile) {
      const float2 bias =
          *reinterpret_cast<const float2*>(shared.biases + filter_at(column_tile, 2 * part));
#pragma unroll
      for (auto& segment : accumulators) {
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
          mma_m16n8k16<T>(accumulators[segment][column_tile], a[segment], b);
        }
      }
    }
    __syncthreads();

#pragma unroll
    for (int segment = 0; segment < Segments; ++segment) {
      const int row = corner.row + rows[segment];
      const int column = corner.column + columns[segment];
      if (row >= params.rows.out_size || column >= params.columns.out_size) continue;
      T* const pixel = static_cast<T*>(params.out) +
                       ((corner.image * params.out_image_stride) + (row * params.rows.out_stride) +
                        (column * params.columns.out_stride));
#pragma unroll
      for (int run = 0; run < ColumnTiles / 4; ++run) {
        const int filter = first_filter + (run * 32) + (part * 8);
        if (filter >= params.filters) continue;
        Chunk<T, 8> pixels[2];
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const float sum = accumulators[segment][(run * 4) + (i % 8 / 2)][(i / 8 * 2) + (i % 2)];
          const float floored = sum < params.floor ? params.floor : sum;
          pixels[i / 8].values[i % 8] =
              static_cast<T>(floored > params.ceiling ? params.ceiling : floored);
        }
        store_outputs(params, pixels, pixel + (filter * params.out_filter_stride), column, gap,
                      filter);
      }
    }
  }
}

template <class T>
auto kernel_for(int pixels, int filters) {
  if (pixels == 2 * warps * implicit_gemm_segment) {
    return filters == 64 ? implicit_gemm<T, 2, 8> : implicit_gemm<T, 2, 4>;
  }
  return filters == 64 ? implicit_gemm<T, 1, 8> : implicit_gemm<T, 1, 4>;
}

}  // namespace

cudaError_t configure_implicit_gemm(const ImplicitGemmParams& params, DType dtype,
                                    int block_filters, const Target& target,
                                    ImplicitGemmLaunch& launch) {
  const int pixels = params.rows.tile_size * params.columns.tile_size;
  launch.kernel = dtype == DType::f16 ? kernel_for<__half>(pixels, block_filters)
                                      : kernel_for<__nv_bfloat16>(pixels, block_filters);
  launch.shared_bytes =
      implicit_gemm_shared_bytes(params.taps, block_filters, params.patch_elements);
  // The limit belongs to the kernel, which plans share, so it is set to the most that any needs.
  cudaError_t status = cudaFuncSetAttribute(
      launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, implicit_gemm_most_shared_bytes);
  if (status != cudaSuccess) return status;
  int resident = 0;
  status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, launch.kernel, block_threads,
                                                         launch.shared_bytes);
  const int filter_blocks = (params.filters + block_filters - 1) / block_filters;
  launch.grid = dim3(std::clamp(resident * target.multiprocessors / filter_blocks, 1, params.tiles),
                     filter_blocks);
  return status;
}

cudaError_t launch_implicit_gemm(const ImplicitGemmParams& params,
                                 const ImplicitGemmLaunch& configured, const Target& target,
                                 cudaStream_t stream) {
  return launch(configured.kernel, configured.grid, configured.shared_bytes, target, stream,
                params);
}

}  // namespace gemmet::detail::cuda::kernels
