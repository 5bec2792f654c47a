#pragma once

#include <filesystem>
#include <gemmet/gemmet.hpp>
#include <map>
#include <string>

/// The floating-point arrays of a safetensors file, or of all the shards that a
/// `.safetensors.index.json` names. The headers are read and checked at once.
class Safetensors {
 public:
  explicit Safetensors(std::filesystem::path file);

  /// Reads one array into host memory.
  gemmet::Tensor read(const std::string& name) const;
  std::size_t size() const { return places_.size(); }

 private:
  struct Place {
    std::filesystem::path file;
    std::uint64_t offset;
    gemmet::Layout layout;
  };

  void read_header(const std::filesystem::path& file);

  std::filesystem::path file_;
  std::map<std::string, Place> places_;
};

/// Writes arrays of f32 that are dense and on the host. A failure leaves `file` as it was.
void write_safetensors(const std::filesystem::path& file,
                       const std::map<std::string, gemmet::ConstView>& arrays);
