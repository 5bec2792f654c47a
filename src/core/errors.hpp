#pragma once

#include <fmt/core.h>

#include <gemmet/error.hpp>
#include <string_view>
#include <utility>

namespace gemmet::detail {

/// Throws InvalidArgument with "argument: message".
template <class... Values>
[[noreturn, gnu::cold]] void refuse(std::string_view argument,
                                    fmt::format_string<Values...> message, Values&&... values) {
  throw InvalidArgument(
      fmt::format("{}: {}", argument, fmt::format(message, std::forward<Values>(values)...)));
}

}  // namespace gemmet::detail
