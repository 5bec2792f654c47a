#include "runtime/backends.hpp"

#include <array>
#include <map>
#include <mutex>

#include "backends/cpu/backend.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/rocm/driver.hpp"
#include "core/errors.hpp"
#include "core/fork_guard.hpp"

namespace gemmet {
namespace detail {
namespace {

struct Driver {
  DeviceKind kind;
  Device (*device)(int index);
  /// Throws Unavailable, with the reason, rather than return 0.
  int (*device_count)();
  std::unique_ptr<Backend> (*make_backend)(int index);
  std::vector<vendor::LibraryStatus> (*libraries)();
  /// Throws Unavailable for one of those devices that cannot be used.
  void (*require_usable)(int index) = [](int) {};
};

/// The one list of back ends, best first.
constexpr std::array drivers{
    Driver{DeviceKind::cuda, Device::cuda, cuda::device_count, cuda::make_backend, cuda::libraries},
    Driver{DeviceKind::rocm, Device::rocm, rocm::device_count, rocm::make_backend, rocm::libraries,
           rocm::require_usable},
    Driver{DeviceKind::cpu, [](int) { return Device::cpu(); }, [] { return 1; },
           [](int) { return cpu::make_backend(); }, cpu::libraries},
};

struct Survey {
  std::vector<Device> usable;
  std::vector<MissingDevice> missing;
};

Survey survey() {
  const ForkGuard guard;
  Survey found;
  const auto attempt = [&](std::string name, const auto& step) {
    try {
      step();
    } catch (const Error& reason) {
      found.missing.push_back({std::move(name), reason.what()});
    }
  };
  for (const Driver& driver : drivers) {
    const std::string first = to_string(driver.device(0));
    int count = 0;
    attempt(first.substr(0, first.find(':')), [&] { count = driver.device_count(); });
    for (int index = 0; index < count; ++index) {
      attempt(to_string(driver.device(index)), [&] {
        driver.require_usable(index);
        found.usable.push_back(driver.device(index));
      });
    }
  }
  return found;
}

std::unique_ptr<Backend> make_backend(Device device) {
  const Driver& driver = *std::ranges::find(drivers, device.kind(), &Driver::kind);
  const int count = driver.device_count();
  if (device.index() < 0 || device.index() >= count) {
    throw Unavailable(fmt::format("there are {} of that kind", count));
  }
  driver.require_usable(device.index());
  return driver.make_backend(device.index());
}

struct Registry {
  std::mutex mutex;
  std::map<std::pair<DeviceKind, int>, std::unique_ptr<Backend>> backends;
};

Registry& the_registry() {
  // Never destroyed: static Contexts use it, and vendors may be torn down before any destructor.
  static auto* const one = new Registry;
  return *one;
}

std::vector<const Backend*> backends_in_use() {
  const ForkGuard guard;
  Registry& registry = the_registry();
  const std::lock_guard lock{registry.mutex};
  std::vector<const Backend*> made;
  for (const auto& [device, backend] : registry.backends) {
    if (backend) made.push_back(backend.get());
  }
  return made;
}

}  // namespace

const Backend& backend_for(Device device) {
  const ForkGuard guard;
  Registry& registry = the_registry();
  const std::lock_guard lock{registry.mutex};
  std::unique_ptr<Backend>& backend = registry.backends[{device.kind(), device.index()}];
  try {
    if (!backend) backend = make_backend(device);
  } catch (const Unavailable& missing) {
    throw Unavailable(
        fmt::format("device: {} is not available: {}", to_string(device), missing.what()));
  }
  return *backend;
}

std::vector<MissingDevice> missing_devices() { return survey().missing; }

std::vector<vendor::LibraryStatus> library_statuses() {
  const ForkGuard guard;
  std::vector<vendor::LibraryStatus> statuses;
  for (const Driver& driver : drivers) {
    for (vendor::LibraryStatus& status : driver.libraries()) statuses.push_back(std::move(status));
  }
  return statuses;
}

}  // namespace detail

std::vector<Device> devices() { return detail::survey().usable; }

void release_memory() {
  for (const detail::Backend* const backend : detail::backends_in_use()) {
    try {
      const detail::DeviceScope scope{*backend};
      backend->deferred_frees().collect();
      backend->cache().clear();
      backend->handles().clear();
      backend->release_caches();
    } catch (const Unavailable&) {
      continue;  // In a forked child, a GPU's memory is the parent's.
    }
  }
}

}  // namespace gemmet
