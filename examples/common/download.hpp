#pragma once

#include <filesystem>
#include <string>

/// A folder in the user's cache, which is made if it is missing.
std::filesystem::path cache_folder(const std::string& name);

/// Fetches a repository's file with curl, from Hugging Face or from $HF_ENDPOINT, unless `file`
/// exists already. Returns whether it then does.
bool download(const std::string& repository, const std::string& name,
              const std::filesystem::path& file);
