#pragma once

// Readers of single calls in programs' logs. Each returns false for a line that is not of its
// format. It throws InvalidArgument for a bad one, and Unsupported, with `count` set, for a call
// that gemmet cannot express.

#include <string_view>

#include "lists/workload.hpp"

namespace gemmet::tools {

/// cuBLASLt's trace, at CUBLASLT_LOG_LEVEL=2 or more.
bool read_cublaslt_call(std::string_view line, WorkloadList::Entry& call);
/// PyTorch's TunableOp files, tuned or not.
bool read_tunable_op(std::string_view line, WorkloadList::Entry& call);
/// A rocblas-bench command.
bool read_rocblas_command(std::string_view line, WorkloadList::Entry& call);
/// One item of rocBLAS's YAML, which may have several lines.
bool read_rocblas_item(std::string_view item, WorkloadList::Entry& call);
bool may_be_rocblas_item(std::string_view text);
/// A line of GEMMET_RECORD's file.
bool read_recorded_call(std::string_view line, WorkloadList::Entry& call);

}  // namespace gemmet::tools
