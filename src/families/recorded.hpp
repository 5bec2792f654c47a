#pragma once

// The lines of GEMMET_RECORD's file, which holds the problems of every tunable family.

#include <gemmet/precision.hpp>
#include <memory>
#include <string_view>

#include "plan/problem.hpp"

namespace gemmet::detail {

/// What starts a line, before the format's number and the problem's exact text.
inline constexpr std::string_view record_marker = "gemmet-call ";
inline constexpr int record_format = 1;

/// Throws InvalidArgument. It does not check that the operands fit one another.
std::unique_ptr<Problem> parse_problem(std::string_view text);
/// Throws InvalidArgument.
Precision parse_precision(std::string_view name);

/// Whether it is a convolution or one of its gradients, whose plans may call cuDNN or oneDNN.
bool is_convolution(const Problem& problem);

}  // namespace gemmet::detail
