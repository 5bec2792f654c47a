#include "tune/locked_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

namespace gemmet::detail {
namespace {

/// The kernel copies a write page by page, and a signal or a full disk stops it only between them.
constexpr std::size_t page_bytes = 4096;

[[noreturn]] void fail(int code = errno) { throw std::system_error(code, std::generic_category()); }

void write_all(int descriptor, std::string_view text, std::size_t offset) {
  // Passing this limit would end the process by a signal.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + text.size() > limit.rlim_cur) fail(EFBIG);
  while (!text.empty()) {
    const ssize_t written =
        pwrite(descriptor, text.data(), text.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail();
    text.remove_prefix(static_cast<std::size_t>(written));
    offset += static_cast<std::size_t>(written);
  }
  if (fdatasync(descriptor) != 0) fail();
}

/// Leaves no file if it fails.
void write_new_file(const std::string& path, std::string_view contents, mode_t mode) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) fail();
  try {
    fchmod(descriptor, mode & 0777U);
    write_all(descriptor, contents, 0);
  } catch (...) {
    close(descriptor);
    unlink(path.c_str());
    throw;
  }
  close(descriptor);
}

}  // namespace

LockedFile::LockedFile(std::string path, Mode mode) : path_(std::move(path)) {
  const bool writes = mode == Mode::write;
  while (true) {
    // Without O_NONBLOCK, opening a pipe would wait for its other end.
    descriptor_ =
        open(path_.c_str(), (writes ? O_RDWR | O_CREAT : O_RDONLY) | O_CLOEXEC | O_NONBLOCK, 0666);
    if (descriptor_ < 0) fail();
    int error = flock(descriptor_, writes ? LOCK_EX : LOCK_SH) == 0 ? 0 : errno;
    // Where there are no locks there are no writers either.
    if (!writes && error != EINTR) error = 0;
    if (error == 0 && fstat(descriptor_, &status_) != 0) error = errno;
    if (error == 0 && !S_ISREG(status_.st_mode)) error = S_ISDIR(status_.st_mode) ? EISDIR : EINVAL;
    // The lock's last holder may have put another file in this one's place.
    struct stat named{};
    if (error == 0 && stat(path_.c_str(), &named) == 0 && named.st_ino == status_.st_ino) return;
    close(descriptor_);
    if (error != 0 && error != EINTR) fail(error);
  }
}

LockedFile::~LockedFile() {
  flock(descriptor_, LOCK_UN);  // Closing would not do, if a forked child has the descriptor too.
  close(descriptor_);
}

std::string LockedFile::read(std::size_t offset, std::size_t most_bytes) const {
  std::string text(std::min(most_bytes, size() - offset), '\0');
  std::size_t done = 0;
  while (done < text.size()) {
    const ssize_t got =
        pread(descriptor_, &text[done], text.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail();
    done += static_cast<std::size_t>(std::max<ssize_t>(got, 0));
  }
  text.resize(done);
  return text;
}

void LockedFile::append_line(std::string_view line) {
  std::string text = size() > 0 && read(size() - 1, 1) != "\n" ? "\n" : "";
  const std::size_t room = page_bytes - ((size() + text.size()) % page_bytes);
  if (line.size() + 1 > room) text += std::string(room - 1, ' ') + '\n';
  text.append(line).append("\n");
  try {
    write_all(descriptor_, text, size());
  } catch (...) {
    [[maybe_unused]] const int status = ftruncate(descriptor_, status_.st_size);
    throw;
  }
  status_.st_size += std::ssize(text);
}

std::string LockedFile::set_aside_and_replace(std::string_view contents) {
  // A symbolic link stays one.
  const std::string target = std::filesystem::canonical(path_);
  const std::string draft = target + ".gemmet-draft";
  unlink(draft.c_str());  // A killed writer's. The lock keeps living ones out.
  write_new_file(draft, contents, status_.st_mode);
  try {
    std::string aside = target + ".damaged";
    for (int number = 2; std::filesystem::exists(std::filesystem::symlink_status(aside));
         ++number) {
      aside = fmt::format("{}.damaged.{}", target, number);
    }
    if (link(target.c_str(), aside.c_str()) != 0) {
      write_new_file(aside, read(0, size()), status_.st_mode);
    }
    std::filesystem::rename(draft, target);
    return aside;
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace gemmet::detail
