#pragma once

#include <istream>
#include <ostream>
#include <string>

#include "families/workload.hpp"
#include "lists/workload_list.hpp"

namespace gemmet::tools {

/// Reads a list or a log, in any format of docs/command.md, which it tells by their content. Memory
/// grows only with the distinct problems. Throws InvalidArgument with "name:line: cause". What
/// it passes over, such as a column or a call that is cut short, is named on `warnings`.
WorkloadList read_list(std::istream& input, const std::string& name, const Overrides& overrides,
                       std::ostream& warnings);

/// The same for a path, or standard input for "-", with warnings on standard error.
WorkloadList read_list_file(const std::string& path, const Overrides& overrides);

}  // namespace gemmet::tools
