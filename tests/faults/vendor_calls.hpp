#pragma once

// This program's calls to vendors pass through a switch. The linker sends it the loader's dlsym and
// the calls to the CUDA runtime, so the library is the one that users get.

#include <cstddef>
#include <cstdint>
#include <string>

namespace gemmet::test {

enum class Failure : std::uint8_t {
  /// One call reports an internal error.
  internal,
  /// One call reports that it has no memory.
  no_memory,
  /// One call, and every later one, reports what it would after an illegal address on the device.
  device_lost,
};

/// While it lives, this thread's vendor calls fail, after some that are spared.
class VendorFault {
 public:
  VendorFault(Failure kind, std::size_t calls_to_spare);
  VendorFault(const VendorFault&) = delete;
  VendorFault& operator=(const VendorFault&) = delete;
  ~VendorFault();

  /// The function that failed first since the last fault was made, or nothing.
  static const std::string& victim();
};

/// Handles, descriptors, streams, events, graphs and blocks that were made and not yet destroyed.
std::int64_t live_vendor_objects();

}  // namespace gemmet::test
