#include "tune/store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <map>

#include "core/fork_guard.hpp"
#include "core/text.hpp"
#include "tune/store_title.hpp"

namespace gemmet::detail {
namespace {

/// Millions of entries.
constexpr std::size_t most_file_bytes = std::size_t{1} << 30U;
/// An entry of the highest rank has under 2000.
constexpr std::size_t most_line_bytes = std::size_t{64} << 10U;

bool is_printable(char letter) { return letter >= ' ' && letter <= '~'; }

std::string header() {
  return fmt::format(
      "{}{}\n# device\tlibraries\tproblem\tchoice\tmicroseconds\tthose of the rule's choice",
      store_title, store_format);
}

std::string text_of(const StoreKey& key) {
  std::string text;
  for (const std::string* field : {&key.device, &key.libraries, &key.problem}) {
    if (!text.empty()) text += '\t';
    if (field->empty()) text += '-';
    for (const char letter : *field) text += is_printable(letter) ? letter : '?';
  }
  return text;
}

std::uint32_t next_id() {
  static std::atomic<std::uint32_t> last = 0;
  return ++last;
}

}  // namespace

Store::Store(std::string path, bool is_read_only)
    : path_(std::move(path)), is_read_only_(is_read_only), id_(next_id()) {}

std::shared_ptr<Store> Store::shared(const std::string& path, bool is_read_only) {
  struct Registry {
    std::mutex mutex;
    std::shared_ptr<Store> in_memory = std::make_shared<Store>("", true);
    std::map<std::pair<std::string, bool>, std::weak_ptr<Store>> of_files;
  };
  const ForkGuard guard;
  // Never destroyed, as static Contexts use it.
  static auto* const registry = new Registry;
  if (path.empty()) return registry->in_memory;
  const std::lock_guard lock{registry->mutex};
  std::erase_if(registry->of_files, [](const auto& known) { return known.second.expired(); });
  std::weak_ptr<Store>& known = registry->of_files[{path, is_read_only}];
  std::shared_ptr<Store> store = known.lock();
  if (!store) known = store = std::make_shared<Store>(path, is_read_only);
  return store;
}

void Store::warn(Warnings& warnings, const std::string& message) {
  if (std::ranges::find(warned_, message) != warned_.end()) return;
  warned_.push_back(message);
  warnings.push_back(fmt::format("the tuning store {} {}", path_, message));
}

bool Store::parse_line(std::string_view line) {
  if (is_blank_or_comment(line) || format_in(line) == store_format) return true;
  bool is_text = line.size() <= most_line_bytes;
  for (const char letter : line) is_text &= is_printable(letter) || letter == '\t';
  std::string_view rest = line;
  for (int field = 0; field < 3; ++field) is_text &= !take_until(rest, '\t').empty();
  if (!is_text || rest.empty()) return false;
  const std::string_view key = line.substr(0, line.size() - rest.size() - 1);
  const std::string_view choice = take_until(rest, '\t');
  const std::optional<double> microseconds = number_in<double>(take_until(rest, '\t'));
  std::optional<double> rule_seconds = number_in<double>(rest);
  if (choice.empty() || !microseconds || (!rule_seconds && rest != "-")) return false;
  if (rule_seconds) *rule_seconds *= 1e-6;
  entries_.insert_or_assign(
      std::string{key},
      StoredChoice{std::string{choice}, *microseconds * 1e-6, rule_seconds, true});
  return true;
}

Store::ParseResult Store::parse_lines(std::string_view text, bool keeps_valid_lines) {
  ParseResult parsed;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_trimmed_line(text);
    const bool is_title = format_in(line) == store_format;
    const bool is_valid = parse_line(line);
    if (!is_valid && parsed.damaged_lines++ == 0) {
      parsed.first_damaged_line = number;
    }
    if (keeps_valid_lines && is_valid && !is_title && !line.empty() &&
        !line.starts_with("# device\t")) {
      parsed.valid_lines.append(line).append("\n");
    }
  }
  return parsed;
}

bool Store::catch_up(const LockedFile& file, Warnings& warnings) {
  const std::optional<std::uint64_t> found = format_of(file);
  if (!found) {
    warn(warnings, no_store_message() + ": it is neither read nor written");
    return false;
  }
  if (*found != store_format) {
    warn(warnings,
         fmt::format("has format {}, and this gemmet knows only {}: it is neither read nor written",
                     *found, store_format));
    return false;
  }
  if (file.size() > most_file_bytes) {
    warn(warnings,
         fmt::format("has more than {} bytes: it is neither read nor written", most_file_bytes));
    return false;
  }
  // Writers only add lines, or put a new file in the old one's place. What looks like damage at the
  // end may be a sign that someone else has changed what comes before.
  const bool has_only_grown =
      bytes_read_ > 0 && file.inode() == inode_ && file.size() >= bytes_read_;
  if (!has_only_grown ||
      parse_lines(file.read(bytes_read_, file.size()), false).damaged_lines > 0) {
    const ParseResult parsed = parse_lines(file.read(0, file.size()), false);
    is_damaged_ = parsed.damaged_lines > 0;
    if (is_damaged_) {
      warn(warnings,
           fmt::format(
               "is damaged: {} of its lines cannot be read, from line {} on; the rest are used",
               parsed.damaged_lines, parsed.first_damaged_line));
    }
  }
  inode_ = file.inode();
  bytes_read_ = file.size();
  return true;
}

void Store::refresh(Warnings& warnings, bool file_is_expected) {
  if (path_.empty()) return;
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  try {
    catch_up(LockedFile{path_, LockedFile::Mode::read}, warnings);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::no_such_file_or_directory && !file_is_expected) return;
    warn(warnings, "cannot be read: " + error.code().message());
  }
}

std::optional<StoredChoice> Store::find(const StoreKey& key) const {
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  const auto found = entries_.find(text_of(key));
  return found != entries_.end() ? std::optional{found->second} : std::nullopt;
}

void Store::write(LockedFile& file, const std::string& line, Warnings& warnings) {
  if (!is_damaged_) {
    file.append_line(is_blank(file) ? header() + '\n' + line : line);
    bytes_read_ = file.size();
    return;
  }
  const ParseResult parsed = parse_lines(file.read(0, file.size()), true);
  const std::string aside =
      file.set_aside_and_replace(header() + '\n' + parsed.valid_lines + line + '\n');
  bytes_read_ = 0;
  warn(warnings, "was written anew, and the damaged file is now " + aside);
}

StoredChoice Store::add(const StoreKey& key, StoredChoice entry, Warnings& warnings) {
  const std::string text = text_of(key);
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  const auto choice_in_file = [&] {
    const auto found = entries_.find(text);
    return found != entries_.end() && found->second.is_in_file ? found->second.choice : "";
  };
  entry.is_in_file = false;
  try {
    if (!is_read_only_) {
      const std::string known = choice_in_file();
      std::filesystem::create_directories(std::filesystem::absolute(path_).parent_path());
      LockedFile file{path_, LockedFile::Mode::write};
      if (catch_up(file, warnings)) {
        if (choice_in_file() != known) return entries_.at(text);
        write(file,
              fmt::format(
                  "{}\t{}\t{:.2f}\t{}", text, entry.choice, entry.seconds * 1e6,
                  entry.rule_seconds ? fmt::format("{:.2f}", *entry.rule_seconds * 1e6) : "-"),
              warnings);
        entry.is_in_file = true;
      }
    }
  } catch (const std::system_error& error) {
    warn(warnings, "cannot be written: " + error.code().message());
  }
  return entries_[text] = entry;
}

}  // namespace gemmet::detail
