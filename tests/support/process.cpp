#include "support/process.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <stdexcept>

namespace gemmet::test {
namespace {

class MemoryFile {
 public:
  explicit MemoryFile(const std::string& text = "") {
    if (pwrite(descriptor_, text.data(), text.size(), 0) != std::ssize(text)) {
      throw std::runtime_error("cannot make a file in memory");
    }
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  int descriptor() const { return descriptor_; }
  std::string text() const {
    std::string all(lseek(descriptor_, 0, SEEK_END), '\0');
    all.resize(pread(descriptor_, all.data(), all.size(), 0));
    return all;
  }

 private:
  int descriptor_ = memfd_create("gemmet", MFD_CLOEXEC);
};

}  // namespace

std::string built(const std::string& path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / path;
}

Outcome run_program(const std::vector<std::string>& words, const std::string& input) {
  std::string env = "env";
  std::vector<std::string> owned = words;
  std::vector<char*> arguments{env.data()};
  for (std::string& word : owned) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const std::array files{MemoryFile{input}, MemoryFile{}, MemoryFile{}};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int standard = 0; standard < 3; ++standard) {
    posix_spawn_file_actions_adddup2(&actions, files[standard].descriptor(), standard);
  }
  pid_t child = 0;
  const int error = posix_spawnp(&child, "env", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child) throw std::runtime_error("cannot run env");
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, files[1].text(), files[2].text()};
}

}  // namespace gemmet::test
