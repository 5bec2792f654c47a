#pragma once

#include <cstdint>
#include <gemmet/export.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace gemmet {

/// The CPU, NVIDIA's GPUs and AMD's.
enum class DeviceKind : std::uint8_t { cpu = 0, cuda = 1, rocm = 2 };

/// Names a device. Naming one that is absent is no error; making a Context on it is.
class GEMMET_API Device {
 public:
  static constexpr Device cpu() noexcept { return {DeviceKind::cpu, 0}; }
  /// The index is the CUDA or HIP device ordinal.
  static constexpr Device cuda(int index = 0) noexcept { return {DeviceKind::cuda, index}; }
  static constexpr Device rocm(int index = 0) noexcept { return {DeviceKind::rocm, index}; }
  /// Reads "cpu", "cuda[:N]" or "rocm[:N]".
  static Device parse(std::string_view text);

  constexpr DeviceKind kind() const noexcept { return kind_; }
  constexpr int index() const noexcept { return index_; }
  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr Device(DeviceKind kind, int index) noexcept : kind_(kind), index_(index) {}
  DeviceKind kind_;
  int index_;
};

/// The form that Device::parse reads.
GEMMET_API std::string to_string(Device device);

/// The devices that a Context can be made on, best first. The CPU is always there, and last.
GEMMET_API std::vector<Device> devices();

}  // namespace gemmet
