#include "lists/findings.hpp"

#include <fmt/core.h>

#include "bench/operands.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {

Workload Findings::checked(const Workload& workload) const {
  Workload own = overrides.applied_to(workload);
  if (list.contains(own)) return own;
  layouts_of(own);
  if (std::holds_alternative<Product>(own.shape) || std::holds_alternative<Recorded>(own.shape)) {
    Context host{Device::cpu(), {.tuning = {.enabled = false, .store = ""}}};
    try {
      reduce_without_data(host, own);
    } catch (const OutOfMemory&) {
      return own;  // That is for the problem's own row to say.
    }
  }
  return own;
}

std::string Findings::located(std::int64_t line, std::string_view message) const {
  return fmt::format("{}:{}: {}", name, line, printable(message));
}

void Findings::warn(std::int64_t line, std::string_view message) const {
  warnings << located(line, message) << '\n';
}

}  // namespace gemmet::tools
