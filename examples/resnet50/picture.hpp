#pragma once

#include <filesystem>
#include <gemmet/gemmet.hpp>
#include <vector>

/// JPEGs and PNGs, resized, cropped and normalised as timm does for this model: `[N, 3, 224, 224]`
/// in f32 on the host.
gemmet::Tensor load_pictures(const std::vector<std::filesystem::path>& files);
