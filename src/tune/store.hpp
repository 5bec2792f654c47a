#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tune/locked_file.hpp"

namespace gemmet::detail {

struct StoreKey {
  std::string device;
  std::string libraries;
  std::string problem;
};

struct StoredChoice {
  std::string choice;
  double seconds = 0;
  /// Empty if the rule's choice was dropped.
  std::optional<double> rule_seconds = std::nullopt;
  /// False for one that this process alone knows.
  bool is_in_file = false;
};

using Warnings = std::vector<std::string>;

/// Tuned choices, in memory and perhaps in a file that many processes share, in the format of
/// docs/tuning.md. Threads may share it. What is wrong with the file is a warning, given once.
/// A file that is no store is left as it is.
class Store {
 public:
  /// With no path, it is in memory alone.
  Store(std::string path, bool is_read_only);

  /// The same object for all who use that file in that way at the same time.
  static std::shared_ptr<Store> shared(const std::string& path, bool is_read_only);

  /// Never 0, and never the same for two stores.
  std::uint32_t id() const { return id_; }
  /// Reads what has been added to the file since it was last read.
  void refresh(Warnings& warnings, bool file_is_expected = false);
  std::optional<StoredChoice> find(const StoreKey& key) const;
  /// Returns the entry now in effect: another writer's, if that came since it was last read.
  StoredChoice add(const StoreKey& key, StoredChoice entry, Warnings& warnings);

 private:
  struct ParseResult {
    std::size_t damaged_lines = 0;
    /// Counted from the start of what was read.
    std::size_t first_damaged_line = 0;
    std::string valid_lines;
  };

  /// Returns whether this release may read and write the file.
  bool catch_up(const LockedFile& file, Warnings& warnings);
  ParseResult parse_lines(std::string_view text, bool keeps_valid_lines);
  bool parse_line(std::string_view line);
  void write(LockedFile& file, const std::string& line, Warnings& warnings);
  void warn(Warnings& warnings, const std::string& message);

  const std::string path_;
  const bool is_read_only_;
  const std::uint32_t id_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, StoredChoice> entries_;
  ino_t inode_ = 0;
  std::size_t bytes_read_ = 0;
  bool is_damaged_ = false;
  Warnings warned_;
};

}  // namespace gemmet::detail
