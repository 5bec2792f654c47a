#pragma once

// The text of a product or a convolution with nothing left out. Users' files hold it, as the
// store's keys and as recorded calls, so what it says for a problem must never change.

#include <string>
#include <string_view>

#include "plan/problem.hpp"

namespace gemmet::detail {

/// What starts a line of GEMMET_RECORD's file, before the format's number.
inline constexpr std::string_view record_marker = "gemmet-call ";
inline constexpr int record_format = 1;

std::string exact_text(const Problem& problem);
/// Throws InvalidArgument. It does not check that the operands fit one another.
Problem parse_problem(std::string_view text);

std::string_view name_of(Precision precision);
/// Throws InvalidArgument.
Precision parse_precision(std::string_view name);

}  // namespace gemmet::detail
