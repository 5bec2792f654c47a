// Up to 32 rows a tile on mma.sync, for any card. Each warp streams its own codes through shared
// memory by cp.async, and each lane reads back what it copied. The rows are shared by the block.
//
// Packed weights never change, so with PDL a block fills its stages while the previous kernel still
// runs. That kernel lets it start as its own loads end, and DRAM stays busy between the two.

#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/gemm/norm_prologue.cuh"
#include "backends/cuda/packed/epilogue.cuh"
#include "backends/cuda/packed/streams.cuh"

namespace gemmet::detail::cuda::kernels::packed {
namespace {

constexpr int stages = MmaParams::stages;

/// One step of one warp. `x` has the addresses that this lane gives to ldmatrix.
template <Loop Form, class T, int Bits, int RowTiles>
__device__ __forceinline__ void multiply(const MmaParams& params, const WeightStream<Bits>& stream,
                                         Unpacker<T, Bits>& unpacker, int place,
                                         const unsigned char* stage, const unsigned (&x)[RowTiles],
                                         unsigned x_offset, float (&acc)[2][4 * RowTiles]) {
  constexpr int fragment_words = Unpacker<T, Bits>::fragment_words;
  std::uint32_t codes[2][8];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint4 run =
        *reinterpret_cast<const uint4*>(stage + stream.codes_offset() + (i * run_bytes));
    memcpy(&codes[i / 2][i % 2 * 4], &run, sizeof run);
  }
  const int first_group = group_of(params.weights, place);
#pragma unroll
  for (int at = 0; at < stream.step_depth; at += packed_group_step) {
    if (at == 0 || Form == Loop::fine ||
        (Form == Loop::general && params.weights.group.size() % stream.step_depth != 0)) {
      const int group = at == 0 ? 0 : group_of(params.weights, place + at) - first_group;
      const unsigned char* const record =
          stage + stream.records_offset() + (group * params.weights.record_bytes);
      unpacker.template start_group<Form == Loop::general>([&](int byte) { return record + byte; });
    }
    std::uint32_t b[RowTiles][4];
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) ldmatrix(b[tile], x[tile] + x_offset + (2 * at));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int side = i % 2;
      const int half = i / 2;
      std::uint32_t a[4];
      unpacker.unpack(side, &codes[side][((at / 16) + half) * fragment_words], a);
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) {
        mma_m16n8k16<T>(reinterpret_cast<float(&)[4]>(acc[side][4 * tile]), a,
                        {b[tile][2 * half], b[tile][(2 * half) + 1]});
      }
    }
  }
}

