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

}  // namespace

StreamContexts::Lease::Lease(StreamContexts& owner, Device device, NativeStream stream)
    : owner_(owner), idle_(owner.idle_for(device, stream)), device_(device), stream_(stream) {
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
    taken.splice(taken.end(), idle.contexts);
    idle.workspace_bytes = 0;
  }
  return taken;
}

StreamContexts::Idle& StreamContexts::idle_for(Device device, NativeStream stream) {
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  const StreamId id{device.kind(), device.index(), handle,
                    handle == per_thread_stream ? std::this_thread::get_id() : std::thread::id{}};
  if (const auto found = idle_.find(id); found != idle_.end()) return found->second;
  if (on_new_stream_ != nullptr) on_new_stream_(device);
  return idle_[id];
}

}  // namespace gemmet::detail
