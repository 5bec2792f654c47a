#include "runtime/context_state.hpp"

#include "core/errors.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {
namespace {

std::unique_ptr<Queue> make_queue(const Backend& backend, const ContextOptions& options) {
  const DeviceScope scope{backend};
  return backend.make_queue(options.stream);
}

}  // namespace

ContextState::ContextState(const Backend& backend, const ContextOptions& options)
    : backend_(backend),
      workspace_limit_(options.workspace_limit),
      queue_(make_queue(backend, options)),
      memory_(std::make_shared<MemorySource>(backend, *queue_, options.allocator)),
      workspace_(memory_) {}

ContextState::~ContextState() { memory_->detach(); }

Submission::Submission(ContextState& state)
    : state_(state), scope_(state.backend_), capturing_(state.queue_->begin_work()) {
  if (capturing_) state.memory_->note_capture();
}

void Submission::forbid_capture(std::string_view action) const {
  if (capturing_) throw_under_capture(action);
}

PlanPtr Submission::find(const Problem& problem) const {
  if (PlanPtr cached = state_.backend_.cache().find(problem)) return cached;
  forbid_capture("plan a new problem");
  return plan_and_cache(state_.backend_, problem);
}

PlanPtr Submission::plan(Problem& problem) const {
  problem.workspace_limit = state_.workspace_limit_;
  return find(problem);
}

PlanPtr Submission::plan_and_reserve(Problem& problem) const {
  PlanPtr chosen = plan(problem);
  while (true) {
    chosen->equip(queue());
    try {
      workspace(chosen->workspace_bytes());
      return chosen;
    } catch (const OutOfMemory& shortage) {
      problem.workspace_limit = chosen->workspace_bytes() / 2;
      try {
        chosen = find(problem);
      } catch (const Unsupported&) {
        throw OutOfMemory(shortage);
      }
    }
  }
}

std::byte* Submission::workspace(std::size_t bytes) const {
  if (bytes > state_.workspace_limit_) {
    refuse("workspace", "the plan needs {} bytes, and the Context's limit is {}", bytes,
           state_.workspace_limit_);
  }
  return state_.workspace_.reserve(bytes, state_.workspace_limit_, capturing_);
}

std::byte* Submission::cells() const {
  if (!state_.cells_) {
    forbid_capture("allocate a counter");
    static constexpr std::array<std::byte, 2 * vector_bytes> zeros{};
    auto block = std::make_unique<Block>(state_.memory_, zeros.size());
    queue().transfer(block->data(), zeros.data(), zeros.size());
    state_.cells_ = std::move(block);
  }
  return state_.cells_->data();
}

void Submission::run(const PlanPtr& plan, Arguments& arguments) const {
  plan->equip(queue());
  if (plan->uses_counter()) arguments.counter = cells();
  if (arguments.workspace == nullptr) arguments.workspace = workspace(plan->workspace_bytes());
  if (capturing_) state_.seen_by_graphs_.insert(plan);
  if (state_.on_run_) state_.on_run_(*plan);
  plan->run(queue(), arguments);
}

}  // namespace gemmet::detail
