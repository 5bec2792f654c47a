#pragma once

// The ways to cut a product into the Hopper kernel's tiles, and a model of what each takes.

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/kernels/hopper/matmul.hpp"
#include "plan/backend.hpp"

namespace gemmet::detail::cuda {

struct HopperLines {
  /// The dimension that they run along, -2 or -1.
  int along;
  bool is_ragged;
};

/// Empty if no tiling can read the input where it lies.
std::optional<HopperLines> hopper_lines(const Problem& problem, Slot slot);

struct HopperTiling {
  /// Whether the kernel's rows are out's columns.
  bool is_turned = false;
  int columns = 0;
  int pair = 1;
  int splits = 1;
  /// Whether ragged inputs are read where they lie, and not copied first.
  bool reads_ragged = false;
  double seconds = 0;

  /// The dimensions of out that the kernel's rows and columns are.
  int row_dim() const { return is_turned ? -1 : -2; }
  int column_dim() const { return is_turned ? -2 : -1; }
  bool reads(const std::optional<HopperLines>& lines) const {
    return lines && (!lines->is_ragged || reads_ragged);
  }
  /// Such as "a256p": the input that has the rows, the columns, then p for pairs, s for splits
  /// and r for reading ragged inputs.
  std::string name() const;
};

/// Empty for inputs that the kernel does not take.
std::optional<kernels::hopper::Feed> hopper_feed(const Problem& problem);
std::int64_t hopper_steps(const Problem& problem);

/// The fastest first. The kernel takes the problem's inputs.
std::vector<HopperTiling> hopper_tilings(const Problem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
