#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace gemmet::tools {

class Workload;

/// Distinct workloads, in the order that they first came, with how often each did.
class WorkloadList {
 public:
  struct Entry {
    std::shared_ptr<Workload> workload;
    std::int64_t count = 1;
  };

  /// The position of a workload's entry. A new one is checked, and starts with a count of 0.
  /// Throws InvalidArgument if it is no valid call, or Unsupported.
  std::size_t insert(std::shared_ptr<Workload> workload);
  void add_calls(std::size_t position, std::int64_t count);
  const std::vector<Entry>& entries() const { return entries_; }

  /// Counts calls that gemmet cannot express, by the reason.
  void skip(const std::string& reason, std::int64_t count);
  const std::map<std::string, std::int64_t>& skipped() const { return skipped_; }

 private:
  std::vector<Entry> entries_;
  /// By identity_of.
  std::map<std::string, std::size_t> positions_;
  std::map<std::string, std::int64_t> skipped_;
};

}  // namespace gemmet::tools
