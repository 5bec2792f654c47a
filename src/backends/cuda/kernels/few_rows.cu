// The matrix goes from memory straight into the tensor cores' registers, once. A sum may take its
// terms in any order, so each lane loads whole vectors, and the rows are loaded to match.
//
// In mma.m16n8k16, lane 4 * quad + part holds rows quad and quad + 8 of the left side, column quad
// of the right, and columns 2 * part and the next of the sums. The matrix is the left side.

#include "backends/cuda/kernels/any_real.cuh"
#include "backends/cuda/kernels/cluster.cuh"
#include "backends/cuda/kernels/few_rows.hpp"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int warps = block_threads / 32;

template <int Count>
using Words = Chunk<std::uint32_t, Count>;

/// Zeros unless `is_inside`. A load of the matrix leaves the L1 cache to the rows.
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

/// The L2 cache is coherent, so this may precede the wait for earlier kernels.
__device__ __forceinline__ void prefetch_if(bool is_inside, const void* address) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0];}" ::"l"(address),
               "r"(int{is_inside}));
}

/// What a lane knows of its warp's tile.
template <class T>
struct Lane {
  const T* matrix;
  /// Its row, which has no terms if there are fewer.
  const T* row;
  int row_depth;
  int first_output;
  int quad;
  int part;
};

/// A quad reads two lines, each of which gives one output.
template <class T>
struct Along {
  static constexpr int step = 32;
  static constexpr int steps = batch_of(FewRowTile::along) / step;

  struct Batch {
    Words<4> weights[steps][2];
    Words<4> rows[steps];
  };

  __device__ __forceinline__ const T* line(int half) const {
    return lane.matrix + (min(lane.first_output + (8 * half) + lane.quad, work.outputs - 1) *
                          work.matrix_leading);
  }

  __device__ __forceinline__ void prefetch(int base) const {
#pragma unroll
    for (int i = 0; i < steps; ++i) {
      const int term = base + (i / 2 * 2 * step) + (16 * lane.part);
      prefetch_if(term < work.depth, line(i % 2) + term);
    }
  }

  __device__ __forceinline__ void load(Batch& batch, int base) const {
#pragma unroll
    for (int i = 0; i < steps; ++i) {
      const int term = base + (8 * lane.part) + (i * step);
      batch.weights[i][0] = load_if<4, true>(term < work.depth, line(0) + term);
      batch.weights[i][1] = load_if<4, true>(term < work.depth, line(1) + term);
      batch.rows[i] = load_if<4, false>(term < lane.row_depth, lane.row + term);
    }
  }

  __device__ __forceinline__ void add(const Batch& batch) {
#pragma unroll
    for (int i = 0; i < 2 * steps; ++i) {
      const int word = i % 2 * 2;
      const auto& [upper, lower] = batch.weights[i / 2];
      multiply_add<T>(
          sums,
          {upper.values[word], lower.values[word], upper.values[word + 1], lower.values[word + 1]},
          {batch.rows[i / 2].values[word], batch.rows[i / 2].values[word + 1]});
    }
  }

  __device__ __forceinline__ void store(float (&results)[most_few_rows][16]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      results[(2 * lane.part) + (i % 2)][lane.quad + (i / 2 * 8)] = sums[i];
  }

  const FewRows& work;
  Lane<T> lane;
  float sums[4] = {};
};

/// A lane reads some outputs' weights from each of 4 lines, and pairs them up along the sum.
template <class T, FewRowTile Tile>
struct Across {
  static constexpr int step = 16;
  static constexpr int steps = batch_of(Tile) / step;
  static constexpr int words = outputs_of(Tile) / 16;

  struct Batch {
    Words<words> weights[steps][4];
    Words<2> rows[steps];
  };

  __device__ __forceinline__ void prefetch(int base) const {
#pragma unroll
    for (int i = 0; i < steps / 2; ++i) {
      const int term = base + (32 * i) + (4 * lane.quad) + lane.part;
      prefetch_if(term < work.depth, lane.matrix + min(lane.first_output, work.outputs - 1) +
                                         (term * work.matrix_leading));
    }
  }

  __device__ __forceinline__ void load(Batch& batch, int base) const {
    const T* from = lane.matrix +
                    min(lane.first_output + (2 * words * lane.quad), work.outputs - (2 * words)) +
                    ((base + (4 * lane.part)) * work.matrix_leading);
#pragma unroll
    for (int i = 0; i < steps; ++i, from += (step - 4) * work.matrix_leading) {
      const int term = base + (4 * lane.part) + (i * step);
#pragma unroll
      for (int line = 0; line < 4; ++line, from += work.matrix_leading) {
        batch.weights[i][line] = load_if<words, true>(term < work.depth, from);
      }
      batch.rows[i] = load_if<2, false>(term < lane.row_depth, lane.row + term);
    }
  }

  __device__ __forceinline__ void add(const Batch& batch) {
#pragma unroll
    for (int i = 0; i < steps; ++i) {
#pragma unroll
      for (int word = 0; word < words; ++word) {
        const auto pair = [&](int line, unsigned halves) {
          return __byte_perm(batch.weights[i][line].values[word],
                             batch.weights[i][line + 1].values[word], halves);
        };
        multiply_add<T>(sums[word],
                        {pair(0, 0x5410), pair(0, 0x7632), pair(2, 0x5410), pair(2, 0x7632)},
                        {batch.rows[i].values[0], batch.rows[i].values[1]});
      }
    }
  }

