#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "report.hpp"

namespace gemmet::tools {

int problems_command(const WorkloadList& list, bool as_json) {
  if (as_json) {
    Json problems = Json::array();
    for (const WorkloadList::Entry& entry : list.entries()) problems.push_back(to_json(entry));
    print_json({{"problems", problems}, {"skipped", skipped_json(list)}});
    return status_fine;
  }
  fmt::print("{:>7}  problem\n", "count");
  for (const auto& [workload, count] : list.entries()) {
    fmt::print("{:>7}  {}\n", count, to_text(*workload));
  }
  fmt::print("{} distinct\n", list.entries().size());
  print_skipped(list);
  return status_fine;
}

}  // namespace gemmet::tools
