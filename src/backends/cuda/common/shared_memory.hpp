#pragma once

namespace gemmet::detail::cuda::kernels {

/// The most dynamic shared memory that a block can opt in to, on the current device. An SM has this
/// and what the system reserves for one block.
int opt_in_shared_bytes();
inline constexpr int reserved_shared_bytes = 1024;
inline constexpr int hopper_sm_shared_bytes = 228 * 1024;

/// Whether a call that prepares a kernel succeeded. False means that the card lacks the kernel or
/// its resources. Any other cudaError_t is thrown, so that it is not reported as a missing plan.
bool card_allows(int status, const char* call);

}  // namespace gemmet::detail::cuda::kernels
