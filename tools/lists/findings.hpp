#pragma once

#include <fmt/core.h>

#include <ostream>
#include <string>

#include "families/workload.hpp"
#include "lists/words.hpp"
#include "lists/workload_list.hpp"

namespace gemmet::tools {

/// Where the readers of one file put their problems and their warnings.
struct Findings {
  /// WorkloadList::insert, after the overrides.
  std::size_t insert(std::shared_ptr<Workload> workload) {
    workload->apply(overrides);
    return list.insert(std::move(workload));
  }
  /// "name:line: message", as plain text.
  std::string located(std::int64_t line, std::string_view message) const {
    return fmt::format("{}:{}: {}", name, line, printable(message));
  }
  void warn(std::int64_t line, std::string_view message) const {
    warnings << located(line, message) << '\n';
  }

  const std::string& name;
  const Overrides& overrides;
  std::ostream& warnings;
  WorkloadList list{};
};

}  // namespace gemmet::tools
