// Many rows by packed weights. A producer thread loads the rows, the codes and their records by
// TMA. Two consumer warpgroups unpack 128 outputs each into registers, while their previous wgmmas
// run.

#include "backends/cuda/packed/epilogue.cuh"
#include "backends/cuda/packed/hopper/params.hpp"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/tma.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::packed {
namespace {

using namespace sm90;

constexpr int threads = block_threads + warpgroup_threads;
constexpr int line_bytes = 128;

/// A stage has the rows, each side's codes, and each side's records for each half of the step.
template <int Bits, int Rows>
struct Storage {
  static constexpr int unit_lines = packed_tile * packed_block * Bits / 8 / line_bytes;
  static constexpr int codes_offset = Rows * line_bytes;
  static constexpr int side_code_bytes = warps * unit_lines * line_bytes;
  static constexpr int records_offset = codes_offset + (2 * side_code_bytes);
  static constexpr int side_record_bytes = warps * WgmmaParams::record_box_bytes;
  static constexpr int stage_bytes = records_offset + (4 * side_record_bytes);
  static constexpr int stages = std::min(max_stages, 224 * 1024 / stage_bytes);
  static constexpr int bytes = (stages * stage_bytes) + sizeof(PipelineBarriers);
  static_assert(stages * stage_bytes >= Rows * 4 * ((2 * warps * packed_tile) + 4), "the sums fit");

  __device__ __forceinline__ static unsigned char* buffers() { return dynamic_shared_memory(); }
  __device__ __forceinline__ static PipelineBarriers& barriers() {
    return *reinterpret_cast<PipelineBarriers*>(buffers() + (stages * stage_bytes));
  }
};

template <class Shared>
__device__ __forceinline__ void produce(const WgmmaParams& params, const Tile& tile) {
  const Weights& weights = params.weights;
  const int halves = params.has_fine_groups ? 2 : 1;
  const int bytes = (params.box_rows * line_bytes) +
                    (2 * (Shared::side_code_bytes + (halves * Shared::side_record_bytes)));
  const auto first_line = static_cast<int>(tile.matrix * weights.matrix_bytes / line_bytes);
  prefetch_tensor_map(params.rows);
  Pipeline<Shared> pipeline;
#pragma unroll 1
  for (int step = tile.first_step; step < tile.first_step + tile.steps; ++step) {
    const Stage<Shared> stage = pipeline.acquire();
    stage.full().arrive_expect_tx(bytes);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int first_tile = tile.tile_of(params, side, 0);
      TmaBox{&params.codes[side], 0, first_line + (step * Shared::unit_lines), first_tile}.load(
          stage.address() + Shared::codes_offset + (side * Shared::side_code_bytes), stage.full());
#pragma unroll 1
      for (int half = 0; half < halves; ++half) {
        const int group = group_of(weights, (step * packed_block) + (half * packed_group_step));
        TmaBox{&params.records[side], group * weights.record_bytes, first_tile, tile.matrix}.load(
            stage.address() + Shared::records_offset +
                (((2 * half) + side) * Shared::side_record_bytes),
            stage.full());
      }
    }
    if (step == tile.first_step) pdl_wait_and_trigger();
    TmaBox{&params.rows, step * packed_block, tile.first_row, 0}.load(stage.address(),
                                                                      stage.full());
  }
}

