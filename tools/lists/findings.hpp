#pragma once

#include <ostream>
#include <string>

#include "lists/workload.hpp"

namespace gemmet::tools {

/// Where the readers of one file put their problems and their warnings.
struct Findings {
  /// With the overrides. Throws InvalidArgument if it is no valid call, or Unsupported.
  Workload checked(const Workload& workload) const;
  /// "name:line: message", as plain text.
  std::string located(std::int64_t line, std::string_view message) const;
  void warn(std::int64_t line, std::string_view message) const;

  const std::string& name;
  const Overrides& overrides;
  std::ostream& warnings;
  WorkloadList list{};
};

}  // namespace gemmet::tools
