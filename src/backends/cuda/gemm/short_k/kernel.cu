// A persistent block keeps b in shared memory, and streams its range of rows past it through a
// cp.async pipeline.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/gemm/short_k/copies.cuh"
#include "backends/cuda/gemm/short_k/warp.cuh"

namespace gemmet::detail::cuda::kernels::short_k {
namespace {

template <class T, RowAlignment Alignment, bool IsOddN>
__global__ void __launch_bounds__(32 * resident_warps, 1)
    short_k(const __grid_constant__ Params params) {
  char* const shared = dynamic_shared();
  const SharedLayout& layout = params.shared;
  const auto start_of = [&](int block) {
    const std::int64_t groups =
        (std::int64_t{block} * params.row_groups) + min(block, params.longer_blocks);
    return min(warp_side * groups, params.m);
  };
  const std::int64_t begin = start_of(blockIdx.x);
  const int rows = static_cast<int>(start_of(blockIdx.x + 1) - begin);
  const Addends<void*>& data = params.epilogue.data;
  int warp_row = uniform_warp_index();
  const int warp_column = params.column_warps.divmod(warp_row);

  // Each tile is one group of copies, and so is each empty one past the last.
  const auto load_tile = [&](int first, int stage) {
    const int count = min(rows - first, params.tile_rows);
    load_rows(params.a_rows, params.a, begin + first, count,
              shared + layout.a + (stage * layout.a_stage));
    if (params.addend_rows.length == 0) return;
    load_rows(params.addend_rows, data.residual != nullptr ? data.residual : data.out,
              begin + first, count, shared + layout.out + (stage * layout.out_stage));
  };
  pdl_wait_and_trigger();
  load_tile(0, 0);
  const Warp<T, Alignment, IsOddN> warp{params, warp_column * warp_side, shared_address(shared)};
  load_weights<T>(params, shared);
  cp_async_commit();
  static_assert(most_stages == 3);
  if (params.stages == 3) {
    load_tile(params.tile_rows, 1);
    cp_async_commit();
  }

  int stage = 0;
  int free_stage = params.stages - 1;
#pragma unroll 1
  for (int first = 0; first < rows; first += params.tile_rows) {
    if (params.stages == 3) {
      cp_async_wait<1>();
    } else {
      cp_async_wait<0>();
    }
    // Past this barrier the previous tile is stored too, so its stage is free.
    __syncthreads();
    load_tile(first + ((params.stages - 1) * params.tile_rows), free_stage);
    cp_async_commit();
    if (sizeof(T) == 4 && first == 0) {
      round_weights_to_tf32(params, shared);
      __syncthreads();
    }

    const int count = min(rows - first, params.tile_rows);
    const char* const a_tile = shared + layout.a + (stage * layout.a_stage);
    char* const out_tile = shared + layout.out + (stage * layout.out_stage);
#pragma unroll 1
    for (int row = warp_row * warp_side; row < count; row += params.row_warps * warp_side) {
      Sums sums = {};
      warp.multiply(sums, a_tile + (row * params.a_rows.shared_pitch));
      warp.finish(sums, out_tile + (row * params.out_rows.shared_pitch));
    }
    __syncthreads();
    store_rows(params.out_rows, data.out, begin + first, count, out_tile);
    free_stage = stage;
    stage = stage + 1 == params.stages ? 0 : stage + 1;
  }
}

template <class T, RowAlignment Alignment, bool IsOddN>
Launcher<Params> launcher_for() {
  if (!allow_shared_memory(short_k<T, Alignment, IsOddN>, opt_in_shared_bytes())) return nullptr;
  return [](const Params& params, const Target& target, cudaStream_t stream) {
    const int threads = 32 * params.row_warps * static_cast<int>(params.column_warps.value);
    return launch_clusters(short_k<T, Alignment, IsOddN>, params.blocks, threads, 1,
                           params.shared.bytes, target, stream, params);
  };
}

template <class T, RowAlignment Alignment>
Launcher<Params> launcher_for(const Params& params) {
  return params.n % 2 == 0 ? launcher_for<T, Alignment, false>()
                           : launcher_for<T, Alignment, true>();
}

template <class T>
Launcher<Params> launcher_for(const Params& params) {
  if (params.a_rows.length % 16 == 0) return launcher_for<T, RowAlignment::vector>(params);
  if constexpr (sizeof(T) == 2) {
    if (params.a_rows.length % 4 != 0) return launcher_for<T, RowAlignment::half_word>(params);
  }
  return launcher_for<T, RowAlignment::word>(params);
}

}  // namespace

Launcher<Params> launcher(const Params& params, DType dtype) {
  if (dtype == DType::f32) return launcher_for<float>(params);
  return dtype == DType::f16 ? launcher_for<__half>(params) : launcher_for<__nv_bfloat16>(params);
}

}  // namespace gemmet::detail::cuda::kernels::short_k
