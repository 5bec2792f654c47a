// The matrix is read once, from global memory straight into mma.sync fragments. The order of k does
// not matter, so each lane loads whole vectors, and the rows are loaded in the same permutation.
//
// In mma.m16n8k16, lane 4 * quad + part holds rows quad and quad + 8 of A, column quad of B, and
// columns 2 * part and 2 * part + 1 of the accumulators. The matrix is A, and the rows are B.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/gemm/few_rows.hpp"
#include "backends/cuda/sm90/cluster.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int warps = block_threads / 32;

template <int Count>
using Words = Chunk<std::uint32_t, Count>;

/// A predicated load, which gives zeros unless `is_inside`. The matrix does not allocate in the L1
/// cache, which is left to the rows.
template <int Count, bool IsMatrix>
__device__ __forceinline__ Words<Count> load_if(bool is_inside, const void* address) {
  std::uint32_t all[4] = {};
#define GEMMET_LOAD(how)                                                          \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" how ", [%4];}" \
               : "+r"(all[0]), "+r"(all[1]), "+r"(all[2]), "+r"(all[3])           \
               : "l"(address), "r"(int{is_inside})                                \
               : "memory")
#define GEMMET_ONCE ".L1::no_allocate.L2::128B"
  if constexpr (IsMatrix && Count == 4) GEMMET_LOAD(GEMMET_ONCE ".v4.u32 {%0, %1, %2, %3}");
  if constexpr (IsMatrix && Count == 1) GEMMET_LOAD(GEMMET_ONCE ".u32 %0");
  if constexpr (!IsMatrix && Count == 4) GEMMET_LOAD(".v4.u32 {%0, %1, %2, %3}");
  if constexpr (!IsMatrix && Count == 2) GEMMET_LOAD(".v2.u32 {%0, %1}");
  Words<Count> words;
  memcpy(&words, all, sizeof words);
  return words;
}

/// The L2 cache is coherent, so this may precede the PDL wait.
__device__ __forceinline__ void prefetch_if(bool is_inside, const void* address) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0];}" ::"l"(address),
               "r"(int{is_inside}));
}

/// What a lane knows of its warp's tile.
template <class T>
struct Lane {
  const T* matrix;
  /// Its quad's row. If there is no such row, `row_k` is 0.
  const T* row;
  int row_k;
  int first_output;
  int quad;
  int part;
};

/// A K-major matrix: each quad reads the weights of two outputs.
template <class T>
struct KMajorTile {
  static constexpr int step = 32;
  static constexpr int steps = block_k_of(FewRowTile::k_major) / step;

  struct Fragments {
    Words<4> weights[steps][2];
    Words<4> rows[steps];
  };

  __device__ __forceinline__ const T* weights_of(int half) const {
    return lane.matrix + (min(lane.first_output + (8 * half) + lane.quad, params.outputs - 1) *
                          params.matrix_leading);
  }

  __device__ __forceinline__ void prefetch(int base) const {
#pragma unroll
    for (int i = 0; i < steps; ++i) {
      const int k = base + (i / 2 * 2 * step) + (16 * lane.part);
      prefetch_if(k < params.k, weights_of(i % 2) + k);
    }
  }

  __device__ __forceinline__ void load(Fragments& fragments, int base) const {
#pragma unroll
    for (int i = 0; i < steps; ++i) {
      const int k = base + (8 * lane.part) + (i * step);
      fragments.weights[i][0] = load_if<4, true>(k < params.k, weights_of(0) + k);
      fragments.weights[i][1] = load_if<4, true>(k < params.k, weights_of(1) + k);
      fragments.rows[i] = load_if<4, false>(k < lane.row_k, lane.row + k);
    }
  }

  __device__ __forceinline__ void add(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < 2 * steps; ++i) {
      const int word = i % 2 * 2;
      const auto& [upper, lower] = fragments.weights[i / 2];
      mma_m16n8k16<T>(
          acc,
          {upper.values[word], lower.values[word], upper.values[word + 1], lower.values[word + 1]},
          {fragments.rows[i / 2].values[word], fragments.rows[i / 2].values[word + 1]});
    }
  }

  __device__ __forceinline__ void store(float (&results)[max_few_rows][16]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      results[(2 * lane.part) + (i % 2)][lane.quad + (i / 2 * 8)] = acc[i];
    }
  }

  const FewRowsParams& params;
  Lane<T> lane;
  float acc[4] = {};
};

