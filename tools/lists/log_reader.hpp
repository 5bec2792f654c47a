#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "lists/call_outlines.hpp"
#include "lists/findings.hpp"
#include "lists/line_reader.hpp"
#include "lists/logs.hpp"

namespace gemmet::tools {

/// Finds the calls in a log's lines. One that cannot be read is skipped, and the rest are kept.
class LogReader {
 public:
  explicit LogReader(Findings& findings) : findings_(findings) {}

  /// Takes the line if it continues the last: as the next piece of a long line, a command after
  /// a backslash, or a field of YAML. Each line must be offered here first.
  bool extends(const Line& line);
  void take(Line line);
  /// Reads what it holds back in case the next line extends it.
  void flush();

  /// Whether any call was read, even one that gemmet cannot express.
  bool has_calls() const { return has_calls_; }
  /// The first call that could not be read, with its place and the cause.
  const std::optional<std::string>& first_fault() const { return first_fault_; }
  /// They are held back until the end, as the file may yet be refused or turn out to be a list.
  void give_warnings() const;

 private:
  struct Parsed {
    enum class Kind : std::uint8_t { no_call, call, skipped, unreadable };

    Kind kind = Kind::no_call;
    /// How many calls it stands for.
    std::int64_t count = 1;
    /// In the list, for a call.
    std::size_t position = 0;
    std::string reason{};
  };

  void take_piece();
  /// Whether any of them was a call.
  bool take_calls(const Line& line, const std::vector<FoundCall>& calls);
  bool take_call(const FoundCall& found, std::int64_t count, std::int64_t number, Line::End end);
  const Parsed& parse(const FoundCall& found);
  void skip_unreadable(std::int64_t number, std::int64_t count, std::string_view cause);

  Findings& findings_;
  std::optional<Line> held_;
  /// The indent of the held line, if it opens an item of YAML.
  std::optional<std::size_t> item_indent_;
  bool has_calls_ = false;
  bool has_warned_of_nul_ = false;
  /// Logs repeat their calls, and looking one up costs far less than reading it.
  std::unordered_map<std::string, Parsed> cache_;
  std::size_t cache_bytes_ = 0;
  CallOutlines outlines_;
  std::optional<std::string> first_fault_;
  std::int64_t fault_count_ = 0;
  std::string warnings_;
};

}  // namespace gemmet::tools
