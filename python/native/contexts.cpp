#include "contexts.hpp"

#include <atomic>
#include <map>
#include <optional>
#include <thread>
#include <tuple>

namespace gemmet::python {

struct ContextLease::Shared {
  std::mutex mutex;
  std::optional<Context> context;
};

namespace {

/// Until it is set, each Context follows the environment.
std::atomic<std::optional<bool>> wanted_tuning;

/// The GIL guards the table.
ContextLease::Shared& shared_for(Device device, NativeStream stream) {
  using Key = std::tuple<DeviceKind, int, std::uintptr_t, std::thread::id>;
  static auto* const all = new std::map<Key, ContextLease::Shared>;
  // In both CUDA and HIP, this handle means another stream in each thread.
  constexpr std::uintptr_t per_thread = 2;
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  const Key key{device.kind(), device.index(), handle,
                handle == per_thread ? std::this_thread::get_id() : std::thread::id{}};
  if (const auto found = all->find(key); found != all->end()) return found->second;
  if (device.kind() == DeviceKind::cuda) {
    nb::module_::import_("gemmet._libraries").attr("load_from_wheels")();
  }
  return (*all)[key];
}

}  // namespace

ContextLease::ContextLease(Device device, NativeStream stream)
    : shared_(device == Device::cpu() ? nullptr : &shared_for(device, stream)) {
  if (shared_ == nullptr) {
    context_ = &default_context(device);
  } else {
    lock_ = std::unique_lock{shared_->mutex};
    if (!shared_->context) shared_->context.emplace(device, ContextOptions{.stream = stream});
    context_ = &*shared_->context;
  }
  const std::optional<bool> wanted = wanted_tuning.load(std::memory_order_relaxed);
  if (wanted && *wanted != context_->is_tuning()) context_->set_tuning(*wanted);
}

void set_tuning(bool enabled) { wanted_tuning = enabled; }

}  // namespace gemmet::python
