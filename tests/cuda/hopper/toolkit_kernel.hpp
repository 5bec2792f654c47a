#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <gemmet/dtype.hpp>

#include "backends/cuda/sm90/tile_scheduler.hpp"

namespace gemmet::test {

inline constexpr int toolkit_tile = 64;

/// A GEMM that uses only the sm90 toolkit. Every tensor map has boxes of 64 rows.
struct ToolkitGemm {
  /// K-major.
  CUtensorMap a{};
  /// MN-major for bf16, and else K-major.
  CUtensorMap b{};
  /// Row-major f16. Each matrix of the batch has one matrix here for each split of k.
  CUtensorMap out{};
  detail::cuda::kernels::sm90::TileSchedule schedule;
  /// f16, bf16, f8_e4m3 or i8.
  DType dtype = DType::f16;
  /// Whether wgmma takes A from registers, or from shared memory.
  bool has_a_in_registers = false;
};

/// With `clusters` times the schedule's cluster size in blocks.
cudaError_t launch(const ToolkitGemm& gemm, int clusters, cudaStream_t stream);

}  // namespace gemmet::test
