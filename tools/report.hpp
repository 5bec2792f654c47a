#pragma once

// What the commands print alike.

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "families/workload.hpp"
#include "lists/workload_list.hpp"

namespace gemmet::tools {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, as a path may hold, are replaced.
void print_json(const Json& json);
Json or_null(std::optional<double> value, double factor = 1);

Json to_json(const WorkloadList::Entry& entry);
Json skipped_json(const WorkloadList& list);
void print_skipped(const WorkloadList& list);

Json candidates_json(const Explanation& explanation);
/// Says on standard error which candidates were dropped, and why a stored choice was not used.
void warn_of_faults(const Workload& workload, const Explanation& explanation);

/// A line on standard error that says what is running, when that is a terminal.
class Progress {
 public:
  Progress(std::size_t number, std::size_t total, const Workload& workload);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

 private:
  bool is_shown_;
};

}  // namespace gemmet::tools
