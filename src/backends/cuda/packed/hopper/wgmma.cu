// Many rows by packed weights. A producer thread loads the rows, the codes and their records by
// TMA. Two consumer warpgroups unpack their weights into registers, while their previous wgmmas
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

constexpr int line_bytes = 128;

/// A stage has the rows, each side's codes, and each side's records for each half of the step.
template <int Bits, int Shape>
struct Storage {
  static constexpr int rows = wgmma_shapes[Shape].rows;
  static constexpr int side_tiles = wgmma_shapes[Shape].side_tiles;
  static constexpr int blocks_per_sm = wgmma_shapes[Shape].blocks_per_sm;
  /// A block that is alone on its SM moves registers to its consumers, from a whole warpgroup.
  static constexpr bool is_alone = blocks_per_sm == 1;
  static constexpr int threads = block_threads + (is_alone ? warpgroup_threads : 32);
  /// Of each warp.
  static constexpr int sides = 2 * side_tiles / warps;
  static constexpr int unit_lines = packed_tile * packed_block * Bits / 8 / line_bytes;
  static constexpr int codes_offset = rows * line_bytes;
  static constexpr int side_code_bytes = side_tiles * unit_lines * line_bytes;
  static constexpr int records_offset = codes_offset + (2 * side_code_bytes);
  /// The swizzle needs 8 lines of room.
  static constexpr int side_record_bytes = 8 * WgmmaParams::record_box_bytes;
  static constexpr int stage_bytes = records_offset + (4 * side_record_bytes);
  static constexpr int stages = std::min(max_stages, 224 * 1024 / blocks_per_sm / stage_bytes);
  static constexpr int bytes = (stages * stage_bytes) + sizeof(PipelineBarriers);
  static constexpr int bytes_alone = std::max(bytes, hopper_sm_shared_bytes / 2);
  static_assert(stages * stage_bytes >= rows * 4 * ((2 * side_tiles * packed_tile) + 4),
                "the sums fit");

  /// The side of the row whose records this lane decodes.
  __device__ __forceinline__ static int side_of_lane(int warp) {
    return sides == 2 ? threadIdx.x % 32 / 16 : warp / side_tiles;
  }

  __device__ __forceinline__ static unsigned char* buffers() { return dynamic_shared_memory(); }
  __device__ __forceinline__ static PipelineBarriers& barriers() {
    return *reinterpret_cast<PipelineBarriers*>(buffers() + (stages * stage_bytes));
  }
};

/// TMA fills rows that are out of bounds slowly, so the last box of rows starts so many earlier.
__device__ __forceinline__ int skipped_rows(const WgmmaParams& params, const Tile& tile) {
  return max(tile.first_row + params.box_rows - static_cast<int>(params.groups.rows), 0);
}

template <class Shared>
__device__ __forceinline__ void produce(const WgmmaParams& params, const Tile& tile) {
  const Weights& weights = params.weights;
  const int halves = params.has_fine_groups ? 2 : 1;
  const int bytes = (params.box_rows * line_bytes) +
                    (2 * (Shared::side_code_bytes +
                          (halves * Shared::side_tiles * WgmmaParams::record_box_bytes)));
  const auto first_line = static_cast<int>(tile.matrix * weights.matrix_bytes / line_bytes);
  const int first_row = tile.first_row - skipped_rows(params, tile);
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
    TmaBox{&params.rows, step * packed_block, first_row, 0}.load(stage.address(), stage.full());
  }
}

