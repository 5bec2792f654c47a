#pragma once

#include <atomic>
#include <optional>
#include <string>

namespace gemmet::detail {

/// Empty if the variable is not set, or is set to nothing.
std::optional<std::string> environment_text(const char* name);
/// Throws InvalidArgument unless it is a word such as 1, 0, on or false.
std::optional<bool> environment_flag(const char* name);

/// An append-only log file that an environment variable names. Threads and processes may share it.
class Journal {
 public:
  /// A flag that is on stands for standard error. Throws InvalidArgument if it cannot be opened.
  explicit Journal(const char* variable);

  bool is_on() const { return descriptor_ >= 0; }
  /// Appends a newline. A line that a full disk cuts short is removed, and nothing is thrown.
  /// The first loss is reported on standard error.
  void write(std::string line) const;

 private:
  const char* variable_;
  mutable std::atomic<bool> has_lost_lines_ = false;
  /// Never closed, so that static objects can use it as the process ends.
  int descriptor_ = -1;
};

/// GEMMET_LOG: each planning decision.
const Journal& planning_log();
/// GEMMET_RECORD: each GEMM and convolution.
const Journal& call_record();

}  // namespace gemmet::detail
