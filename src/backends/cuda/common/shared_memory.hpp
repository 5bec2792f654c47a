#pragma once

namespace gemmet::detail::cuda::kernels {

/// The most dynamic shared memory that a block can opt in to, on the current device. An SM has this
/// and what the system reserves for one block.
int opt_in_shared_bytes();
inline constexpr int reserved_shared_bytes = 1024;
inline constexpr int hopper_sm_shared_bytes = 228 * 1024;

}  // namespace gemmet::detail::cuda::kernels
