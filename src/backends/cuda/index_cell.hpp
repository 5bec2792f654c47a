#pragma once

#include <gemmet/vendor/cuda_memory.hpp>

#include "backends/cuda/common/indices.hpp"

namespace gemmet::detail::cuda {

/// The host's side of a kernels::IndexFault. Freeing pinned memory waits for the device, so a queue
/// borrows one from the pool of handles, for as long as it lives.
class IndexCell {
 public:
  IndexCell() { *word_.native() = 0; }

  /// Disowns all reports so far, and those that work in flight may yet make.
  void renew() { ticket_ += kernels::IndexFault::kind_mask + 1; }
  kernels::IndexFault for_kernels() const { return {word_.native(), ticket_}; }
  /// Throws once for what has been reported since the last check.
  void check() const;

 private:
  vendor::cuda::PinnedBuffer<std::uint32_t> word_{1};
  std::uint32_t ticket_ = 0;
};

}  // namespace gemmet::detail::cuda
