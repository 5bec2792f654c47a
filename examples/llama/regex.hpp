#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct re_pattern_buffer;  // NOLINT(readability-identifier-naming): Oniguruma's.

/// A regular expression over UTF-8, with Unicode's classes.
class Regex {
 public:
  explicit Regex(const std::string& pattern);

  /// Cuts text into its matches and what lies between them. No piece is empty.
  void split(std::string_view text,
             const std::function<void(std::string_view piece, bool is_match)>& use) const;

 private:
  std::shared_ptr<re_pattern_buffer> compiled_;
};
