#pragma once

// The Hopper kernel for a gated product of many rows: out = activation(alpha * a gate + gate_bias)
// * (alpha * a b + bias). All have one 16-bit dtype. a is K-major, and out is row-major.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/sm90/tile_scheduler.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels::hopper {

/// A tile has this many rows.
inline constexpr int gated_tile = 128;
/// A warpgroup that takes turns holds a whole tile. It takes only K-major weights, as the other
/// order comes in boxes of 64 outputs.
GEMMET_INLINE constexpr int gated_tile_outputs(bool takes_turns) { return takes_turns ? 96 : 128; }
/// The rows of out's TMA box, which are one warp's.
inline constexpr int gated_store_rows = 16;

/// The gate's side of the product, or b's.
struct GatedSide {
  /// Its box has a row for each of a tile's outputs if the weights are K-major, and else 64.
  CUtensorMap weights{};
  /// Like out's. It gets alpha times this side's product, and its bias, if those are kept.
  CUtensorMap kept{};
  /// One value an output, or null.
  const void* bias = nullptr;
  std::int64_t bias_stride = 0;
};

struct GatedParams {
  CUtensorMap a{};
  CUtensorMap out{};
  GatedSide gate;
  GatedSide b;
  Factor alpha;
  sm90::TileSchedule schedule;
  int outputs = 0;
  /// For the host, which makes the weights' maps at each run.
  int tile_outputs = 0;
  float activation_parameter = 0;
  ActivationKind activation = ActivationKind::identity;
  DType dtype = DType::f16;
  bool is_k_major = true;
  bool keeps = false;
  /// Whether the epilogue is that of gemm/invariant.hpp.
  bool is_invariant = false;
};

/// The device is a Hopper, and current.
Launcher<GatedParams> gated_launcher(bool takes_turns);

}  // namespace gemmet::detail::cuda::kernels::hopper
