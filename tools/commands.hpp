#pragma once

// Each command prints to standard output and returns the exit status.

#include "families/workload.hpp"
#include "lists/workload_list.hpp"

namespace gemmet::tools {

inline constexpr int status_fine = 0;
inline constexpr int status_failure = 1;
inline constexpr int status_bad_usage = 2;

/// What bench and tune share.
struct RunSettings {
  Device device;
  TuningOptions tuning;
  bool as_json = false;
  bool explains = false;
  bool is_batch_invariant = false;
};

int info_command(bool as_json);
int problems_command(const WorkloadList& list, bool as_json);
int bench_command(const WorkloadList& list, const RunSettings& settings);
int tune_command(const WorkloadList& list, const RunSettings& settings);

}  // namespace gemmet::tools
