#pragma once

#include <filesystem>
#include <gemmet/gemmet.hpp>
#include <map>
#include <string>
#include <vector>

/// The floating-point arrays of a safetensors file, in host memory.
class Safetensors {
 public:
  explicit Safetensors(std::filesystem::path file);
  Safetensors(const Safetensors&) = delete;
  Safetensors& operator=(const Safetensors&) = delete;

  const gemmet::ConstView& at(const std::string& name) const;

 private:
  void read();

  std::filesystem::path file_;
  std::vector<char> bytes_;
  std::map<std::string, gemmet::ConstView> arrays_;
};
