#pragma once

#include <filesystem>
#include <optional>
#include <string>

/// How an instruct model expects to be asked. A folder's chat template is a program in Jinja, which
/// is not run: ChatML and Llama 3's format are recognised in it, and any other is refused.
struct ChatFormat {
  /// Empty for a base model, which has no template.
  static std::optional<ChatFormat> read(const std::filesystem::path& folder);

  /// One turn of the user's, and the opening of the assistant's.
  std::string ask(std::string question) const;

  std::string before;
  std::string after;
  bool trims = false;
};
