#include "families/packed_operand.hpp"

#include "core/integers.hpp"
#include "lists/csv_record.hpp"
#include "ops/packing/packer.hpp"
#include "tune/packed_sample.hpp"

namespace gemmet::tools {
namespace {

using detail::PackedFormat;
using detail::refuse;

constexpr std::array<std::string_view, 4> zeros_names{"middle", "codes", "floats", "offsets"};
constexpr std::array scale_dtypes{DType::bf16, DType::f16, DType::f32};
/// So that no count of bytes overflows.
constexpr double most_weights = 0x1p56;

PackedFormat listed_format(const CsvRow& row, const Dims& shape) {
  const std::int64_t k = std::min(shape[-1], detail::int32_limit);
  const std::int64_t whole_row = detail::round_up<std::int64_t>(k, detail::packed_block);
  const std::int64_t group = row.number("group", 0, 128);
  const auto choice = [&](std::string_view column, std::span<const std::string_view> names) {
    return row.text(column).empty() ? 0 : row.choice(column, names);
  };
  static constexpr std::array<std::string_view, 2> widths{"4", "8"};
  static constexpr std::array<std::string_view, 3> scale_names{"bf16", "f16", "f32"};
  return {.n = shape[-2],
          .depth = shape[-1],
          .group = group == 0 || group >= k ? whole_row : group,
          .bits = row.choice("bits", widths) == 0 ? 4 : 8,
          .scale_dtype = scale_dtypes.at(choice("scales", scale_names)),
          .zeros = static_cast<detail::Zeros>(choice("zeros", zeros_names))};
}

bool is_reordered(const CsvRow& row) {
  static constexpr std::array<std::string_view, 2> answers{"no", "yes"};
  return !row.text("g_idx").empty() && row.choice("g_idx", answers) == 1;
}

}  // namespace

bool lists_packed_weights(const CsvRow& row) {
  return std::ranges::any_of(std::array{"bits", "group", "zeros", "scales", "g_idx"},
                             [&](const char* column) { return !row.text(column).empty(); });
}

PackedOperand::PackedOperand(const PackedFormat& format, const Dims& shape, bool has_order,
                             unsigned seed, unsigned order_seed)
    : format_(format), shape_(shape), has_order_(has_order), seed_(seed), order_seed_(order_seed) {
  detail::check_bits(format.bits);
  const std::int64_t k = shape[-1];
  if (std::ranges::min(shape) < 1 || format.n != shape[-2]) {
    refuse("n", "weights {} cannot be packed with {} rows", to_string(shape), format.n);
  }
  const double weights = static_cast<double>(matrices()) *
                         (static_cast<double>(format.n) + detail::packed_tile) *
                         (static_cast<double>(format.depth) + detail::packed_block);
  if (format.depth < k || (!has_order && format.depth > k) || format.depth > detail::int32_limit ||
      weights > most_weights) {
    refuse("k", "weights {} cannot be packed to a depth of {}", to_string(shape), format.depth);
  }
  if (has_order && format.group > 0 && format.depth % format.group != 0) {
    refuse("g_idx", "needs groups that are a multiple of 32 and divide {} weights", format.depth);
  }
  if (format.group < 1 || format.group % detail::packed_group_step != 0 ||
      format.group > format.blocks() * detail::packed_block) {
    refuse("group", "must be a multiple of 32 that fits {} weights, not {}", format.depth,
           format.group);
  }
}

PackedOperand::PackedOperand(const CsvRow& row, const Dims& shape, unsigned seed)
    : PackedOperand(listed_format(row, shape), shape, is_reordered(row), seed) {}

std::string PackedOperand::summary() const {
  const std::string_view zeros = zeros_names[static_cast<std::size_t>(format_.zeros)];
  return fmt::format("{} bits /{}{}{}", format_.bits, format_.group,
                     format_.zeros == detail::Zeros::middle ? "" : fmt::format(" {}", zeros),
                     has_order_ ? " g_idx" : "");
}

Fields PackedOperand::fields() const {
  return {{"bits", std::int64_t{format_.bits}},
          {"group", format_.group},
          {"zeros", std::string{zeros_names[static_cast<std::size_t>(format_.zeros)]}},
          {"scales", std::string{to_string(format_.scale_dtype)}},
          {"g_idx", has_order_}};
}

std::size_t PackedOperand::size_bytes() const {
  return matrices() * (format_.bytes() + (has_order_ ? 4 * format_.depth : 0));
}

PackedFormat PackedOperand::format_on(Device device) const {
  PackedFormat format = format_;
  format.arrangement = detail::arrangement_for(device);
  return format;
}

PackedWeights PackedOperand::on(Context& ctx) const {
  const PackedFormat format = format_on(ctx.device());
  sample_ = std::make_shared<detail::PackedSample>(
      format, shape_[-1], has_order_, seed_, order_seed_, detail::PackedSample::Integers::none);
  const std::vector<std::byte> bytes = sample_->bytes();
  detail::PackedState state{format,
                            shape_,
                            std::min(format.group, shape_[-1]),
                            ctx.empty(DType::u8, {matrices(), format.bytes()}),
                            std::nullopt,
                            {}};
  for (std::int64_t matrix = 0; matrix < matrices(); ++matrix) {
    ctx.download(ConstView{bytes}, state.bytes.select(0, matrix));
    std::ranges::copy(sample_->order(), std::back_inserter(state.host_order));
  }
  if (has_order_) state.order = ctx.upload(ConstView{state.host_order, {matrices(), format.depth}});
  return detail::PackedState::wrapped(std::move(state));
}

std::vector<reference::Expected> PackedOperand::weights(std::int64_t output, Device device,
                                                        DType rows) const {
  return sample_->weights(output, device, rows);
}

detail::PackedOperands PackedOperand::without_data(Device device, const PackedOperand* gate) const {
  // Far from the other operands, which are placed from address 0 on.
  const auto unbacked = [&](DType dtype, std::int64_t columns) {
    const Layout layout{dtype, {matrices(), columns}};
    return ConstView{device, reinterpret_cast<const void*>(std::uintptr_t{1} << 62U),
                     layout.span_bytes(), layout};
  };
  const auto order_of = [&](const PackedOperand& one) {
    return one.has_order_ ? std::optional{unbacked(DType::i32, one.format_.depth)} : std::nullopt;
  };
  detail::PackedOperands operands{{{.format = format_on(device), .gate_format = {}}, shape_},
                                  unbacked(DType::u8, format_.bytes())};
  operands.order = order_of(*this);
  if (gate == nullptr) return operands;
  detail::Packing& packing = operands.key.packing;
  packing.gate_format = gate->format_on(device);
  packing.gate_differs = fields_of(packing.gate_format) != fields_of(packing.format) ||
                         gate->has_order_ != has_order_ ||
                         (has_order_ && gate->order_seed_ != order_seed_);
  operands.gate = unbacked(DType::u8, gate->format_.bytes());
  operands.gate_order = order_of(*gate);
  return operands;
}

}  // namespace gemmet::tools
