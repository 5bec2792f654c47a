#include "backends/cpu/reduce/tiling.hpp"

#include <algorithm>

#include "backends/cpu/common/thread_team.hpp"
#include "backends/cpu/reduce/kernels.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

using Access = ReduceTiling::Access;
using Loop = ReduceLoops::Loop;

/// It may reorder the loops.
Access choose_access(ReduceLoops& loops, ReduceOp operation) {
  loops.lengthen_lines(4);
  const Loop along = loops.reduced.front();
  Loop& across = loops.kept.front();
  if (across.x == 1 && along.x == across.size && across.size <= ReduceTiling::folded_outputs / 4 &&
      loops.count > 0 && along.size * across.size >= 8 * ReduceTiling::folded_outputs) {
    return Access::folded_columns;
  }
  if (across.x == 1 && across.size >= 8) return Access::columns;
  // Each tile has some overhead, which a few short outputs would not cover.
  if (across.size < 8 && loops.count < 64) {
    std::swap(across, *std::ranges::max_element(loops.kept, {}, &Loop::size));
  }
  const bool is_short = along.size < (operation == ReduceOp::argmax ? 32 : 8);
  const bool gathers = across.size >= 16 && (is_short || std::abs(along.x) > across.x);
  return gathers && along.size > 0 && (along.x != 1 || is_short) ? Access::gathered_columns
                                                                 : Access::rows;
}

}  // namespace

ReduceTiling::ReduceTiling(const ReduceProblem& problem)
    : loops(problem), access(choose_access(loops, problem.operation)) {
  const Loop& across = loops.kept.front();
  const Loop& along = loops.reduced.front();
  const std::int64_t elements = loops.outputs * std::max<std::int64_t>(loops.count, 1);
  chunks = std::clamp<std::int64_t>(elements / (1 << 15), 1, thread_count());
  const std::int64_t wanted = chunks > 1 ? 8 * chunks : 1;
  const bool reads_across = std::abs(along.x) > across.x && across.size > 1;
  const bool may_split = loops.count >= 64 * wanted;

  std::int64_t most_width = over_axes::most_outputs;
  // Strided outputs that are taken one by one must find the rows still in the cache.
  std::int64_t most_steps = reads_across && access == Access::rows ? 256 : over_axes::most_steps;
  if (access == Access::gathered_columns) {
    most_steps = std::min<std::int64_t>(along.size, 32);
    most_width =
        std::min(most_width, gathered_bytes / bytes_of(problem.x.dtype) / most_steps / 32 * 32);
  }

  outer_tiles = loops.outputs / across.size;
  std::int64_t pieces = divide_up(across.size, most_width);
  if (!reads_across || !may_split) {
    // Narrow tiles of columns would read short pieces of rows.
    const std::int64_t enough = reads_across ? chunks : wanted;
    pieces = std::max(pieces, std::min(divide_up(enough, outer_tiles), across.size));
  }
  width = divide_up(across.size, pieces);
  if (access != Access::rows) width = std::min(round_up<std::int64_t>(width, 32), across.size);
  tiles = outer_tiles * divide_up(across.size, width);

  if (tiles % chunks != 0 && may_split) splits = std::min(divide_up(wanted, tiles), chunks);
  if (workspace_bytes() > problem.workspace_limit) splits = 1;
  const std::int64_t lines = along.size > 0 ? loops.count / along.size : 1;
  line_blocks = round_up(divide_up(along.size, most_steps), divide_up(splits, lines));
  steps = divide_up(along.size, std::max<std::int64_t>(line_blocks, 1));
  if (steps > 0) line_blocks = divide_up(along.size, steps);
  blocks = lines * line_blocks;
}

std::int64_t ReduceTiling::state_bytes() const { return 16 * round_up<std::int64_t>(width, 8); }

std::size_t ReduceTiling::workspace_bytes() const {
  return splits > 1 ? static_cast<std::size_t>(tiles * splits * state_bytes()) : 0;
}

}  // namespace gemmet::detail::cpu
