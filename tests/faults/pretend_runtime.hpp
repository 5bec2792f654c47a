#pragma once

// The linker sends this program's calls to a pretend CUDA runtime and driver with two GPUs. It
// keeps their documented rules for contexts, and runs no kernel.

#include <array>
#include <atomic>

namespace gemmet::test::pretend {

inline constexpr int gpu_count = 2;

/// Whether each GPU's primary context has been made.
inline std::array<std::atomic<bool>, gpu_count> has_context;
/// What cudaFuncGetAttributes and cudaStreamSynchronize return.
inline std::atomic<int> probe_status = 0;
inline std::atomic<int> synchronize_status = 0;
/// The one managed allocation, which was made on GPU 1.
inline std::array<float, 4> managed_memory;

/// The GPU whose context is current on this thread, or -1.
int current_context();

}  // namespace gemmet::test::pretend
