#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "backends/cpu/gemm/kernels/microkernel.hpp"
#include "commands.hpp"
#include "report.hpp"
#include "runtime/backends.hpp"
#include "vendor/onednn.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::tools {
namespace {

/// What a CPU library has picked for this processor.
std::string kernels_of(const std::string& library) {
  if (library == "openblas") return vendor::openblas::core_name();
  return library == "onednn" ? vendor::onednn::isa_name() : "";
}

/// The same for gemmet's own GEMM.
void add_microkernels(Json& info, std::string& text) {
  text += "\nGEMM microkernels on the CPU\n";
  for (const DType dtype :
       {DType::c128, DType::c64, DType::f64, DType::f32, DType::f16, DType::bf16, DType::i8}) {
    const auto kernels = detail::cpu::microkernels_for(dtype);
    const std::string name{kernels.empty() ? "none" : kernels.front()->name};
    info["microkernels"][std::string{to_string(dtype)}] = name;
    text += fmt::format("  {:<9} {}\n", to_string(dtype), name);
  }
}

}  // namespace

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
      const std::string kernels = kernels_of(name);
      if (!kernels.empty()) info["libraries"][name]["kernels"] = kernels;
      text += fmt::format("  {:<9} {:<8} {}{}\n", name, *version, path,
                          kernels.empty() ? "" : fmt::format(" (kernels: {})", kernels));
    } else {
      info["libraries"][name] = {{"version", nullptr}, {"reason", reason}};
      text += fmt::format("  {:<9} missing: {}\n", name, reason);
    }
  }
  add_microkernels(info, text);
  if (as_json) {
    print_json(info);
  } else {
    fmt::print("{}", text);
  }
  return status_fine;
}

}  // namespace gemmet::tools
