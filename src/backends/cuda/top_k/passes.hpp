#pragma once

// The series of launches that make up each way to run top_k.

#include <vector>

#include "backends/cuda/top_k/params.hpp"
#include "families/top_k.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

struct TopKPasses {
  explicit TopKPasses(const TopKProblem& problem);

  /// False if a row does not fit a warp's registers.
  bool add_short_rows();
  /// Blocks cut long rows down to their segments' largest, until one block can finish each row.
  /// Results too many for its shared memory go through a merge sort.
  void add_tournament(const DeviceTraits& device);
  /// One block does all that is left of each row.
  void add_final_sort(const DeviceTraits& device);

  /// The entries that a block can sort at once.
  std::int64_t most_sorted() const { return kernels::largest::sort_bytes / params.entry_bytes; }

  /// With no pointers, rows of a launch or pass.
  kernels::largest::TopKParams params;
  std::vector<kernels::largest::Pass> passes;

 private:
  void add(kernels::largest::Pass::Kind kind, std::int64_t segment, const DeviceTraits& device);

  std::int64_t k_;
  /// Of a row, after the passes so far.
  std::int64_t length_;
};

}  // namespace gemmet::detail::cuda
