#include "core/journal.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "core/errors.hpp"
#include "core/fork_guard.hpp"

namespace gemmet::detail {
namespace {

std::optional<bool> flag_in(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (text == "1" || text == "on" || text == "true" || text == "yes") return true;
  if (text == "0" || text == "off" || text == "false" || text == "no") return false;
  return std::nullopt;
}

}  // namespace

std::optional<std::string> environment_text(const char* name) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): it is only read.
  return text != nullptr && *text != '\0' ? std::optional<std::string>{text} : std::nullopt;
}

std::optional<bool> environment_flag(const char* name) {
  const std::optional<std::string> text = environment_text(name);
  if (!text) return std::nullopt;
  if (const std::optional<bool> flag = flag_in(*text)) return flag;
  refuse(name, "must be 1 or 0, not '{}'", *text);
}

Journal::Journal(const char* variable) : variable_(variable) {
  const std::optional<std::string> text = environment_text(variable);
  if (!text) return;
  if (const std::optional<bool> flag = flag_in(*text)) {
    descriptor_ = *flag ? STDERR_FILENO : -1;
    return;
  }
  descriptor_ = open(text->c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse(variable, "{}: {}", *text, std::generic_category().message(errno));
}

void Journal::write(std::string line) const {
  line += '\n';
  const ssize_t written = ::write(descriptor_, line.data(), line.size());
  if (written == std::ssize(line) || !is_on() || descriptor_ == STDERR_FILENO) return;
  const int cause = written < 0 ? errno : ENOSPC;
  if (written > 0) {
    const off_t end = lseek(descriptor_, 0, SEEK_CUR);
    [[maybe_unused]] const int status = ftruncate(descriptor_, end - written);
  }
  if (has_lost_lines_.exchange(true)) return;
  const std::string warning = fmt::format("gemmet: warning: the file of {} will lack lines: {}\n",
                                          variable_, std::generic_category().message(cause));
  static_cast<void>(std::fputs(warning.c_str(), stderr));
}

const Journal& planning_log() {
  const ForkGuard guard;
  static const Journal log{"GEMMET_LOG"};
  return log;
}

const Journal& call_record() {
  const ForkGuard guard;
  static const Journal record{"GEMMET_RECORD"};
  return record;
}

}  // namespace gemmet::detail
