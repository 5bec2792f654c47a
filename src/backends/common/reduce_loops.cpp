#include "backends/common/reduce_loops.hpp"

#include <algorithm>
#include <cstdlib>

namespace gemmet::detail {
namespace {

using Loop = ReduceLoops::Loop;

std::vector<Loop> sorted_and_merged(std::vector<Loop> loops) {
  // A stride of 0 wraps round, so that a broadcast loop is outermost.
  std::ranges::stable_sort(
      loops, {}, [](const Loop& loop) { return static_cast<std::uint64_t>(std::abs(loop.x)) - 1; });
  std::vector<Loop> merged;
  for (const Loop& loop : loops) {
    Loop* const inner = merged.empty() ? nullptr : &merged.back();
    if (inner != nullptr && loop.x == inner->x * inner->size &&
        loop.to == inner->to * inner->size) {
      inner->size *= loop.size;
    } else {
      merged.push_back(loop);
    }
  }
  if (merged.empty()) merged.emplace_back();
  return merged;
}

}  // namespace

ReduceLoops::ReduceLoops(const ReduceProblem& problem) {
  const bool has_index = problem.operation == ReduceOp::argmax;
  for (int dim = problem.x.rank() - 1; dim >= 0; --dim) {
    Loop loop{problem.x.size(dim), problem.x.stride(dim), problem.out.stride(dim)};
    if (loop.size == 1) continue;
    const bool is_kept = problem.out.size(dim) != 1;
    if (loop.x < 0 && (is_kept || !has_index)) {
      x_offset += (loop.size - 1) * loop.x;
      out_offset += (loop.size - 1) * loop.to;
      loop = {loop.size, -loop.x, -loop.to};
    }
    if (!is_kept && has_index) loop.to = count;
    (is_kept ? outputs : count) *= loop.size;
    (is_kept ? kept : reduced).push_back(loop);
  }
  if (count == 0) {
    // x has no address to step from.
    x_offset = 0;
    for (Loop& loop : kept) loop.x = 0;
    reduced = {{0, 0, 0}};
  }
  kept = sorted_and_merged(std::move(kept));
  reduced = sorted_and_merged(std::move(reduced));
}

void ReduceLoops::lengthen_lines(std::int64_t least) {
  if (reduced.front().size >= least) return;
  const auto longest = std::ranges::max_element(reduced, {}, &Loop::size);
  std::rotate(reduced.begin(), longest, longest + 1);
}

}  // namespace gemmet::detail
