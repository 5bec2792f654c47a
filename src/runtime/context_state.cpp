#include "runtime/context_state.hpp"

#include "core/errors.hpp"
#include "families/recorded.hpp"
#include "plan/problem_text.hpp"
#include "runtime/capture_planning.hpp"
#include "vendor/trace_range.hpp"

namespace gemmet::detail {
namespace {

std::unique_ptr<Queue> make_queue(const Backend& backend, const ContextOptions& options) {
  const DeviceScope scope{backend};
  return backend.make_queue(options.stream);
}

/// The work that made a report may still be running, and make more. All count as that one.
void check_earlier_indices(Queue& queue, bool is_capturing) try {
  queue.check_indices();
} catch (const InvalidArgument&) {
  if (is_capturing) throw;
  queue.synchronize();
  queue.check_indices();
  throw;
}

}  // namespace

ContextState::ContextState(const Backend& backend, const ContextOptions& options)
    : backend_(backend),
      workspace_limit_(options.workspace_limit),
      is_batch_invariant_(options.batch_invariant),
      queue_(make_queue(backend, options)),
      memory_(std::make_shared<MemorySource>(backend, *queue_, options.allocator)),
      workspace_(memory_),
      chooser_(backend, *queue_, memory_, options.tuning) {}

ContextState::~ContextState() { memory_->detach(); }

bool& plans_under_capture() {
  thread_local bool plans = false;
  return plans;
}

Submission::Submission(ContextState& state)
    : state_(state), scope_(state.backend_), capturing_(state.queue_->begin_work()) {
  check_earlier_indices(queue(), capturing_);
  if (capturing_) state.memory_->note_capture();
  DeferredFrees& frees = state.backend_.deferred_frees();
  if (frees.has_any()) queue().relaxed([&] { frees.collect(); });
}

void Submission::forbid_capture(std::string_view action) const {
  if (capturing_) throw_under_capture(action);
}

void Submission::synchronize() const {
  queue().synchronize();
  queue().check_indices();
}

PlanPtr Submission::find(const Problem& problem, bool tunes) const {
  PlanCache& cache = state_.backend_.cache();
  PlanPtr cached = cache.find(problem);
  if (cached && (!tunes || capturing_ || cached->explanation() != nullptr)) return cached;
  if (capturing_ && problem.store != 0) {
    // The call may have been warmed up before tuning was first turned on.
    const std::unique_ptr<Problem> untuned = problem.clone();
    untuned->store = 0;
    if ((cached = cache.find(*untuned))) return cached;
  }
  if (!plans_under_capture()) forbid_capture("plan a new problem");
  const vendor::TraceRange range{"plan"};
  if (!capturing_) return cache.insert(problem, state_.chooser_.choose(problem, tunes));
  // The rules enqueue nothing, but a vendor's library may allocate, and so may an eviction free.
  queue().relaxed([&] { cached = cache.insert(problem, state_.chooser_.choose(problem, false)); });
  return cached;
}

PlanPtr Submission::find_if_possible(const Problem& problem) const try {
  return find(problem, false);
} catch (const Unsupported&) {
  return nullptr;
}

PlanPtr Submission::plan(Problem& problem, bool may_tune) const {
  problem.workspace_limit = state_.workspace_limit_;
  problem.set_batch_invariant(state_.is_batch_invariant_);
  // A choice that was timed for one batch would differ from another's.
  if (!problem.is_tunable() || problem.batch_invariant) return find(problem, false);
  problem.store = state_.chooser_.store_id();
  return find(problem, may_tune && state_.chooser_.is_tuning());
}

PlanPtr Submission::plan_and_reserve(Problem& problem, bool may_tune) const {
  PlanPtr chosen = plan(problem, may_tune);
  while (true) {
    chosen->equip(queue());
    try {
      workspace(chosen->workspace_bytes());
      return chosen;
    } catch (const OutOfMemory&) {
      // A capture plans nothing, but finds the plan that its warm-up fell back on.
      problem.workspace_limit = chosen->workspace_bytes() / 2;
      chosen = find_if_possible(problem);
      if (!chosen) throw;
    }
  }
}

std::byte* Submission::workspace(std::size_t bytes) const {
  if (bytes > state_.workspace_limit_) {
    refuse("workspace", "the plan needs {} bytes, and the Context's limit is {}", bytes,
           state_.workspace_limit_);
  }
  if (bytes == 0) return nullptr;
  if (!capturing_) return state_.workspace_.reserve(bytes, state_.workspace_limit_);
  return capture().workspace(state_.backend_, queue(), state_.workspace_, bytes,
                             state_.workspace_limit_);
}

CaptureState& Submission::capture() const {
  return state_.captures_.current(state_.backend_, queue());
}

std::byte* Submission::cells() const {
  if (!state_.cells_) {
    static constexpr std::array<std::byte, 2 * vector_bytes> zeros{};
    auto block = std::make_unique<Block>(state_.memory_, zeros.size());
    queue().transfer(block->data(), zeros.data(), zeros.size());
    state_.cells_ = std::move(block);
  }
  return state_.cells_->data();
}

void Submission::run(const Problem& problem, const PlanPtr& plan, AnyArguments& arguments) const {
  if (state_.on_call_) state_.on_call_(problem, plan, arguments);
  if (state_.record_.is_on() && problem.is_tunable() && !problem.batch_invariant) {
    state_.record_.write(fmt::format("{}{} {}", record_marker, record_format, exact_text(problem)));
  }
  run_unobserved(problem.name(), plan, arguments);
}

void Submission::run_and_remember(const Key& key, Problem& problem, const Rebind& rebind,
                                  AnyArguments& arguments, bool may_tune) const {
  PlanCache& cache = state_.backend_.cache();
  const std::uint64_t insertions = cache.insertions();
  const PlanPtr plan = plan_and_reserve(problem, may_tune);
  const bool is_admitted =
      state_.recent_plans_.admits_new_plans() || cache.insertions() == insertions;
  // A plan that was taken for want of memory is not kept: the better one may fit next time. Nor is
  // one that a capture kept from being tuned.
  const bool awaits_tuning = may_tune && problem.is_tunable() && state_.chooser_.is_tuning() &&
                             plan->explanation() == nullptr;
  if (is_admitted && problem.workspace_limit == state_.workspace_limit_ && !awaits_tuning) {
    if (auto residence = cache.residence(problem, *plan)) {
      state_.recent_plans_.insert(key.hash(),
                                  {{key.words().begin(), key.words().end()},
                                   problem.name(),
                                   plan,
                                   rebind,
                                   std::move(residence)},
                                  cache.evictions());
    }
  }
  run(problem, plan, arguments);
}

void Submission::run_unobserved(const char* operation, const PlanPtr& plan,
                                AnyArguments& arguments) const {
  const vendor::TraceRange range{operation};
  plan->equip(queue());
  if (plan->uses_counter()) {
    arguments.counter = capturing_ ? capture().counter(state_.backend_) : cells();
  }
  if (arguments.workspace == nullptr) arguments.workspace = workspace(plan->workspace_bytes());
  if (capturing_) capture().retain(plan, queue());
  plan->run_any(queue(), arguments);
}

}  // namespace gemmet::detail
