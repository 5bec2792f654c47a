#pragma once

// A stable counting sort of a router's choices. Each block places one chunk of them, for which it
// needs the other chunks' counts. With few choices it counts those itself. Otherwise a first kernel
// leaves each chunk's histogram in the workspace.

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels::experts {

inline constexpr int route_threads = 512;

struct RouteParams {
  Indices choices;
  std::int64_t token_stride = 0;
  /// Null, or elements of `weight_bytes`.
  const void* weights = nullptr;
  std::int64_t weight_strides[2] = {};
  void* row_weights = nullptr;
  std::int64_t row_weight_stride = 0;
  int weight_bytes = 0;
  /// These two are written.
  Indices ends;
  Indices tokens;
  IndexFault fault;
  Divisor top;
  std::int64_t groups = 0;
  std::int64_t rows = 0;
  /// `[chunks, groups + 1]`, or null. The last bucket has the choices that are dropped.
  unsigned* histograms = nullptr;
  /// A multiple of `route_threads`, below 2^31.
  std::int64_t chunk_rows = 0;
  int chunks = 0;
};

cudaError_t launch_route(const RouteParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::experts
