#pragma once

// This folder is C++17, and holds only kernels, their launchers and their plain arguments.

#include <cuda_runtime_api.h>

namespace gemmet::detail::cuda::kernels {

inline constexpr int block_threads_log = 8;
inline constexpr int block_threads = 1 << block_threads_log;

/// What launchers know of the device.
struct Target {
  /// Whether the binary has machine code or PTX that this card can run.
  bool has_kernels = false;
  /// Whether a kernel may be set up while the one before it still runs. It then waits by itself.
  bool starts_early = false;
  /// The largest thread-block cluster that any kernel can launch: under 8 on a small MIG slice.
  int most_cluster_blocks = 1;
  /// Whether the card is a Hopper, the one generation that has wgmma.
  bool has_wgmma = false;
  int multiprocessors = 0;
};

template <class Work>
using Launcher = cudaError_t (*)(const Work&, const Target&, cudaStream_t);

/// The device is current.
cudaError_t probe(int device, Target& target);

}  // namespace gemmet::detail::cuda::kernels
