#include "families/packing.hpp"

#include <array>

namespace gemmet::detail {
namespace {

using FormatNames = std::array<std::string_view, 7>;

void visit_format(AttributeVisitor& visit, PackedFormat& format, const FormatNames& names) {
  static constexpr std::array<std::string_view, 3> dtypes{"f16", "bf16", "f32"};
  static constexpr std::array<std::string_view, 4> zeros{"middle", "codes", "floats", "offsets"};
  static constexpr std::array<std::string_view, 2> arrangements{"lanes", "fragments"};
  visit(names[0], format.bits);
  if (format.bits == 0) return;
  visit(names[1], format.n);
  visit(names[2], format.depth);
  visit(names[3], format.group);
  visit(names[4], format.scale_dtype, dtypes);
  visit(names[5], format.zeros, zeros);
  visit(names[6], format.arrangement, arrangements);
}

}  // namespace

void Packing::attributes(AttributeVisitor& visit) {
  visit_format(visit, format, {"bits", "n", "depth", "group", "scales", "zeros", "arrangement"});
  visit_format(visit, gate_format,
               {"gate_bits", "gate_n", "gate_depth", "gate_group", "gate_scales", "gate_zeros",
                "gate_arrangement"});
  visit("gate_differs", gate_differs);
  // Only a rewrite makes pieces, and cuts a gate alike, so no stored text has these.
  if (format.tiles_before + format.tiles_after == 0) return;
  visit("tiles_before", format.tiles_before);
  visit("tiles_after", format.tiles_after);
}

}  // namespace gemmet::detail
