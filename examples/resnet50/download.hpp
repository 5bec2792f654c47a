#pragma once

#include <filesystem>

/// The folder in the user's cache that has model.safetensors and, if available, labels.json.
/// Missing files are first fetched with curl, from Hugging Face or from $HF_ENDPOINT.
std::filesystem::path downloaded_model();
