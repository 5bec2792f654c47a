#include "contexts.hpp"

#include "runtime/context_state.hpp"

namespace gemmet::python {
namespace {

void load_libraries_from_wheels(Device device) {
  if (device.kind() == DeviceKind::cuda) {
    nb::module_::import_("gemmet._libraries").attr("load_from_wheels")();
  } else if (device.kind() == DeviceKind::rocm) {
    nb::module_::import_("gemmet._rocm_wheels").attr("load")();
  }
}

/// Never destroyed, as Python may have been finalised by the time that statics are.
detail::StreamContexts& contexts() {
  static auto* const all = new detail::StreamContexts{load_libraries_from_wheels};
  return *all;
}

}  // namespace

ContextLease::ContextLease(Device device, NativeStream stream, const FrameworkMemory* memory)
    : lease_(contexts(), device, stream), context_(lease_.open()) {
  if (memory == nullptr) return;
  lease_.set_workspace_pool(pool_.emplace(*memory, detail::ContextState::of(context_).backend()));
}

void set_tuning(bool enabled) { contexts().set_tuning(enabled); }

void set_batch_invariant(bool enabled) { contexts().set_batch_invariant(enabled); }

bool is_batch_invariant() { return contexts().is_batch_invariant(); }

void release_memory() {
  std::list<Context> idle = contexts().take_idle();
  const GilRelease released;
  idle.clear();
  gemmet::release_memory();
}

}  // namespace gemmet::python
