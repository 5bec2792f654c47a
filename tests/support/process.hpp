#pragma once

#include <string>
#include <vector>

namespace gemmet::test {

struct Outcome {
  /// The exit status, or -1 if a signal ended the program.
  int status;
  std::string out;
  std::string err;
};

/// A path under the build folder that this test program is in, such as "bin/gemmet".
std::string built(const std::string& path);

/// Runs `words` through env(1), so they may start with NAME=VALUE.
Outcome run_program(const std::vector<std::string>& words, const std::string& input = "");

}  // namespace gemmet::test
