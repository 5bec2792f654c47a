#include "ops/packed_operands.hpp"

#include "core/dtypes.hpp"

namespace gemmet::detail {

PackedOperands::PackedOperands(const PackedState& state, std::string_view name,
                               const PackedState* gate_state)
    : key{{.format = state.format, .gate_format = {}}, state.shape}, weights(state.bytes) {
  if (state.order) order = *state.order;
  if (gate_state == nullptr) return;
  if (gate_state->shape != state.shape) {
    refuse("packed_gate", "has shape {}, but {} has {}", to_string(gate_state->shape), name,
           to_string(state.shape));
  }
  gate = gate_state->bytes;
  if (gate_state->order) gate_order = *gate_state->order;
  key.packing.gate_format = gate_state->format;
  key.packing.gate_differs = fields_of(gate_state->format) != fields_of(state.format) ||
                             gate_state->host_order != state.host_order;
}

void check_packed_rows(DType rows, std::string_view name, const PackedFormat& format) {
  const bool takes_f32 = format.arrangement == Arrangement::lanes;
  if (is_16_bit_float(rows) || (takes_f32 && rows == DType::f32)) return;
  throw Unsupported(fmt::format("{}: packed weights {} take rows of {}, not {}", name,
                                takes_f32 ? "on the CPU" : "on a GPU",
                                takes_f32 ? "f16, bf16 or f32" : "f16 or bf16", to_string(rows)));
}

}  // namespace gemmet::detail