  __device__ __forceinline__ void store(float (&results)[most_few_rows][outputs_of(Tile)]) const {
#pragma unroll
    for (int i = 0; i < 4 * words; ++i) {
      const int row = (2 * lane.part) + (i % 2);
      if (row < work.rows) results[row][(2 * words * lane.quad) + (i / 2)] = sums[i / 4][i % 4];
    }
  }

  const FewRows& work;
  Lane<T> lane;
  float sums[words][4] = {};
};

/// Takes the batches from `base` on, `stride` terms apart, and keeps two under way.
template <class Sums>
__device__ __forceinline__ void add_batches(Sums& sums, int base, int stride, int depth) {
  sums.prefetch(base);
  wait_for_earlier_kernels();
  typename Sums::Batch even;
  typename Sums::Batch odd;
  sums.load(even, base);
  sums.load(odd, base + stride);
  // The branches keep the compiler from waiting for one batch before it has asked for the next.
#pragma unroll 1
  for (; base < depth; base += 2 * stride) {
    sums.add(even);
    if (base + 2 * stride < depth) sums.load(even, base + (2 * stride));
    if (base + stride >= depth) break;
    sums.add(odd);
    if (base + 3 * stride < depth) sums.load(odd, base + (3 * stride));
  }
}

template <class T, FewRowTile Tile>
__global__ void __launch_bounds__(block_threads, few_row_blocks_at_once)
    few_rows(const __grid_constant__ FewRows work) {
  constexpr int outputs = outputs_of(Tile);
  __shared__ float of_warps[warps][most_few_rows][outputs];
  const Formula& formula = work.formula;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int splits = 1 << work.splits_log;
  const int split = blockIdx.x & (splits - 1);
  const int sharers = 1 << work.warps_log;
  const int width = outputs * (warps >> work.warps_log);
  const int first_output = (blockIdx.x >> work.splits_log) * width;
#if __CUDA_ARCH__ >= 900
  __shared__ std::uint64_t gathered_bits;
  const Barrier gathered{shared_address(&gathered_bits)};
  if (splits > 1) {
    if (threadIdx.x == 0 && split == 0) {
      gathered.initialise(1);
      gathered.arrive_expecting(splits * work.rows * outputs * sizeof(float));
    }
    arrive_in_cluster();
  }
#endif

  const auto* const a = static_cast<const T*>(formula.data.a);
  const auto* const b = static_cast<const T*>(formula.data.b);
  std::conditional_t<Tile == FewRowTile::along, Along<T>, Across<T, Tile>> sums{
      work,
      {work.is_turned ? a : b, (work.is_turned ? b : a) + (lane / 4 * work.rows_leading),
       lane / 4 < work.rows ? work.depth : 0, first_output + (outputs * (warp >> work.warps_log)),
       lane / 4, lane % 4}};
  add_batches(sums, ((split * sharers) + (warp & (sharers - 1))) * batch_of(Tile),
              splits * sharers * batch_of(Tile), work.depth);
  sums.store(of_warps[warp]);
  __syncthreads();

  const int items = work.rows * width;
  const int width_log = __ffs(width) - 1;
  const auto sum_of_warps = [&](int item) {
    const int output = item & (width - 1);
    const float* const first =
        &of_warps[output / outputs * sharers][item >> width_log][output % outputs];
    float sum = 0;
#pragma unroll
    for (int sharer = 0; sharer < warps; ++sharer) {
      sum += sharer < sharers ? first[sharer * most_few_rows * outputs] : 0;
    }
    return sum;
  };
  __shared__ float of_blocks[most_few_row_splits][most_few_rows * outputs];
#if __CUDA_ARCH__ >= 900
  if (splits > 1) {
    wait_for_cluster();  // The first block has its barrier.
    for (int item = threadIdx.x; item < items; item += block_threads) {
      send(0, shared_address(&of_blocks[split][item]), sum_of_warps(item), gathered);
    }
    if (split != 0 || threadIdx.x >= items) return;
    gathered.wait_for_phase(0);
  }
#endif
#pragma unroll 1
  for (int item = threadIdx.x; item < items; item += block_threads) {
    const int output = first_output + (item & (width - 1));
    if (output >= work.outputs) continue;
    float sum = 0;
    if (splits == 1) {
      sum = sum_of_warps(item);
    } else {
#pragma unroll
      for (int block = 0; block < most_few_row_splits; ++block)
        sum += block < splits ? of_blocks[block][item] : 0;
    }
    finish_sum(
        formula,
        Nest::moved(Nest::moved({}, work.per_row, item >> width_log), work.per_output, output),
        work.out_dtype, sum);
  }
}

template <class T, FewRowTile Tile>
cudaError_t launch_few_rows(const FewRows& work, const Target& target, cudaStream_t stream) {
  const int width = outputs_of(Tile) * (warps >> work.warps_log);
  return launch_clusters(few_rows<T, Tile>, divide_up(work.outputs, width) << work.splits_log,
                         1 << work.splits_log, 0, target, stream, work);
}

template <class T>
Launcher<FewRows> launcher_for(FewRowTile tile) {
  if (tile == FewRowTile::along) return launch_few_rows<T, FewRowTile::along>;
  return tile == FewRowTile::wide ? launch_few_rows<T, FewRowTile::wide>
                                  : launch_few_rows<T, FewRowTile::narrow>;
}

}  // namespace

Launcher<FewRows> few_rows_launcher(DType input, FewRowTile tile) {
  return input == DType::f16 ? launcher_for<__half>(tile) : launcher_for<__nv_bfloat16>(tile);
}

}  // namespace gemmet::detail::cuda::kernels
