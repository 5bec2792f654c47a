#pragma once

#include <cstddef>
#include <string>

namespace gemmet::detail {

/// What rules know of a device. The figures are rough: they only have to rank plans.
struct DeviceTraits {
  std::string name;
  double bytes_per_second = 0;
  /// Of a large, aligned 16-bit GEMM.
  double operations_per_second = 0;
  /// What one more kernel costs, however little it does.
  double launch_seconds = 0;
  /// Whether any plan depends on its operands' alignment.
  bool needs_alignment = false;
  /// Whether kernels load whole vectors of a misaligned input, and so some of the gaps in it.
  bool reads_gaps = false;
  /// Of the last level.
  std::size_t cache_bytes = 0;
  int multiprocessors = 1;
  /// An NVIDIA card's compute capability, as 90 for 9.0, and its largest thread-block cluster.
  int architecture = 0;
  int most_cluster_blocks = 1;
};

}  // namespace gemmet::detail
