#pragma once

// A problem as text, from its family's declaration. Users' files hold the exact form, as the
// store's keys and as recorded calls, so what it says for a tunable problem must never change.

#include <string>
#include <string_view>

#include "plan/problem.hpp"

namespace gemmet::detail {

/// The operation and its operands, for messages.
std::string to_text(const Problem& problem);
/// With nothing left out.
std::string exact_text(const Problem& problem);
/// Fills a blank problem of the right family from its exact text. Throws InvalidArgument. It does
/// not check that the operands fit one another.
void parse_into(Problem& problem, std::string_view text);

}  // namespace gemmet::detail
