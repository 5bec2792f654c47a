#pragma once

#include <vector>

#include "plan/backend.hpp"
#include "vendor/library.hpp"

namespace gemmet::detail {

/// The device's back end, made on first use. Throws Unavailable, with the reason, if it is absent.
const Backend& backend_for(Device device);

struct MissingDevice {
  /// A kind of GPU that has no device here, or one device that cannot be used.
  std::string name;
  std::string reason;
};
std::vector<MissingDevice> missing_devices();

/// Every vendor library that gemmet can use, loaded or not.
std::vector<vendor::LibraryStatus> library_statuses();

}  // namespace gemmet::detail
