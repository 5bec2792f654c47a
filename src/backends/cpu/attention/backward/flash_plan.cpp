// Shares the backward pass among threads. A whole head is one task of five products. Where heads
// are too few, or their dq does not fit, tiles of keys make dk and dv, and tiles of queries make
// dq. That takes seven products, and sums in the same order.

#include <atomic>

#include "backends/cpu/attention/backward/candidates.hpp"
#include "backends/cpu/attention/backward/flash_kernel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/common/work_stealing.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

constexpr std::string_view tiled_suffix = "_tiled";

void clear(const Operand& gradient, std::byte* data) {
  if (!gradient) return;
  const HeadArray array{gradient, data};
  const CopyRow copy = row_copier(gradient.dtype);
  const Dims rows = part_of(gradient.shape, 0, 3);
  parallel_for(count_of(rows), gradient.size(3), [&](std::int64_t row, std::int64_t end) {
    alignas(double) constexpr std::array<std::byte, sizeof(double)> zero{};
    for (Dims at = index_at(row, rows); row < end; ++row, advance(at, rows)) {
      copy(zero.data(), 0, gradient.size(3), array.at(at[0], at[1], at[2]), array.column);
    }
  });
}

struct Sharing {
  std::int64_t workers;
  /// 0 where a task is a whole head.
  std::int64_t tile_queries;
  std::int64_t worker_bytes;
};

class FlashBackwardPlan final : public PlanFor<AttentionBackwardProblem> {
 public:
  FlashBackwardPlan(const AttentionBackwardProblem& problem,
                    std::unique_ptr<const BackwardKernel> kernel, const Sharing& sharing)
      : PlanFor("flash", sharing.workers * sharing.worker_bytes),
        problem_(problem),
        forward_(problem.forward()),
        kernel_(std::move(kernel)),
        sharing_(sharing) {
    if (sharing.tile_queries == 0) return;
    key_tiles_ = problem.dk || problem.dv ? divide_up(forward_.keys(), kernel_->chunk_keys()) : 0;
    head_tasks_ = key_tiles_;
    if (problem.dq || problem.dmask) {
      head_tasks_ += divide_up(forward_.queries(), sharing.tile_queries);
    }
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const AttentionArguments of_forward = forward_arguments(arguments);
    const Call call{forward_, of_forward};
    // Tasks write only their sequences' rows.
    if (problem_.query_starts) clear(problem_.dq, arguments.data.dq);
    if (problem_.key_starts || problem_.lengths) {
      clear(problem_.dk, arguments.data.dk);
      clear(problem_.dv, arguments.data.dv);
    }
    WorkStealing tasks{forward_.sequences() * forward_.key_heads() * head_tasks_, sharing_.workers};
    std::atomic<bool> needs_redo = false;
    const auto work = [&](std::int64_t worker) {
      std::byte* const scratch = arguments.workspace + (worker * sharing_.worker_bytes);
      tasks.work(worker, [&](std::int64_t number) {
        if (!kernel_->run(call, arguments, task_at(call, number), scratch)) needs_redo = true;
      });
    };
    parallel_chunks(sharing_.workers, work, length_of(operation_count(forward_) / 16));
    if (needs_redo) redo_nonfinite(problem_, arguments);
  }

 private:
  BackwardTask task_at(const Call& call, std::int64_t number) const {
    const std::int64_t head = number / head_tasks_;
    const Sequence sequence = call.sequence(head / forward_.key_heads());
    BackwardTask task{
        sequence, head % forward_.key_heads(), sequence.queries, {0, sequence.keys.size()}, true,
        true};
    if (sharing_.tile_queries == 0) return task;
    const std::int64_t tile = number % head_tasks_;
    const auto part = [](const Extent& all, std::int64_t index, std::int64_t size) {
      return Extent{all.begin + (index * size), all.begin + ((index + 1) * size)}.within(all);
    };
    task.makes_dq = tile >= key_tiles_;
    task.makes_dk_and_dv = !task.makes_dq;
    if (task.makes_dq) {
      // A causal mask makes the last queries the longest, so they come first.
      task.queries = part(task.queries, head_tasks_ - 1 - tile, sharing_.tile_queries);
    } else {
      task.keys = part(task.keys, tile, kernel_->chunk_keys());
    }
    return task;
  }

  AttentionBackwardProblem problem_;
  AttentionProblem forward_;
  std::unique_ptr<const BackwardKernel> kernel_;
  Sharing sharing_;
  std::int64_t key_tiles_ = 0;
  std::int64_t head_tasks_ = 1;
};

Offer plan_with(const AttentionBackwardProblem& problem, const Microkernel& microkernel,
                bool must_tile) {
  auto kernel = flash_backward_kernel(problem, microkernel);
  const AttentionProblem forward = problem.forward();
  const std::int64_t heads = forward.sequences() * forward.key_heads();
  const auto threads = static_cast<std::int64_t>(
      std::clamp<double>(operation_count(forward) / 1e5, 1, thread_count()));
  const auto fitting = [&](std::int64_t bytes) {
    return static_cast<std::int64_t>(
        std::min<std::size_t>(problem.workspace_limit / bytes, threads));
  };
  Sharing whole{0, 0, kernel->scratch_bytes(forward.queries())};
  whole.workers = std::min(fitting(whole.worker_bytes), heads);
  const std::int64_t tile_queries =
      round_up(divide_up<std::int64_t>(512, forward.group()), microkernel.columns);
  Sharing tiled{0, tile_queries, kernel->scratch_bytes(std::min(tile_queries, forward.queries()))};
  tiled.workers = fitting(tiled.worker_bytes);
  if (tiled.workers == 0) return over_limit(tiled.worker_bytes);
  const bool tiles = must_tile || whole.workers == 0 ||
                     7 * heads < 5 * divide_up(heads, whole.workers) * tiled.workers;
  return offer<FlashBackwardPlan>(problem, std::move(kernel), tiles ? tiled : whole);
}

}  // namespace

std::vector<std::string> flash_backward_variants(const AttentionBackwardProblem& problem,
                                                 const Planner& /*planner*/) {
  std::vector<std::string> names;
  for (const Microkernel* microkernel : microkernels_for(problem.logsumexp.dtype)) {
    if (!names.empty()) names.emplace_back(microkernel->name);
    names.push_back(std::string{microkernel->name}.append(tiled_suffix));
  }
  return names;
}

Offer flash_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  std::string_view name = planner.variant();
  const bool must_tile = name.ends_with(tiled_suffix);
  if (must_tile) name.remove_suffix(tiled_suffix.size());
  for (const Microkernel* microkernel : microkernels_for(problem.logsumexp.dtype)) {
    if (!name.empty() && name != microkernel->name) continue;
    return plan_with(problem, *microkernel, must_tile);
  }
  return refusal("this processor has no such microkernel");
}

}  // namespace gemmet::detail::cpu::attention
