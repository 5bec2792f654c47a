#pragma once

// This folder is C++17, and holds only kernels, their launchers and their plain arguments.

namespace gemmet::detail::cuda::kernels {

/// What launchers know of the device.
struct Target {
  /// Whether the binary has machine code or PTX that this card can run.
  bool has_kernels = false;
  /// Whether a kernel may be set up while the one before it still runs. It then waits by itself.
  bool starts_early = false;
  int multiprocessors = 0;
};

/// The device is current.
Target probe(int device);

}  // namespace gemmet::detail::cuda::kernels
