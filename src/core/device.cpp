#include <charconv>
#include <gemmet/device.hpp>

#include "core/errors.hpp"

namespace gemmet {

Device Device::parse(std::string_view text) {
  if (text == "cpu") return cpu();
  const std::size_t colon = text.find(':');
  int index = 0;
  bool index_is_good = true;
  if (colon != std::string_view::npos) {
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, index);
    index_is_good = error == std::errc{} && stop == end && index >= 0;
  }
  if (index_is_good && text.substr(0, colon) == "cuda") return cuda(index);
  if (index_is_good && text.substr(0, colon) == "rocm") return rocm(index);
  detail::refuse("device", "'{}' is not cpu, cuda[:N] or rocm[:N]", text);
}

std::string to_string(Device device) {
  if (device.kind() == DeviceKind::cpu) return "cpu";
  return fmt::format("{}:{}", device.kind() == DeviceKind::cuda ? "cuda" : "rocm", device.index());
}

}  // namespace gemmet
