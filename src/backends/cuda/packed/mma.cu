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

/// One warp's products.
template <class T, int Bits, int RowTiles>
class Multiplier {
 public:
  __device__ __forceinline__ Multiplier(const MmaParams& params, const Tile& tile, int warp,
                                        bool has_norm)
      : params_(params), reader_(params.weights) {
    const int lane = threadIdx.x % 32;
    const int k_warp = warp & ((1 << params.k_warps_log) - 1);
#pragma unroll
    for (int i = 0; i < RowTiles; ++i) {
      // The last row stands in for those after it, whose sums are dropped.
      const int row = min((8 * i) + (lane % 8), tile.rows - 1);
      x_[i] =
          opaque(shared_address(sm90::dynamic_shared_memory()) + (16 * (lane / 8)) +
                 (has_norm ? row * params.normalised.pitch
                           : params.x_offset + (row * params.x_pitch) + (2 * k_warp * step_depth)));
    }
  }

  /// The step that starts at `place`, whose rows are `x_offset` bytes on.
  template <Loop Form, class Group>
  __device__ __forceinline__ void multiply(const WeightStream<Bits>& stream, Group& group,
                                           int place, const unsigned char* stage,
                                           unsigned x_offset) {
    constexpr bool is_general = Form == Loop::general;
    constexpr int group_depth = Form == Loop::coarse ? step_depth : packed_group_step;
    std::uint32_t codes[2][8];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 run =
          *reinterpret_cast<const uint4*>(stage + stream.codes_offset() + (i * run_bytes));
      memcpy(&codes[i / 2][i % 2 * 4], &run, sizeof run);
    }
    const Weights& weights = params_.weights;
    const auto record_at = [&](int at) {
      const int later = at == 0 ? 0 : group_of(weights, place + at) - group_of(weights, place);
      const unsigned char* const record =
          stage + stream.records_offset() + (later * weights.record_bytes);
      return reader_.template load<is_general>([&](int byte) { return record + byte; });
    };
#pragma unroll
    for (int at = 0; at < step_depth; at += group_depth) {
      if constexpr (is_general) {
        if (at == 0 || weights.group.size() % step_depth != 0)
          group.template start<true>(reader_, record_at(at));
        add_products<group_depth>(codes, at, x_offset, acc,
                                  [&](auto&&... rest) { group.template unpack<true>(rest...); });
      } else {
        group.start(reader_, record_at(at));
        float sums[2][4 * RowTiles] = {};
        add_products<group_depth>(codes, at, x_offset, sums,
                                  [&](auto&&... rest) { group.unpack(rest...); });
        group.add_scaled(sums, acc);
      }
    }
  }

  float acc[2][4 * RowTiles] = {};

 private:
  static constexpr int step_depth = MmaParams::step_depth(Bits);

  template <int Depth, class Unpack>
  __device__ __forceinline__ void add_products(const std::uint32_t (&codes)[2][8], int first,
                                               unsigned x_offset, float (&to)[2][4 * RowTiles],
                                               const Unpack& unpack) const {
#pragma unroll
    for (int at = first; at < first + Depth; at += 32) {
      std::uint32_t b[RowTiles][4];
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) ldmatrix(b[tile], x_[tile] + x_offset + (2 * at));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int side = i % 2;
        const int half = i / 2;
        std::uint32_t a[4];
        unpack(side, &codes[side][((at / 16) + half) * Bits / 4], a);
#pragma unroll
        for (int tile = 0; tile < RowTiles; ++tile) {
          mma_m16n8k16<T>(reinterpret_cast<float(&)[4]>(to[side][4 * tile]), a,
                          {b[tile][2 * half], b[tile][(2 * half) + 1]});
        }
      }
    }
  }

  const MmaParams& params_;
  RecordReader<T, Bits> reader_;
  /// The addresses that this lane gives to ldmatrix.
  unsigned x_[RowTiles];
};

