#pragma once

// The first line of a store, which tells it from every other file.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tune/locked_file.hpp"

namespace gemmet::detail {

/// The number of a format follows it.
inline constexpr std::string_view store_title = "gemmet tuning store, format ";
inline constexpr std::uint64_t store_format = 1;

/// Editors add byte-order marks, carriage returns and spaces.
std::string_view take_trimmed_line(std::string_view& text);
bool is_blank_or_comment(std::string_view line);
/// Empty unless the line is a title.
std::optional<std::uint64_t> format_in(std::string_view line);

/// Whether it has nothing to lose, so that it may become a store.
bool is_blank(const LockedFile& file);
/// That of the first line that is not blank or a comment, or this release's if the file is blank.
/// Empty if it is no store. Entries alone prove nothing: a list with tabs looks the same.
std::optional<std::uint64_t> format_of(const LockedFile& file);
/// Follows the file's name.
std::string no_store_message();
/// Throws InvalidArgument if there is something at the path, and it is no store.
void refuse_if_no_store(const std::string& path);

}  // namespace gemmet::detail
