#pragma once

// From a call's PackedWeights to its problem's operands and attributes.

#include <tuple>

#include "ops/packed_state.hpp"

namespace gemmet::detail {

inline auto fields_of(const PackedFormat& format) {
  // A caller's weights are never a piece.
  const auto& [n, depth, group, bits, scale_dtype, zeros, arrangement, before, after] = format;
  return std::tie(n, depth, group, bits, scale_dtype, zeros, arrangement);
}

/// What a plan depends on, beside the views. It is a field of an operation's options.
struct PackingKey {
  Packing packing;
  /// `[n, k]` or `[experts, n, k]`, and the gate's too.
  Dims shape;

  auto fields() const {
    const auto& [format, gate_format, gate_differs] = packing;
    return std::tuple_cat(fields_of(format), fields_of(gate_format), std::tie(gate_differs, shape));
  }
};

/// Its views are of the weights. They are those that families/packing.hpp describes.
struct PackedOperands {
  /// Refuses weights that hold nothing, and a gate of another shape. `name` is the weights'.
  PackedOperands(const PackedWeights& given, std::string_view name, const PackedWeights* given_gate)
      : PackedOperands(
            PackedState::of(given, name), name,
            given_gate == nullptr ? nullptr : &PackedState::of(*given_gate, "packed_gate")) {}
  PackedOperands(const PackingKey& own_key, const ConstView& bytes)
      : key(own_key), weights(bytes) {}

  PackingKey key;
  ConstView weights;
  std::optional<ConstView> order;
  std::optional<ConstView> gate;
  std::optional<ConstView> gate_order;

 private:
  PackedOperands(const PackedState& state, std::string_view name, const PackedState* gate_state);
};

/// Throws Unsupported for rows that the weights' device cannot multiply by them.
void check_packed_rows(DType rows, std::string_view name, const PackedFormat& format);

}  // namespace gemmet::detail
