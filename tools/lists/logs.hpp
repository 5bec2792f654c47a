#pragma once

// The formats of calls in programs' logs. A call may stand anywhere in a line, and whatever follows
// it up to the next call is handed to its reader too.

#include <cstdint>
#include <string_view>
#include <vector>

#include "lists/workload_list.hpp"

namespace gemmet::tools {

/// What a call's own text says of whether all of it is there.
enum class Ending : std::uint8_t { whole, cut, unknown };

struct LogFormat {
  /// Every call has this in it.
  std::string_view marker;
  /// Where the call starts whose marker is at `at`, or nowhere if it only mentions one.
  std::size_t (*start)(std::string_view text, std::size_t at);
  /// False if it is no call after all. Throws InvalidArgument for a bad one, and Unsupported, with
  /// `count` set, for one that gemmet cannot express.
  bool (*read)(std::string_view text, WorkloadList::Entry& call);
  Ending (*ending)(std::string_view text);
};

/// cuBLASLt's trace, at CUBLASLT_LOG_LEVEL=2 or more.
extern const LogFormat cublaslt_trace;
/// PyTorch's TunableOp files, tuned or not.
extern const LogFormat tunable_op_file;
extern const LogFormat rocblas_command;
extern const LogFormat rocblas_profile;
extern const LogFormat hipblaslt_command;
extern const LogFormat hipblaslt_profile;
/// GEMMET_RECORD's file.
extern const LogFormat gemmet_record;

struct FoundCall {
  const LogFormat* format;
  std::size_t start;
  /// Up to the next call.
  std::string_view text;
};

/// In their order.
std::vector<FoundCall> find_calls(std::string_view text);

/// How often `uniq -c` saw a line, given what stands before its first call. Else 1.
std::int64_t count_in(std::string_view prefix);

}  // namespace gemmet::tools
