#include "runtime/stream_contexts.hpp"

#include "runtime/context_state.hpp"

namespace gemmet::detail {
namespace {

/// The workspace that the idle Contexts of the CPU, or of one stream, may keep between them. Page
/// faults on fresh memory would dominate a short call, and a call that needs more than this is
/// long.
constexpr std::size_t max_idle_workspace_bytes = std::size_t{128} << 20U;

/// cudaStreamPerThread and hipStreamPerThread, which name a different stream in each thread.
constexpr std::uintptr_t per_thread_stream = 2;

Workspace& workspace_of(const Context& context) { return ContextState::of(context).workspace(); }

Queue::IndexReporters index_reporters(const Context& context) {
  return ContextState::of(context).queue().index_reporters();
}

}  // namespace

StreamContexts::Lease::Lease(StreamContexts& owner, Device device, NativeStream stream)
    : owner_(owner), idle_(owner.idle_for(device, stream)), device_(device), stream_(stream) {
  for (const Idle* idle : owner.reading_indices_) {
    for (const Context& context : idle->contexts) {
      // This call's own Context checks for itself.
      const bool is_own = idle == &idle_ && &context == &idle->contexts.front();
      if (!is_own && context.device() == device) ContextState::of(context).queue().check_indices();
    }
  }
  if (idle_.contexts.empty()) return;
  held_.splice(held_.begin(), idle_.contexts, idle_.contexts.begin());
  idle_.workspace_bytes -= workspace_of(held_.front()).size_in_use();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only a Context that was moved from has no state.
StreamContexts::Lease::~Lease() {
  if (held_.empty()) return;
  Workspace& workspace = workspace_of(held_.front());
  if (workspace.pool() != nullptr) workspace.set_pool(nullptr);
  if (idle_.workspace_bytes + workspace.size_in_use() > max_idle_workspace_bytes) {
    workspace.release();
  }
  idle_.workspace_bytes += workspace.size_in_use();
  if (!idle_.reads_indices && index_reporters(held_.front()) != Queue::IndexReporters::none) {
    idle_.reads_indices = true;
    owner_.reading_indices_.push_back(&idle_);
  }
  idle_.contexts.splice(idle_.contexts.begin(), held_);
}

Context& StreamContexts::Lease::open() {
  if (held_.empty()) held_.emplace_back(device_, ContextOptions{.stream = stream_});
  Context& context = held_.front();
  // A Context that has never tuned would not find the plans that were measured on another.
  if (owner_.has_tuned_ && ContextState::of(context).chooser().store_id() == 0) {
    context.set_tuning(true);
  }
  const std::optional<bool> wanted = owner_.wanted_tuning_.load();
  if (wanted && *wanted != context.is_tuning()) context.set_tuning(*wanted);
  ContextState::of(context).set_batch_invariant(owner_.is_batch_invariant_);
  return context;
}

void StreamContexts::Lease::set_workspace_pool(StreamPool& pool) {
  workspace_of(held_.front()).set_pool(&pool);
}

void StreamContexts::set_tuning(bool enabled) {
  wanted_tuning_ = enabled;
  if (enabled) has_tuned_ = true;
}

std::list<Context> StreamContexts::take_idle() {
  std::list<Context> taken;
  for (auto& [stream, idle] : idle_) {
    idle.workspace_bytes = 0;
    for (auto next = idle.contexts.begin(); next != idle.contexts.end();) {
      const auto context = next++;
      if (index_reporters(*context) == Queue::IndexReporters::graphs) {
        idle.workspace_bytes += workspace_of(*context).size_in_use();
      } else {
        taken.splice(taken.end(), idle.contexts, context);
      }
    }
  }
  return taken;
}

StreamContexts::Idle& StreamContexts::idle_for(Device device, NativeStream stream) {
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  const StreamId id{device.kind(), device.index(), handle,
                    handle == per_thread_stream ? std::this_thread::get_id() : std::thread::id{}};
  if (const auto found = idle_.find(id); found != idle_.end()) return found->second;
  if (on_new_stream_ != nullptr) on_new_stream_(device);
  reading_indices_.reserve(idle_.size() + 1);
  return idle_[id];
}

}  // namespace gemmet::detail