template <class T, int Bits, int Rows>
__device__ __forceinline__ void multiply(const WgmmaParams& params, const Tile& tile, int warp,
                                         Unpacker<T, Bits>& unpacker, float (&acc)[2][Rows / 2]) {
  using Shared = Storage<Bits, Rows>;
  constexpr DType dtype = is_f16<T> ? DType::f16 : DType::bf16;
  using RowsOperand = SharedOperand<dtype, true>;
  constexpr int fragment_words = Unpacker<T, Bits>::fragment_words;
  const int lane = threadIdx.x % 32;
  Pipeline<Shared> pipeline;
  Stage<Shared> used;
  // A wgmma reads its fragments while it runs, so each k step of a stage has registers of its own.
  std::uint32_t a[wgmma_k_steps][2][4];
#pragma unroll 1
  for (int step = 0; step == 0 || step < tile.steps; ++step) {
    const Stage<Shared> stage = pipeline.wait();
    std::uint32_t codes[2][4 * fragment_words];
#pragma unroll
    for (int i = 0; i < 2 * fragment_words; ++i) {
      const int side = i / fragment_words;
      const int run = i % fragment_words;
      const uint4 words =
          *swizzled_vector(stage.memory() + Shared::codes_offset + (side * Shared::side_code_bytes),
                           (warp * Shared::unit_lines) + (4 * run) + (lane / 8), lane % 8);
      memcpy(&codes[side][4 * run], &words, sizeof words);
    }
#pragma unroll
    for (int k = 0; k < wgmma_k_steps; ++k) {
      if (k == 0 || (k == 2 && params.has_fine_groups)) {
        const unsigned char* const record = stage.memory() + Shared::records_offset +
                                            ((k + (lane / 16)) * Shared::side_record_bytes) +
                                            (warp * WgmmaParams::record_box_bytes);
        unpacker.template start_group<true>(
            [&](int byte) { return record + (byte ^ (16 * warp)); });
      }
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        unpacker.unpack(side, &codes[side][k * fragment_words], a[k][side]);
        fence_registers(a[k][side]);
      }
      wgmma_fence();
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        wgmma_rs<dtype, RowsOperand>(
            acc[side], a[k][side], RowsOperand::descriptor(stage.address(), k), step > 0 || k > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (k == 0 && step > 0 && lane == 0) used.empty().arrive();
    }
    used = stage;
  }
  wgmma_wait<0>();
  fence_registers(acc[0]);
  fence_registers(acc[1]);
}

template <class T, int Bits, int Rows>
__device__ __forceinline__ void consume(const WgmmaParams& params, const Tile& tile, int warp) {
  const auto sync_consumers = [] { NamedBarrier<block_threads>{1}.sync(); };
  const int side = threadIdx.x % 32 / 16;
  Unpacker<T, Bits> unpacker{params.weights,
                             tile.steps > 0 ? tile.matrix_of(params.weights, side) : nullptr,
                             tile.tile_of(params, side, warp)};
  auto* const sums = reinterpret_cast<float*>(dynamic_shared_memory());
  if (tile.steps > 0) {
    float acc[2][Rows / 2];
    multiply<T, Bits, Rows>(params, tile, warp, unpacker, acc);
    sync_consumers();
    store_partial_sums(params.grid, unpacker, sums, warp, tile.rows, acc);
  }
  pdl_wait();
  const Results<T, 8> results{params, tile, 0};
  share_partial_sums(params.grid, sync_consumers);
  finish_tile(params, tile, results, sums, 1);
  leave_cluster(params.grid);
}

template <class T, int Bits, int Rows>
__global__ void __launch_bounds__(threads, 1)
    packed_wgmma(const __grid_constant__ WgmmaParams params) {
  using Shared = Storage<Bits, Rows>;
  const Tile tile{params};
  if (tile.rows <= 0) return;
  const int warp = uniform_warp_index();
  if (threadIdx.x < Shared::stages) Stage<Shared>{static_cast<int>(threadIdx.x)}.init(1, warps);
  __syncthreads();
  if (warp >= warps) {
    decrease_registers_to<40>();
    if (warp == warps && elect_one()) produce<Shared>(params, tile);
  } else {
    increase_registers_to<232>();
    consume<T, Bits, Rows>(params, tile, warp);
  }
}

template <class T, int Bits, int Rows>
cudaError_t launch_wgmma(const WgmmaParams& params, const Target& target, cudaStream_t stream) {
  return launch_clusters(packed_wgmma<T, Bits, Rows>, params.grid.blocks, threads,
                         static_cast<int>(params.grid.splits.value), Storage<Bits, Rows>::bytes,
                         target, stream, params);
}

template <class T, int Bits, int Rows>
Launcher<WgmmaParams> loaded() {
  return allow_shared_memory(packed_wgmma<T, Bits, Rows>, Storage<Bits, Rows>::bytes)
             ? launch_wgmma<T, Bits, Rows>
             : nullptr;
}

template <class T>
Launcher<WgmmaParams> launcher_for(int bits, int tile_rows) {
  if (bits == 4) return tile_rows == 64 ? loaded<T, 4, 64>() : loaded<T, 4, 128>();
  return tile_rows == 64 ? loaded<T, 8, 64>() : loaded<T, 8, 128>();
}

}  // namespace

Launcher<WgmmaParams> wgmma_launcher(DType input, int bits, int tile_rows) {
  return input == DType::f16 ? launcher_for<__half>(bits, tile_rows)
                             : launcher_for<__nv_bfloat16>(bits, tile_rows);
}

}  // namespace gemmet::detail::cuda::kernels::packed