/// An MN-major matrix: each lane reads a few outputs' weights at 4 values of k, and transposes them
/// into pairs along k by byte permutes.
template <class T, FewRowTile Tile>
struct MnMajorTile {
  static constexpr int step = 16;
  static constexpr int steps = block_k_of(Tile) / step;
  static constexpr int words = outputs_of(Tile) / 16;

  struct Fragments {
    Words<words> weights[steps][4];
    Words<2> rows[steps];
  };

  __device__ __forceinline__ void prefetch(int base) const {
#pragma unroll
    for (int i = 0; i < steps / 2; ++i) {
      const int k = base + (32 * i) + (4 * lane.quad) + lane.part;
      prefetch_if(k < params.k, lane.matrix + min(lane.first_output, params.outputs - 1) +
                                    (k * params.matrix_leading));
    }
  }

  __device__ __forceinline__ void load(Fragments& fragments, int base) const {
    const T* from = lane.matrix +
                    min(lane.first_output + (2 * words * lane.quad), params.outputs - (2 * words)) +
                    ((base + (4 * lane.part)) * params.matrix_leading);
#pragma unroll
    for (int i = 0; i < steps; ++i, from += (step - 4) * params.matrix_leading) {
      const int k = base + (4 * lane.part) + (i * step);
#pragma unroll
      for (int j = 0; j < 4; ++j, from += params.matrix_leading) {
        fragments.weights[i][j] = load_if<words, true>(k < params.k, from);
      }
      fragments.rows[i] = load_if<2, false>(k < lane.row_k, lane.row + k);
    }
  }

  __device__ __forceinline__ void add(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < steps; ++i) {
#pragma unroll
      for (int word = 0; word < words; ++word) {
        const auto pair = [&](int j, unsigned halves) {
          return __byte_perm(fragments.weights[i][j].values[word],
                             fragments.weights[i][j + 1].values[word], halves);
        };
        mma_m16n8k16<T>(acc[word],
                        {pair(0, 0x5410), pair(0, 0x7632), pair(2, 0x5410), pair(2, 0x7632)},
                        {fragments.rows[i].values[0], fragments.rows[i].values[1]});
      }
    }
  }

  __device__ __forceinline__ void store(float (&results)[max_few_rows][outputs_of(Tile)]) const {
#pragma unroll
    for (int i = 0; i < 4 * words; ++i) {
      const int row = (2 * lane.part) + (i % 2);
      if (row < params.rows) results[row][(2 * words * lane.quad) + (i / 2)] = acc[i / 4][i % 4];
    }
  }

  const FewRowsParams& params;
  Lane<T> lane;
  float acc[words][4] = {};
};

/// Accumulates the k blocks from `base` on, `stride` apart, double-buffered in registers.
template <class WarpTile>
__device__ __forceinline__ void mainloop(WarpTile& tile, int base, int stride, int k) {
  tile.prefetch(base);
  pdl_wait_and_trigger();
  typename WarpTile::Fragments even;
  typename WarpTile::Fragments odd;
  tile.load(even, base);
  tile.load(odd, base + stride);
  // The branches keep the compiler from stalling on one block before it issues the next's loads.
#pragma unroll 1
  for (; base < k; base += 2 * stride) {
    tile.add(even);
    if (base + 2 * stride < k) tile.load(even, base + (2 * stride));
    if (base + stride >= k) break;
    tile.add(odd);
    if (base + 3 * stride < k) tile.load(odd, base + (3 * stride));
  }
}

