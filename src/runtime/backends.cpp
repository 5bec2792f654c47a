#include "runtime/backends.hpp"

#include <array>
#include <map>
#include <mutex>

#include "backends/cpu/backend.hpp"
#include "backends/cuda/driver.hpp"
#include "core/errors.hpp"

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
};

/// The one list of back ends, best first.
constexpr std::array drivers{
    Driver{DeviceKind::cuda, Device::cuda, cuda::device_count, cuda::make_backend, cuda::libraries},
    Driver{DeviceKind::cpu, [](int) { return Device::cpu(); }, [] { return 1; },
           [](int) { return cpu::make_backend(); }, cpu::libraries},
};

constexpr const char* no_rocm = "gemmet has no AMD back end";

std::unique_ptr<Backend> make_backend(Device device) {
  for (const Driver& driver : drivers) {
    if (driver.kind != device.kind()) continue;
    const int count = driver.device_count();
    if (device.index() < 0 || device.index() >= count) {
      throw Unavailable(fmt::format("there are {} of that kind", count));
    }
    return driver.make_backend(device.index());
  }
  throw Unavailable(no_rocm);
}

}  // namespace

const Backend& backend_for(Device device) {
  struct Registry {
    std::mutex mutex;
    std::map<std::pair<DeviceKind, int>, std::unique_ptr<Backend>> backends;
  };
  // Never destroyed: static Contexts use it, and vendors may be torn down before any destructor.
  static auto* const registry = new Registry;
  const std::lock_guard lock{registry->mutex};
  std::unique_ptr<Backend>& backend = registry->backends[{device.kind(), device.index()}];
  try {
    if (!backend) backend = make_backend(device);
  } catch (const Unavailable& missing) {
    throw Unavailable(
        fmt::format("device: {} is not available: {}", to_string(device), missing.what()));
  }
  return *backend;
}

std::vector<std::pair<DeviceKind, std::string>> missing_devices() {
  std::vector<std::pair<DeviceKind, std::string>> missing;
  for (const Driver& driver : drivers) {
    try {
      driver.device_count();
    } catch (const Unavailable& reason) {
      missing.emplace_back(driver.kind, reason.what());
    }
  }
  missing.emplace_back(DeviceKind::rocm, no_rocm);
  return missing;
}

std::vector<vendor::LibraryStatus> library_statuses() {
  std::vector<vendor::LibraryStatus> statuses;
  for (const Driver& driver : drivers) {
    for (vendor::LibraryStatus& status : driver.libraries()) statuses.push_back(std::move(status));
  }
  statuses.push_back({.name = "rocblas", .reason = no_rocm});
  return statuses;
}

}  // namespace detail

std::vector<Device> devices() {
  std::vector<Device> found;
  for (const detail::Driver& driver : detail::drivers) {
    try {
      const int count = driver.device_count();
      for (int index = 0; index < count; ++index) found.push_back(driver.device(index));
    } catch (const Unavailable&) {
      continue;
    }
  }
  return found;
}

}  // namespace gemmet
