#include "backends/cpu/reduce/candidates.hpp"

#include <algorithm>
#include <span>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/reduce/in_order.hpp"
#include "backends/cpu/reduce/kernels.hpp"
#include "backends/cpu/reduce/tiling.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cpu {
namespace {

using over_axes::Block;
using over_axes::most_outputs;
using over_axes::States;
using Access = ReduceTiling::Access;
using Loop = ReduceLoops::Loop;

/// Room for the States of `Count` outputs, left uninitialised.
template <std::int64_t Count>
struct StateBuffer {
  States states() { return {values.data(), indices.data()}; }
  alignas(64) std::array<std::byte, 8 * Count> values;
  std::array<std::int64_t, Count> indices;
};

/// The offsets at a position in all loops but the innermost.
Loop outer_offsets(const std::vector<Loop>& loops, std::int64_t position) {
  Loop at;
  for (const Loop& loop : std::span{loops}.subspan(1)) {
    const std::int64_t step = position < loop.size ? position : position % loop.size;
    position = position < loop.size ? 0 : position / loop.size;
    at.x += step * loop.x;
    at.to += step * loop.to;
  }
  return at;
}

class TiledReduction final : public PlanFor<ReduceProblem> {
 public:
  TiledReduction(const ReduceProblem& problem, ReduceTiling tiling)
      : PlanFor("tiles", tiling.workspace_bytes()),
        tiling_(std::move(tiling)),
        settings_{problem.operation, problem.x.dtype, static_cast<double>(tiling_.loops.count)},
        kernels_(
            is_summing(problem.operation)
                ? over_axes::sum_kernels(problem.x.dtype, problem.out.dtype)
                : over_axes::order_kernels(problem.operation, problem.x.dtype, problem.out.dtype)),
        copy_row_(row_copier(problem.x.dtype)),
        out_bytes_(bytes_of(problem.out.dtype)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t splits = tiling_.splits;
    const std::int64_t tasks = tiling_.tiles * splits;
    parallel_ranges(
        tasks, std::min(tasks, tiling_.chunks), [&](std::int64_t begin, std::int64_t end) {
          StateBuffer<most_outputs> own;
          for (std::int64_t task = begin; task < end; ++task) {
            const Tile tile = tile_at(task % tiling_.tiles, arguments);
            const States states = splits > 1 ? partial_states(task, arguments) : own.states();
            reduce_split(tile, task / tiling_.tiles, states);
            if (splits == 1) store(tile, states);
          }
        });
    for (std::int64_t number = 0; splits > 1 && number < tiling_.tiles; ++number) {
      const Tile tile = tile_at(number, arguments);
      const States states = partial_states(number, arguments);
      for (std::int64_t task = number + tiling_.tiles; task < tasks; task += tiling_.tiles) {
        kernels_.merge(states, partial_states(task, arguments), 0, tile.outputs, 0);
      }
      store(tile, states);
    }
  }

 private:
  struct Tile {
    const std::byte* x;
    std::byte* out;
    std::int64_t outputs;
  };

  Tile tile_at(std::int64_t number, const Arguments& arguments) const {
    const ReduceLoops& loops = tiling_.loops;
    const Loop& across = loops.kept.front();
    const Loop at = outer_offsets(loops.kept, number % tiling_.outer_tiles);
    const std::int64_t first = number / tiling_.outer_tiles * tiling_.width;
    return {arguments.data.x +
                ((loops.x_offset + at.x + (first * across.x)) * bytes_of(settings_.dtype)),
            arguments.data.out + ((loops.out_offset + at.to + (first * across.to)) * out_bytes_),
            std::min(tiling_.width, across.size - first)};
  }

  States partial_states(std::int64_t task, const Arguments& arguments) const {
    std::byte* const first = arguments.workspace + (task * tiling_.state_bytes());
    return {first, reinterpret_cast<std::int64_t*>(first + (tiling_.state_bytes() / 2))};
  }

  template <class Use>
  void for_each_block(const Tile& tile, std::int64_t begin, std::int64_t end,
                      const Use& use) const {
    const ReduceLoops& loops = tiling_.loops;
    const Loop& along = loops.reduced.front();
    for (std::int64_t number = begin; number < end; ++number) {
      const Loop line = outer_offsets(loops.reduced, number / tiling_.line_blocks);
      const std::int64_t first = number % tiling_.line_blocks * tiling_.steps;
      use(Block{.x = tile.x + ((line.x + (first * along.x)) * bytes_of(settings_.dtype)),
                .outputs = tile.outputs,
                .output_stride = loops.kept.front().x,
                .steps = std::min(tiling_.steps, along.size - first),
                .step_stride = along.x,
                .index = line.to + (first * along.to),
                .index_step = along.to});
    }
  }