template <class T, int Bits, int RowTiles>
__global__ void __launch_bounds__(block_threads, 2)
    packed_mma(const __grid_constant__ MmaParams params) {
  const Tile tile{params};
  if (tile.rows <= 0) return;
  const int warp = uniform_warp_index();
  const int lane = threadIdx.x % 32;
  const int k_warp = warp & ((1 << params.k_warps_log) - 1);
  const int own_tile = warp >> params.k_warps_log;
  const bool has_norm = 8 * RowTiles <= prologue::max_rows && params.norm.is_present;
  unsigned char* const ring = sm90::dynamic_shared_memory() + params.ring_offset;

  WeightStream<Bits> weights{params, tile, warp};
  const int first_place = weights.place();
#pragma unroll 1
  for (int stage = 0; stage < stages - 1; ++stage) {
    weights.template load_next<Loop::general>(shared_address(ring) + (stage * params.stage_bytes));
  }
  Unpacker<T, Bits> unpacker{params.weights,
                             tile.steps > 0 ? tile.matrix_of(params.weights, lane / 16) : nullptr,
                             tile.tile_of(params, lane / 16, own_tile)};
  if (has_norm) prologue::prefetch_affine(params.norm);
#pragma unroll 1
  for (int step = 0; step < params.prefetched_steps; ++step) weights.prefetch(step);

  // The last row stands in for those after it, whose sums are dropped.
  unsigned x[RowTiles];
#pragma unroll
  for (int i = 0; i < RowTiles; ++i) {
    const int row = min((8 * i) + (lane % 8), tile.rows - 1);
    x[i] = opaque(
        shared_address(ring) + (16 * (lane / 8)) +
        (has_norm ? (row * params.normalised.pitch) - params.ring_offset
                  : params.x_offset + (row * params.x_pitch) + (2 * k_warp * weights.step_depth)));
  }

  pdl_wait();
  RowStream<RowTiles> rows{params, tile, has_norm};
  if (has_norm) prologue::load_norm_inputs(params.norm, params.normalised);
#pragma unroll 1
  for (int stage = 0; stage < stages - 1; ++stage) {
    rows.template load_next<Loop::general>(shared_address(ring) + (stage * params.stage_bytes));
  }
  cp_async_commit();
  if (tile.steps <= params.lead) pdl_trigger();
  const Results<T, 4> results{params, tile, 0};
  if (has_norm) prologue::normalise<T>(params.norm, params.normalised);
  cp_async_wait<0>();

  float acc[2][4 * RowTiles] = {};
  const auto main_loop = [&](auto form) {
    constexpr Loop loop = decltype(form)::value;
    int stage = 0;
    int free_stage = (stages - 1) * params.stage_bytes;
    int place = first_place;
#pragma unroll 1
    for (int left = tile.steps; left > 0; --left) {
      cp_async_wait<stages - 2>();
      // This step's copies have landed, and the previous step's stage is free.
      has_norm ? __syncwarp() : __syncthreads();
      if (left == params.lead) pdl_trigger();
      // A warp with no codes for this step has none for a later one.
      const auto load_rows = [&] {
        rows.template load_next<loop>(shared_address(ring) + free_stage);
        cp_async_commit();
      };
      if (place < weights.end()) {
        weights.template load_next<loop>(shared_address(ring) + free_stage);
        load_rows();
        multiply<loop>(params, weights, unpacker, place, ring + stage, x,
                       has_norm ? 2 * place : stage, acc);
      } else {
        load_rows();
      }
      place += params.block_depth;
      free_stage = stage;
      stage = stage == (stages - 1) * params.stage_bytes ? 0 : stage + params.stage_bytes;
    }
  };
  if (params.loop == Loop::coarse) {
    main_loop(std::integral_constant<Loop, Loop::coarse>{});
  } else if (params.loop == Loop::fine) {
    main_loop(std::integral_constant<Loop, Loop::fine>{});
  } else {
    main_loop(std::integral_constant<Loop, Loop::general>{});
  }

  __syncthreads();
  auto* const sums = reinterpret_cast<float*>(ring);
  if (own_tile < params.grid.side_tiles) {
    store_partial_sums(params.grid, unpacker,
                       sums + (k_warp * tile.rows * params.grid.sums_pitch()), own_tile, tile.rows,
                       acc);
  }
  share_partial_sums(params.grid, [] { __syncthreads(); });
  finish_tile(params, tile, results, sums, 1 << params.k_warps_log);
  leave_cluster(params.grid);
}

template <class T, int Bits, int RowTiles>
cudaError_t launch_mma(const MmaParams& params, const Target& target, cudaStream_t stream) {
  return launch_clusters(packed_mma<T, Bits, RowTiles>, params.grid.blocks, block_threads,
                         static_cast<int>(params.grid.splits.value), params.shared_bytes, target,
                         stream, params);
}

template <class T, int Bits, int RowTiles = 1>
Launcher<MmaParams> launcher_for(int tile_rows) {
  if constexpr (8 * RowTiles < MmaParams::max_tile_rows) {
    if (tile_rows > 8 * RowTiles) return launcher_for<T, Bits, 2 * RowTiles>(tile_rows);
  }
  return allow_shared_memory(packed_mma<T, Bits, RowTiles>, most_mma_shared_bytes())
             ? launch_mma<T, Bits, RowTiles>
             : nullptr;
}

template <class T>
Launcher<MmaParams> launcher_for(int bits, int tile_rows) {
  return bits == 4 ? launcher_for<T, 4>(tile_rows) : launcher_for<T, 8>(tile_rows);
}

}  // namespace

int most_mma_shared_bytes() {
  // The norm's reductions have the rest, which is padded to the stages' alignment.
  return opt_in_shared_bytes() - 1024;
}

Launcher<MmaParams> mma_launcher(DType input, int bits, int tile_rows) {
  return input == DType::f16 ? launcher_for<__half>(bits, tile_rows)
                             : launcher_for<__nv_bfloat16>(bits, tile_rows);
}

}  // namespace gemmet::detail::cuda::kernels::packed
