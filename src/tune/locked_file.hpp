#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace gemmet::detail {

/// A regular file that is open under an advisory lock. All failures throw std::system_error.
class LockedFile {
 public:
  enum class Mode : bool { read, write };

  /// Writing creates it, and keeps everyone else out. Its folder must exist.
  LockedFile(std::string path, Mode mode);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile();

  std::size_t size() const { return static_cast<std::size_t>(status_.st_size); }
  ino_t inode() const { return status_.st_ino; }
  std::string read(std::size_t offset, std::size_t most_bytes) const;

  /// All of the line or none of it reaches the file, even if the process is killed or the disk is
  /// full. To that end a blank line may come before it.
  void append_line(std::string_view line);
  /// Gives the old contents a new name beside the file, which it returns, and puts `contents` in
  /// their place in one step. Nothing more may be done through this object.
  std::string set_aside_and_replace(std::string_view contents);

 private:
  std::string path_;
  int descriptor_ = -1;
  struct stat status_{};
};

}  // namespace gemmet::detail
