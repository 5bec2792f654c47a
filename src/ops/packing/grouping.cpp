#include "ops/packing/grouping.hpp"

#include <algorithm>
#include <gemmet/error.hpp>

#include "core/integers.hpp"
#include "core/packed_format.hpp"

namespace gemmet::detail {
namespace {

/// For each matrix, the size of each of its groups.
using GroupSizes = std::vector<std::vector<std::int64_t>>;

/// Runs of `size` that need no order.
Grouping in_runs(std::int64_t k, std::int64_t size) {
  const auto whole_row = round_up<std::int64_t>(std::max<std::int64_t>(k, 1), packed_block);
  return {.depth = k,
          .group = size >= k ? whole_row : size,
          .largest = size,
          .order = {},
          .sources = {}};
}

bool needs_no_order(std::int64_t k, std::int64_t size) {
  return size >= k || size % packed_group_step == 0;
}

/// How many stored groups of `group` places the longest matrix needs.
std::int64_t stored_groups(const GroupSizes& sizes, std::int64_t group) {
  std::int64_t most = 0;
  for (const auto& of_matrix : sizes) {
    std::int64_t count = 0;
    for (const std::int64_t size : of_matrix) count += divide_up(size, group);
    most = std::max(most, count);
  }
  return most;
}

/// Small stored groups waste fewer places, and large ones repeat fewer scales.
std::int64_t smallest_in_memory(const GroupSizes& sizes, std::int64_t largest, int bits) {
  constexpr std::int64_t scale_and_zero_bytes = 3;
  const auto bytes = [&](std::int64_t group) {
    return stored_groups(sizes, group) * ((group * bits / 8) + scale_and_zero_bytes);
  };
  const std::array<std::int64_t, 5> choices{round_up<std::int64_t>(largest, packed_group_step), 256,
                                            128, 64, 32};
  return std::ranges::min(choices, {}, bytes);
}

}  // namespace

Grouping grouping_of(std::int64_t matrices, std::int64_t k, std::int64_t groups,
                     std::span<const std::int32_t> group_of, int bits) {
  if (k == 0 || matrices == 0) return in_runs(k, k);
  const std::int64_t run = group_of.empty() ? k / groups : 0;
  if (group_of.empty() && needs_no_order(k, run)) return in_runs(k, run);
  if (std::max(k, groups) > int32_limit) {
    throw Unsupported("scales: rows of 2^31 weights need groups that are runs of a multiple of 32");
  }
  const auto group_at = [&](std::int64_t matrix, std::int64_t column) {
    return group_of.empty() ? column / run : group_of[(matrix * k) + column];
  };
  GroupSizes sizes(matrices, std::vector<std::int64_t>(groups));
  std::int64_t largest = std::max<std::int64_t>(run, 1);
  for (std::int64_t i = 0; i < matrices * k; ++i) {
    largest = std::max(largest, ++sizes[i / k][group_at(i / k, i % k)]);
  }
  bool is_runs = needs_no_order(k, largest);
  for (std::int64_t i = 0; i < matrices * k && is_runs; ++i) {
    is_runs = group_at(i / k, i % k) == i % k / largest;
  }
  if (is_runs) return in_runs(k, largest);

  const std::int64_t group = smallest_in_memory(sizes, largest, bits);
  const std::int64_t count = stored_groups(sizes, group);
  Grouping grouping{.depth = count * group,
                    .group = group,
                    .largest = largest,
                    .order = std::vector<std::int32_t>(matrices * count * group, -1),
                    .sources = std::vector<std::int32_t>(matrices * count, -1)};
  std::vector<std::int64_t> next_place(groups);
  for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
    std::int64_t stored = matrix * count;
    for (std::int32_t source = 0; source < groups; ++source) {
      next_place[source] = stored * group;
      const std::int64_t pieces = divide_up(sizes[matrix][source], group);
      std::fill_n(grouping.sources.begin() + stored, pieces, source);
      stored += pieces;
    }
    for (std::int32_t column = 0; column < k; ++column) {
      grouping.order[next_place[group_at(matrix, column)]++] = column;
    }
  }
  return grouping;
}

}  // namespace gemmet::detail
