#pragma once

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string_view>

namespace gemmet::test {

/// libFuzzer keeps the input of a run that aborts.
inline void require(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << "It does not hold that " << what << '\n';
  std::abort();
}

/// Nothing that a terminal would act on, and nothing that is not UTF-8.
inline void require_text(std::string_view text) {
  const auto is_plain = [](char letter) {
    return letter == '\n' || (letter >= ' ' && letter <= '~');
  };
  require(std::ranges::all_of(text, is_plain), "what is shown is plain text");
}

}  // namespace gemmet::test
