#pragma once

#include <cstdint>
#include <gemmet/packed_weights.hpp>
#include <gemmet/view.hpp>
#include <optional>
#include <vector>

namespace gemmet::tools {

/// The distribution of an input's random values.
enum class Values : std::uint8_t {
  /// Uniform in -1 to 1, or -8 to 8 for integers.
  either_sign,
  /// Uniform in 1/8 to 17/8, or 1 to 17 for integers: for a divisor, say.
  positive
};

/// An operand that has no memory yet.
struct OperandSpec {
  Layout layout;
  bool conjugate = false;
  Values values = Values::either_sign;
};

inline std::optional<OperandSpec> only_if(bool is_present, const Layout& layout) {
  return is_present ? std::optional{OperandSpec{layout}} : std::nullopt;
}

struct OperandSpecs {
  /// By the family's own numbering. An optional input that the call leaves out is empty.
  std::vector<std::optional<OperandSpec>> inputs;
  OperandSpec out;
  /// The position of the input that, if present, holds out's initial values.
  std::optional<std::size_t> initial = std::nullopt;
  /// Elements from an aligned address to each operand.
  std::int64_t offset = 0;
  /// The size of the workload's packed weights.
  std::size_t packed_bytes = 0;
};

/// The views of one call.
struct Operands {
  /// As in OperandSpecs.
  std::vector<std::optional<ConstView>> inputs;
  View out;
  /// What out holds beforehand, for a call that reads it.
  std::optional<ConstView> initial = std::nullopt;
  /// Empty on the host, and where there is no data.
  std::vector<PackedWeights> packed{};

  /// An input that is present.
  const ConstView& operator[](std::size_t position) const { return *inputs[position]; }
};

/// A workload's data.
struct Trial {
  /// Copies at different addresses, enough to overflow the device's cache when used in turn.
  std::vector<Operands> sets;
  /// The inputs of the first set, on the host. Its out is only a shape.
  Operands on_host;
};

}  // namespace gemmet::tools
