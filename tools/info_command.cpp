#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "report.hpp"
#include "runtime/backends.hpp"

namespace gemmet::tools {

int info_command(bool as_json) {
  Json info{{"version", GEMMET_VERSION}, {"devices", Json::array()}};
  std::string text = fmt::format("gemmet {}\n\nDevices\n", GEMMET_VERSION);
  const auto add_missing = [&](const std::string& name, const std::string& reason) {
    info["missing_devices"][name] = reason;
    text += fmt::format("  {:<9} missing: {}\n", name, reason);
  };
  for (const Device device : devices()) {
    try {
      const std::string& name = detail::backend_for(device).traits().name;
      info["devices"].push_back({{"device", to_string(device)}, {"name", name}});
      text += fmt::format("  {:<9} {}\n", to_string(device), name);
    } catch (const Error& error) {
      add_missing(to_string(device), error.what());
    }
  }
  for (const auto& [name, reason] : detail::missing_devices()) add_missing(name, reason);

  text += "\nLibraries\n";
  for (const auto& [name, version, path, reason] : detail::library_statuses()) {
    if (version) {
      info["libraries"][name] = {{"version", *version}, {"path", path}};
      text += fmt::format("  {:<9} {:<8} {}\n", name, *version, path);
    } else {
      info["libraries"][name] = {{"version", nullptr}, {"reason", reason}};
      text += fmt::format("  {:<9} missing: {}\n", name, reason);
    }
  }
  if (as_json) {
    print_json(info);
  } else {
    fmt::print("{}", text);
  }
  return status_fine;
}

}  // namespace gemmet::tools
