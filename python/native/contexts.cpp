#include "contexts.hpp"

#include <atomic>
#include <map>
#include <thread>
#include <tuple>

#include "runtime/context_state.hpp"

namespace gemmet::python {

struct ContextLease::Idle {
  /// The last to be used comes first.
  std::list<Context> contexts;
  std::size_t workspace_bytes = 0;
};

namespace {

/// What the CPU's idle Contexts may keep between them. Fresh pages cost a short call much, and a
/// call that needs more than this is long.
constexpr std::size_t most_idle_workspace_bytes = std::size_t{128} << 20U;

/// Until it is set, each Context follows the environment.
std::atomic<std::optional<bool>> wanted_tuning;
std::atomic<bool> has_tuned = false;

using Key = std::tuple<DeviceKind, int, std::uintptr_t, std::thread::id>;

/// Never destroyed, as Python may have ended by the time that statics are.
std::map<Key, ContextLease::Idle>& all_idle() {
  static auto* const all = new std::map<Key, ContextLease::Idle>;
  return *all;
}

ContextLease::Idle& idle_for(Device device, NativeStream stream) {
  // In both CUDA and HIP, this handle means another stream in each thread.
  constexpr std::uintptr_t per_thread = 2;
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  const Key key{device.kind(), device.index(), handle,
                handle == per_thread ? std::this_thread::get_id() : std::thread::id{}};
  auto& all = all_idle();
  if (const auto found = all.find(key); found != all.end()) return found->second;
  if (device.kind() == DeviceKind::cuda) {
    nb::module_::import_("gemmet._libraries").attr("load_from_wheels")();
  } else if (device.kind() == DeviceKind::rocm) {
    nb::module_::import_("gemmet._rocm_wheels").attr("load")();
  }
  return all[key];
}

detail::Workspace& workspace_of(const Context& context) {
  return detail::ContextState::of(context).workspace();
}

}  // namespace

ContextLease::Loan::Loan(Device device, NativeStream stream) : idle(idle_for(device, stream)) {
  if (idle.contexts.empty()) return;
  held.splice(held.begin(), idle.contexts, idle.contexts.begin());
  idle.workspace_bytes -= workspace_of(held.front()).size_in_use();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only a Context that was moved from has no state.
ContextLease::Loan::~Loan() {
  if (held.empty()) return;
  detail::Workspace& workspace = workspace_of(held.front());
  if (pool) workspace.set_pool(nullptr);
  if (idle.workspace_bytes + workspace.size_in_use() > most_idle_workspace_bytes) {
    workspace.release();
  }
  idle.workspace_bytes += workspace.size_in_use();
  idle.contexts.splice(idle.contexts.begin(), held);
}

ContextLease::ContextLease(Device device, NativeStream stream, const FrameworkMemory* memory)
    : loan_(device, stream) {
  if (loan_.held.empty()) loan_.held.emplace_back(device, ContextOptions{.stream = stream});
  detail::ContextState& state = detail::ContextState::of(context());
  if (memory != nullptr) state.workspace().set_pool(&loan_.pool.emplace(*memory, state.backend()));
  // A Context that has never tuned would not find the plans that were measured on another.
  if (has_tuned && state.chooser().store_id() == 0) {
    context().set_tuning(true);
  }
  const std::optional<bool> wanted = wanted_tuning.load();
  if (wanted && *wanted != context().is_tuning()) context().set_tuning(*wanted);
}

void set_tuning(bool enabled) {
  wanted_tuning = enabled;
  if (enabled) has_tuned = true;
}

void release_memory() {
  std::list<Context> ending;
  for (auto& [key, idle] : all_idle()) {
    ending.splice(ending.end(), idle.contexts);
    idle.workspace_bytes = 0;
  }
  const std::unique_ptr<PyThreadState, ContextLease::Resume> released{PyEval_SaveThread()};
  ending.clear();
  gemmet::release_memory();
}

}  // namespace gemmet::python
