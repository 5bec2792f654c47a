// A grouped product of f16 or bf16 on mma.sync, with any strides. The weights are operand A and the
// rows B, so a tile multiplies only the units of 16 rows that it has. k is summed in order.

#include "backends/cuda/attention/ptx.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/experts/mma_loads.cuh"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

/// A warp takes 32 lines, and every other unit of rows.
constexpr int warp_units = most_portable_rows / row_unit / 2;

using Accumulators = float[warp_units][2][2][4];

constexpr __host__ __device__ int stage_bytes(int height) {
  return (2 + (height / box_size)) * box_bytes;
}

/// A lane's ldmatrix rows in a stage, for the first 16 of k.
struct Fragments {
  __device__ __forceinline__ explicit Fragments(bool is_k_major) {
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const int line = warp % 4 * 32;
    // The four matrices go along a row first, both for x and for N-major weights.
    const int row = (lane / 16 * 8) + (lane % 8);
    const int vector = lane / 8 % 2;
    weights = opaque(is_k_major ? swizzled(line + (lane % 16), lane / 16)
                                : (line / box_size * box_bytes) +
                                      swizzled(row, (line % box_size / 8) + vector));
    x = opaque((2 * box_bytes) + swizzled((warp / 4 * row_unit) + row, vector));
  }

  unsigned weights;
  unsigned x;
};

/// Two vectors further along a swizzled row is 32 bytes further, by exclusive or.
template <class T, bool IsKMajor, int Units>
__device__ __forceinline__ void multiply(Accumulators& acc, const Fragments& at, unsigned stage) {
  constexpr int unit_bytes = 16 * 128;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    std::uint32_t a[2][4];
    std::uint32_t b[Units][4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if constexpr (IsKMajor) {
        ldmatrix(a[i], stage + (at.weights ^ (32 * step)) + (i * unit_bytes));
      } else {
        ldmatrix_transposed(a[i], stage + (at.weights ^ (32 * i)) + (step * unit_bytes));
      }
    }
#pragma unroll
    for (int unit = 0; unit < Units; ++unit) {
      ldmatrix(b[unit], stage + (at.x ^ (32 * step)) + (2 * unit * unit_bytes));
    }
#pragma unroll
    for (int unit = 0; unit < Units; ++unit) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        mma_m16n8k16<T>(acc[unit][i][0], a[i], {b[unit][0], b[unit][1]});
        mma_m16n8k16<T>(acc[unit][i][1], a[i], {b[unit][2], b[unit][3]});
      }
    }
  }
}

/// Each count of a warp's units has code of its own, with no branch among its instructions.
template <class T, bool IsKMajor>
__device__ __forceinline__ void multiply(Accumulators& acc, const Fragments& at, unsigned stage,
                                         int units) {
  if (units > 2) {
    units == 4 ? multiply<T, IsKMajor, 4>(acc, at, stage)
               : multiply<T, IsKMajor, 3>(acc, at, stage);
  } else if (units > 0) {
    units == 2 ? multiply<T, IsKMajor, 2>(acc, at, stage)
               : multiply<T, IsKMajor, 1>(acc, at, stage);
  }
}

__device__ __forceinline__ void store_sums(const Accumulators& acc, float* sums, int rows) {
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int unit = 0; unit < warp_units; ++unit) {
    const int first_row = ((2 * unit) + (warp / 4)) * row_unit;
    if (first_row >= rows) break;
    float* const own =
        sums + ((first_row + (lane % 4 * 2)) * sums_pitch) + (warp % 4 * 32) + (lane / 4);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = (i / 4 % 2 * 8) + (i % 2);
      const int line = (i / 8 * 16) + (i / 2 % 2 * 8);
      own[(row * sums_pitch) + line] = acc[unit][i / 8][i / 4 % 2][i % 4];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    grouped_mma(const __grid_constant__ PortableParams params) {
  for_each_tile<float>(params, [&](const PortableTile& tile, float* sums) {
    const int bytes = stage_bytes(params.height);
    const unsigned stages = shared_address(dynamic_shared());
    const int rows = __shfl_sync(~0U, tile.rows, 0);
    const int units = (((rows + row_unit - 1) / row_unit) + 1 - (uniform_warp_index() / 4)) / 2;
    const Fragments fragments{params.is_k_major};
    VectorLoads vectors{params, tile};
    Accumulators acc = {};
    run_pipeline(
        params.k, box_size,
        [&](int stage, std::int64_t k) {
          VectorLoads::takes(params, k)
              ? vectors.load(params, tile, rows, stages + (stage * bytes), k)
              : load_stage(params, tile, dynamic_shared() + (stage * bytes), k);
        },
        [&](int stage) {
          params.is_k_major ? multiply<T, true>(acc, fragments, stages + (stage * bytes), units)
                            : multiply<T, false>(acc, fragments, stages + (stage * bytes), units);
        });
    store_sums(acc, sums, rows);
  });
}

template <class T>
cudaError_t launch_mma(const PortableParams& params, const Target& target, cudaStream_t stream) {
  return launch(grouped_mma<T>, portable_grid(params, target),
                portable_stages * stage_bytes(params.height), target, stream, params);
}

template <class T>
Launcher<PortableParams> launcher_of() {
  return allow_shared_memory(grouped_mma<T>, portable_stages * stage_bytes(most_portable_rows))
             ? launch_mma<T>
             : nullptr;
}

}  // namespace

Launcher<PortableParams> mma_launcher(DType dtype) {
  return dtype == DType::f16 ? launcher_of<__half>() : launcher_of<__nv_bfloat16>();
}

}  // namespace gemmet::detail::cuda::kernels::experts
