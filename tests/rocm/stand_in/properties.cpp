// hipDeviceProp_t in its two layouts, of which only the name and the architecture are filled.

#include <cstring>
#include <string>

#include "device.hpp"

namespace {

int describe(char* properties, int device, std::size_t bytes, std::size_t architecture_at) {
  if (stand_in_architecture(device) == nullptr) return 101;
  std::memset(properties, 1, bytes);
  const auto write = [&](std::size_t at, const std::string& text) {
    std::memcpy(properties + at, text.c_str(), text.size() + 1);
  };
  write(0, "Stand-in GPU");
  write(architecture_at, std::string{stand_in_architecture(device)} + ":sramecc+:xnack-");
  return 0;
}

}  // namespace

extern "C" {
int hipGetDeviceProperties(char* properties, int device) {
  return describe(properties, device, 792, 396);
}
int hipGetDevicePropertiesR0600(char* properties, int device) {
  return describe(properties, device, 1472, 1160);
}
}