/// Each step's codes and records are loaded and decoded under the previous step's wgmmas.
/// `IsGeneral` allows groups of 32 and zeros that are no integers.
template <bool IsGeneral, class T, int Bits, int Shape>
__device__ __forceinline__ void multiply(
    const WgmmaParams& params, const Tile& tile, int warp, ScaledGroup<T, Bits>& group,
    float (&acc)[Storage<Bits, Shape>::sides][Storage<Bits, Shape>::rows / 2]) {
  using Shared = Storage<Bits, Shape>;
  using RowsOperand = SharedOperand<dtype_of<T>, true>;
  constexpr int fragment_words = Bits / 4;
  const int lane = threadIdx.x % 32;
  constexpr int sides = Shared::sides;
  const int own = warp % Shared::side_tiles;
  const RecordReader<T, Bits> reader{params.weights};
  const auto record_of = [&](Stage<Shared> stage, int half) {
    const unsigned char* const record =
        stage.memory() + Shared::records_offset +
        (((2 * half) + Shared::side_of_lane(warp)) * Shared::side_record_bytes) +
        (own * WgmmaParams::record_box_bytes);
    return reader.template load<IsGeneral>([&](int byte) { return record + (byte ^ (16 * own)); });
  };
  std::uint32_t codes[sides][4 * fragment_words];
  const auto load_codes = [&](Stage<Shared> stage) {
#pragma unroll
    for (int i = 0; i < sides * fragment_words; ++i) {
      const int side = i / fragment_words;
      const int run = i % fragment_words;
      const uint4 words =
          *swizzled_vector(stage.memory() + Shared::codes_offset + (side * Shared::side_code_bytes),
                           (warp * Shared::unit_lines) + (4 * run) + (lane / 8), lane % 8);
      memcpy(&codes[side][4 * run], &words, sizeof words);
    }
  };

  Pipeline<Shared> pipeline;
  Stage<Shared> stage = pipeline.wait();
  Stage<Shared> used;
  Stage<Shared> next;
  load_codes(stage);
  Record record = record_of(stage, 0);
  group.template start<IsGeneral>(reader, record);
  // A wgmma reads its fragments while it runs, so neighbouring k steps have registers of their own.
  std::uint32_t a[2][sides][4];
#pragma unroll 1
  for (int step = 0; step == 0 || step < tile.steps; ++step) {
#pragma unroll
    for (int k = 0; k < wgmma_k_steps; ++k) {
      if (IsGeneral && k == 0) record = record_of(stage, params.has_fine_groups ? 1 : 0);
      if (k == 2) {
        // The last step reads its own stage again.
        next = step + 1 < tile.steps ? pipeline.next() : stage;
        next.full().wait(next.phase);
        record = record_of(next, 0);
      }
#pragma unroll
      for (int side = 0; side < sides; ++side) {
        group.template unpack<IsGeneral>(side, &codes[side][k * fragment_words], a[k % 2][side]);
        fence_registers(a[k % 2][side]);
      }
      if (k == 3) load_codes(next);
      if (k == 3 || (IsGeneral && k == 1)) group.template start<IsGeneral>(reader, record);
      wgmma_fence();
#pragma unroll
      for (int side = 0; side < sides; ++side) {
        wgmma_rs<dtype_of<T>, RowsOperand>(acc[side], a[k % 2][side],
                                           RowsOperand::descriptor(stage.address(), k),
                                           step > 0 || k > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (k == 0 && step > 0 && lane == 0) used.empty().arrive();
    }
    used = stage;
    stage = next;
  }
  wgmma_wait<0>();
#pragma unroll
  for (int side = 0; side < sides; ++side) fence_registers(acc[side]);
}

template <class T, int Bits, int Shape>
__device__ __forceinline__ void consume(const WgmmaParams& params, const Tile& tile, int warp) {
  const auto sync_consumers = [] { NamedBarrier<block_threads>{1}.sync(); };
  auto* const sums = reinterpret_cast<float*>(dynamic_shared_memory());
  if (tile.steps > 0) {
    using Shared = Storage<Bits, Shape>;
    const int side = Shared::side_of_lane(warp);
    ScaledGroup<T, Bits> group{params.weights, tile.matrix_of(params.weights, side),
                               tile.tile_of(params, side, warp % Shared::side_tiles)};
    float acc[Shared::sides][Shared::rows / 2];
    if (params.has_fine_groups || params.weights.zeros > Zeros::codes) {
      multiply<true, T, Bits, Shape>(params, tile, warp, group, acc);
    } else {
      multiply<false, T, Bits, Shape>(params, tile, warp, group, acc);
    }
    sync_consumers();
    store_partial_sums(params.grid, sums, warp, tile.rows, group.inverse_range(), acc,
                       skipped_rows(params, tile));
  }
  pdl_wait();
  Results<T, 4> results{params, tile};
  share_partial_sums(params.grid, sync_consumers);
  results.store(sums, 0);
  leave_cluster(params.grid);
}

template <class T, int Bits, int Shape>
__global__ void __launch_bounds__(Storage<Bits, Shape>::threads,
                                  Storage<Bits, Shape>::blocks_per_sm)
    packed_wgmma(const __grid_constant__ WgmmaParams params) {
  using Shared = Storage<Bits, Shape>;
  const Tile tile{params};
  if (tile.rows <= 0) return;
  const int warp = uniform_warp_index();
  if (threadIdx.x < Shared::stages) Stage<Shared>{static_cast<int>(threadIdx.x)}.init(1, warps);
  __syncthreads();
  if (warp >= warps) {
    if constexpr (Shared::is_alone) decrease_registers_to<40>();
    if (warp == warps && elect_one()) produce<Shared>(params, tile);
  } else {
    if constexpr (Shared::is_alone) increase_registers_to<232>();
    consume<T, Bits, Shape>(params, tile, warp);
  }
}

template <class T, int Bits, int Shape>
cudaError_t launch_wgmma(const WgmmaParams& params, const Target& target, cudaStream_t stream) {
  using Shared = Storage<Bits, Shape>;
  // Blocks that launch early may land two to an SM, and leave others idle.
  const int bytes =
      params.grid.blocks > target.multiprocessors ? Shared::bytes : Shared::bytes_alone;
  return launch_clusters(packed_wgmma<T, Bits, Shape>, params.grid.blocks, Shared::threads,
                         static_cast<int>(params.grid.splits.value), bytes, target, stream, params);
}

template <class T, int Bits, int Shape = 0>
Launcher<WgmmaParams> launcher_for(const Grid& grid) {
  if constexpr (Shape + 1 < std::size(wgmma_shapes)) {
    if (grid.tile_rows != wgmma_shapes[Shape].rows ||
        grid.side_tiles != wgmma_shapes[Shape].side_tiles) {
      return launcher_for<T, Bits, Shape + 1>(grid);
    }
  }
  return allow_shared_memory(packed_wgmma<T, Bits, Shape>, Storage<Bits, Shape>::bytes_alone)
             ? launch_wgmma<T, Bits, Shape>
             : nullptr;
}

}  // namespace

Launcher<WgmmaParams> wgmma_launcher(DType input, int bits, const Grid& grid) {
  return with_format(input, bits, [&](auto type, auto width) {
    return launcher_for<decltype(type), width()>(grid);
  });
}

}  // namespace gemmet::detail::cuda::kernels::packed
