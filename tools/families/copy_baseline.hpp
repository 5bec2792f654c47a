#pragma once

#include "bench/operands.hpp"
#include "bench/rig.hpp"

namespace gemmet::tools {

inline constexpr const char* copy_baseline_name = "a copy that moves as many bytes";

/// A copy that reads and writes `bytes_moved` in all, on as many pairs of buffers in turn as the
/// trial has sets of operands. A speedup over it is a share of the copy rate.
Baseline copy_baseline(Rig& rig, const Trial& trial, double bytes_moved);

}  // namespace gemmet::tools
