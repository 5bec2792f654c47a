#pragma once

#include <filesystem>
#include <functional>
#include <gemmet/gemmet.hpp>
#include <random>
#include <string>

/// Fills a view on the device with the array of that name.
using Weights = std::function<void(const std::string& name, const gemmet::View& out)>;

/// Those of a folder's model.safetensors, or of its shards.
Weights stored_weights(gemmet::Context& ctx, const std::filesystem::path& folder);
/// Seeded ones, under which a layer's outputs are about as large as its inputs.
Weights random_weights(gemmet::Context& ctx, gemmet::DType dtype);

/// Fills gigabytes at the speed of the device's memory: each row is a different window on one short
/// run of random numbers.
class Noise {
 public:
  Noise(gemmet::Context& ctx, gemmet::DType dtype);
  /// With a mean of 0. out is dense.
  void fill(const gemmet::View& out, double deviation);

 private:
  gemmet::Context& ctx_;
  std::mt19937 engine_;
  gemmet::Tensor numbers_;
};
