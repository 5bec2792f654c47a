#pragma once

// The namespace `kernels` is C++17, for nvcc. It holds only kernels, their launchers and their
// parameter structs.

#include <cuda_runtime_api.h>

namespace gemmet::detail::cuda::kernels {

inline constexpr int block_threads_log = 8;
inline constexpr int block_threads = 1 << block_threads_log;

/// What launchers know of the device.
struct Target {
  /// Whether the binary has SASS or PTX that this card can run.
  bool has_kernels = false;
  /// Whether kernels use programmatic dependent launch (PDL): each may start before the previous
  /// one in the stream has ended, and waits for it by itself.
  bool has_pdl = false;
  /// The largest thread-block cluster that any kernel can launch: under 8 on a small MIG slice.
  int most_cluster_blocks = 1;
  /// Whether the card is a Hopper, the one generation that has wgmma.
  bool has_wgmma = false;
  int multiprocessors = 0;
};

template <class Params>
using Launcher = cudaError_t (*)(const Params&, const Target&, cudaStream_t);

/// The device must be current.
cudaError_t probe(int device, Target& target);

}  // namespace gemmet::detail::cuda::kernels