template <class T, int Bits, int RowTiles>
__global__ void __launch_bounds__(block_threads, 2)
    packed_mma(const __grid_constant__ MmaParams params) {
  const Tile tile{params};
  if (tile.rows <= 0) return;
  const int warp = uniform_warp_index();
  const int own_tile = warp >> params.k_warps_log;
  const bool has_norm = 8 * RowTiles <= prologue::max_rows && params.norm.is_present;
  unsigned char* const ring = sm90::dynamic_shared_memory() + params.ring_offset;
  const auto stage_at = [&](int stage) {
    return shared_address(ring) + (stage * params.stage_bytes);
  };

  WeightStream<Bits> weights{params, tile, warp};
  const int first_place = weights.place();
#pragma unroll 1
  for (int stage = 0; stage < params.early_stages; ++stage)
    weights.template load_next<Loop::general>(stage_at(stage));
  if (has_norm) prologue::prefetch_affine(params.norm);
  Multiplier<T, Bits, RowTiles> multiplier{params, tile, warp, has_norm};

  pdl_wait();
  RowStream<RowTiles> rows{params, tile, has_norm};
  // It commits the first group.
  if (has_norm) prologue::load_norm_inputs(params.norm, params.normalised);
#pragma unroll 1
  for (int stage = 0; stage < stages - 1; ++stage) {
    rows.template load_next<Loop::general>(stage_at(stage));
    if (stage >= params.early_stages) weights.template load_next<Loop::general>(stage_at(stage));
    cp_async_commit();
  }
  if (tile.steps <= stages) pdl_trigger();
  Results<T, 1> results{params, tile};
  if (has_norm) prologue::normalise<T, stages - 1>(params.norm, params.normalised);

  const auto main_loop = [&](auto form, auto& group) {
    constexpr Loop loop = decltype(form)::value;
    int stage = 0;
    int free_stage = (stages - 1) * params.stage_bytes;
    int place = first_place;
#pragma unroll 1
    for (int left = tile.steps; left > 0; --left) {
      cp_async_wait<stages - 2>();
      // This step's copies have landed, and the previous step's stage is free.
      has_norm ? __syncwarp() : __syncthreads();
      if (left == stages) pdl_trigger();
      const auto load_rows = [&] {
        rows.template load_next<loop>(shared_address(ring) + free_stage);
        cp_async_commit();
      };
      // A warp with no codes for this step has none for a later one.
      if (place < weights.end()) {
        weights.template load_next<loop>(shared_address(ring) + free_stage);
        load_rows();
        multiplier.template multiply<loop>(weights, group, place, ring + stage,
                                           has_norm ? 2 * place : stage);
      } else {
        load_rows();
      }
      place += params.block_depth;
      free_stage = stage;
      stage = stage == (stages - 1) * params.stage_bytes ? 0 : stage + params.stage_bytes;
    }
  };
  float factor = UnscaledGroup<T, Bits>::inverse_unit;
  if (UnscaledGroup<T, Bits> unscaled; params.loop == Loop::coarse) {
    main_loop(std::integral_constant<Loop, Loop::coarse>{}, unscaled);
  } else if (params.loop == Loop::fine) {
    main_loop(std::integral_constant<Loop, Loop::fine>{}, unscaled);
  } else if (tile.steps > 0) {
    const int side = threadIdx.x % 32 / 16;
    ScaledGroup<T, Bits> scaled{params.weights, tile.matrix_of(params.weights, side),
                                tile.tile_of(params, side, own_tile)};
    main_loop(std::integral_constant<Loop, Loop::general>{}, scaled);
    factor = scaled.inverse_range();
  }

  __syncthreads();
  auto* const sums = reinterpret_cast<float*>(ring);
  if (own_tile < params.grid.side_tiles) {
    const int k_warp = warp & ((1 << params.k_warps_log) - 1);
    store_partial_sums(params.grid, sums + (k_warp * tile.rows * params.grid.sums_pitch()),
                       own_tile, tile.rows, factor, multiplier.acc);
  }
  share_partial_sums(params.grid, [] { __syncthreads(); });
  results.store(sums, params.k_warps_log);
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

}  // namespace

int most_mma_shared_bytes() {
  // The norm's reductions have the rest, which is padded to the stages' alignment.
  return opt_in_shared_bytes() - 1024;
}

Launcher<MmaParams> mma_launcher(DType input, int bits, int tile_rows) {
  return with_format(input, bits, [&](auto type, auto width) {
    return launcher_for<decltype(type), width()>(tile_rows);
  });
}

}  // namespace gemmet::detail::cuda::kernels::packed
