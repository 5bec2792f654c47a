#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gemmet::detail {

/// How the caller's groups along k become stored ones, whose size is a multiple of 32.
struct Grouping {
  std::int64_t depth = 0;
  std::int64_t group = 0;
  /// The size of the caller's largest group.
  std::int64_t largest = 0;
  /// `[matrices, depth]`, as in families/packing.hpp. It is empty if the places are k's own.
  std::vector<std::int32_t> order;
  /// `[matrices, stored groups]`, with an order: the caller's group, or -1 for one of padding.
  std::vector<std::int32_t> sources;
};

/// `group_of` is `[matrices, k]`, each below `groups`. If it is empty, the groups are equal runs.
Grouping grouping_of(std::int64_t matrices, std::int64_t k, std::int64_t groups,
                     std::span<const std::int32_t> group_of, int bits);

}  // namespace gemmet::detail