template <class T, FewRowTile Tile>
__global__ void __launch_bounds__(block_threads, few_row_blocks_per_sm)
    few_rows(const __grid_constant__ FewRowsParams params) {
  constexpr int outputs = outputs_of(Tile);
  __shared__ float warp_partials[warps][max_few_rows][outputs];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int splits = 1 << params.splits_log;
  const int split = blockIdx.x & (splits - 1);
  const int k_warps = 1 << params.warps_log;
  const int width = outputs * (warps >> params.warps_log);
  const int first_output = (blockIdx.x >> params.splits_log) * width;
#if __CUDA_ARCH__ >= 900
  __shared__ std::uint64_t mbarrier;
  const auto received = sm90::Mbarrier::at(mbarrier);
  if (splits > 1) {
    if (threadIdx.x == 0 && split == 0) {
      received.init(1);
      received.arrive_expect_tx(splits * params.rows * outputs * sizeof(float));
    }
    sm90::cluster_arrive();
  }
#endif

  const auto* const a = static_cast<const T*>(params.a);
  const auto* const b = static_cast<const T*>(params.b);
  std::conditional_t<Tile == FewRowTile::k_major, KMajorTile<T>, MnMajorTile<T, Tile>> tile{
      params,
      {params.swap_ab ? a : b, (params.swap_ab ? b : a) + (lane / 4 * params.rows_leading),
       lane / 4 < params.rows ? params.k : 0, first_output + (outputs * (warp >> params.warps_log)),
       lane / 4, lane % 4}};
  mainloop(tile, ((split * k_warps) + (warp & (k_warps - 1))) * block_k_of(Tile),
           splits * k_warps * block_k_of(Tile), params.k);
  tile.store(warp_partials[warp]);
  __syncthreads();

  // The split-K reduction: over the warps through shared memory, then over the cluster in block 0.
  const int items = params.rows * width;
  const int width_log = __ffs(width) - 1;
  const auto sum_of_warps = [&](int item) {
    const int output = item & (width - 1);
    const float* const first =
        &warp_partials[output / outputs * k_warps][item >> width_log][output % outputs];
    float sum = 0;
#pragma unroll
    for (int k_warp = 0; k_warp < warps; ++k_warp) {
      sum += k_warp < k_warps ? first[k_warp * max_few_rows * outputs] : 0;
    }
    return sum;
  };
  __shared__ float block_partials[max_few_row_splits][max_few_rows * outputs];
#if __CUDA_ARCH__ >= 900
  if (splits > 1) {
    sm90::cluster_wait();  // Block 0 has initialised its mbarrier.
    for (int item = threadIdx.x; item < items; item += block_threads) {
      sm90::store_remote(0, sm90::shared_address(&block_partials[split][item]), sum_of_warps(item),
                         received);
    }
    if (split != 0 || threadIdx.x >= items) return;
    received.wait(0);
  }
#endif
#pragma unroll 1
  for (int item = threadIdx.x; item < items; item += block_threads) {
    const int output = first_output + (item & (width - 1));
    if (output >= params.outputs) continue;
    float sum = 0;
    if (splits == 1) {
      sum = sum_of_warps(item);
    } else {
#pragma unroll
      for (int block = 0; block < max_few_row_splits; ++block) {
        sum += block < splits ? block_partials[block][item] : 0;
      }
    }
    store_with_epilogue(params.epilogue,
                        advanced(advanced({}, params.row_strides, item >> width_log),
                                 params.output_strides, output),
                        params.out_dtype, sum);
  }
}

template <class T, FewRowTile Tile>
cudaError_t launch_few_rows(const FewRowsParams& params, const Target& target,
                            cudaStream_t stream) {
  const int width = outputs_of(Tile) * (warps >> params.warps_log);
  return launch_clusters(few_rows<T, Tile>, divide_up(params.outputs, width) << params.splits_log,
                         block_threads, 1 << params.splits_log, 0, target, stream, params);
}

template <class T>
Launcher<FewRowsParams> launcher_for(FewRowTile tile) {
  if (tile == FewRowTile::k_major) return launch_few_rows<T, FewRowTile::k_major>;
  return tile == FewRowTile::wide ? launch_few_rows<T, FewRowTile::wide>
                                  : launch_few_rows<T, FewRowTile::narrow>;
}

}  // namespace

Launcher<FewRowsParams> few_rows_launcher(DType input, FewRowTile tile) {
  return input == DType::f16 ? launcher_for<__half>(tile) : launcher_for<__nv_bfloat16>(tile);
}

}  // namespace gemmet::detail::cuda::kernels