  void reduce_split(const Tile& tile, std::int64_t split, States states) const {
    kernels_.start(states, tile.outputs);
    for_each_block(tile, tiling_.blocks * split / tiling_.splits,
                   tiling_.blocks * (split + 1) / tiling_.splits,
                   [&](const Block& block) { add_block(states, block); });
  }

  void add_block(States states, Block block) const {
    if (tiling_.access == Access::rows) return kernels_.add_rows(settings_, states, block);
    if (tiling_.access == Access::gathered_columns) return add_gathered(states, block);
    if (tiling_.access == Access::folded_columns && block.outputs == block.step_stride) {
      add_folded(states, block);
    }
    kernels_.add_columns(settings_, states, block);
  }

  void add_gathered(States states, Block block) const {
    alignas(64) std::array<std::byte, ReduceTiling::gathered_bytes> buffer;
    const std::int64_t bytes = bytes_of(settings_.dtype);
    for (std::int64_t step = 0; step < block.steps; ++step) {
      copy_row_(block.x + (step * block.step_stride * bytes), block.output_stride, block.outputs,
                buffer.data() + (step * block.outputs * bytes), 1);
    }
    block.x = buffer.data();
    block.step_stride = block.outputs;
    kernels_.add_columns(settings_, states, block);
  }

  /// Leaves the block with the rows that do not fill a wide one.
  void add_folded(States states, Block& block) const {
    const std::int64_t rows = ReduceTiling::folded_outputs / block.outputs;
    Block wide = block;
    wide.outputs = wide.step_stride = rows * block.outputs;
    wide.steps = block.steps / rows;
    wide.index_step = rows * block.index_step;
    StateBuffer<ReduceTiling::folded_outputs> buffer;
    kernels_.start(buffer.states(), wide.outputs);
    kernels_.add_columns(settings_, buffer.states(), wide);
    for (std::int64_t row = 0; row < rows; ++row) {
      kernels_.merge(states, buffer.states(), row * block.outputs, block.outputs,
                     row * block.index_step);
    }
    block.x += wide.steps * wide.outputs * bytes_of(settings_.dtype);
    block.steps -= wide.steps * rows;
    block.index += wide.steps * wide.index_step;
  }

  void store(const Tile& tile, States states) const {
    kernels_.store(settings_, states, tile.outputs, tile.out, tiling_.loops.kept.front().to);
    if (settings_.dtype == DType::f64 && is_summing(settings_.operation)) redo_overflows(tile);
  }

  /// f64 has no wider type to keep its partial sums finite, so a result that is not is summed
  /// again.
  void redo_overflows(const Tile& tile) const {
    const auto result = [&](std::int64_t output) -> double& {
      return reinterpret_cast<double*>(tile.out)[output * tiling_.loops.kept.front().to];
    };
    std::array<std::int64_t, most_outputs> outputs;
    std::int64_t count = 0;
    for (std::int64_t output = 0; output < tile.outputs; ++output) {
      if (!std::isfinite(result(output))) outputs[count++] = output;
    }
    if (count == 0) return;
    std::array<UnboundedSum, most_outputs> sums;
    std::fill_n(sums.begin(), count, UnboundedSum{});
    for_each_block(tile, 0, tiling_.blocks, [&](const Block& block) {
      for (std::int64_t at = 0; at < count; ++at) {
        if (std::isnan(sums[at].scaled)) continue;
        const double* const x =
            reinterpret_cast<const double*>(block.x) + (outputs[at] * block.output_stride);
        UnboundedSum sum{};
        for (std::int64_t i = 0; i < block.steps; ++i) sum.add(x[i * block.step_stride]);
        sums[at].merge(sum);
      }
    });
    const bool is_mean = settings_.operation == ReduceOp::mean;
    for (std::int64_t at = 0; at < count; ++at) {
      result(outputs[at]) = is_mean ? sums[at].mean(settings_.count) : sums[at].sum();
    }
  }

  ReduceTiling tiling_;
  over_axes::Settings settings_;
  over_axes::Kernels kernels_;
  CopyRow copy_row_;
  std::int64_t out_bytes_;
};

Offer by_tiles(const ReduceProblem& problem, const Planner& /*planner*/) {
  return offer<TiledReduction>(problem, ReduceTiling{problem});
}

bool rounds(const ReduceProblem& problem) {
  return is_summing(problem.operation) && is_floating(problem.x.dtype) &&
         count_of(problem.x.shape) > 0;
}

}  // namespace

void add_reduce_candidates(CandidateTable& table) {
  table.add<ReduceProblem>(rounds, {{"in_order", always, sums_in_order}}, Serves::invariant);
  table.add<ReduceProblem>({{"tiles", always, by_tiles}}, Serves::both);
}

}  // namespace gemmet::detail::cpu
