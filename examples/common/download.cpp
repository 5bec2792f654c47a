#include "common/download.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <vector>

namespace fs = std::filesystem;

namespace {

std::string variable(const char* name, const std::string& otherwise) {
  const char* const value = secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool succeeds(std::vector<std::string> command) {
  std::vector<char*> words(command.size() + 1);
  for (std::size_t index = 0; index < command.size(); ++index) words[index] = command[index].data();
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

fs::path cache_folder(const std::string& name) {
  fs::path folder =
      variable("XDG_CACHE_HOME", variable("HOME", ".") + "/.cache") + "/gemmet/" + name;
  fs::create_directories(folder);
  return folder;
}

bool download(const std::string& repository, const std::string& name, const fs::path& file) {
  if (fs::exists(file)) return true;
  const std::string url = variable("HF_ENDPOINT", "https://huggingface.co") + '/' + repository +
                          "/resolve/main/" + name;
  // The file appears atomically, by a rename.
  const std::string partial = file.string() + '.' + std::to_string(getpid());
  std::cerr << "Downloading " << url << '\n';
  if (succeeds({"curl", "--fail", "--location", "--silent", "--show-error", "--connect-timeout",
                "20", "--speed-time", "60", "--output", partial, "--url", url})) {
    fs::rename(partial, file);
  }
  fs::remove(partial);
  return fs::exists(file);
}
