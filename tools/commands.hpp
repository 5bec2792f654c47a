#pragma once

// Each command prints to standard output and returns the exit status.

#include <nlohmann/json_fwd.hpp>

#include "lists/workload.hpp"

namespace gemmet::tools {

inline constexpr int status_fine = 0;
inline constexpr int status_failure = 1;
inline constexpr int status_bad_usage = 2;

int info_command(bool as_json);
int problems_command(const WorkloadList& list, bool as_json);
int bench_command(const WorkloadList& list, Device device, bool as_json);

/// Bytes that are not UTF-8, as a path may hold, are replaced.
void print_json(const nlohmann::ordered_json& json);

}  // namespace gemmet::tools
