#include "reference/grouped_matmul.hpp"

#include "reference/fused_matmul.hpp"
#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

std::int64_t entry_of(const ConstView& indices, std::int64_t at) {
  return static_cast<std::int64_t>(read(indices, {at}).real());
}

/// Stands for an out that is never read.
ConstView stored_as(DType dtype) {
  static constexpr double zero = 0;
  return {Device::cpu(), &zero, sizeof zero, Layout{dtype, {1, 1}}};
}

}  // namespace

GroupedRows::GroupedRows(const ConstView& ends, const std::optional<ConstView>& take,
                         const std::optional<ConstView>& put) {
  std::int64_t row = 0;
  for (std::int64_t group = 0; group < ends.shape()[0]; ++group) {
    for (; row < entry_of(ends, group); ++row) {
      rows_.emplace(put ? entry_of(*put, row) : row,
                    GroupedRow{row, group, take ? entry_of(*take, row) : row});
    }
  }
}

std::vector<GroupedRow> GroupedRows::reaching(std::int64_t row_of_out) const {
  std::vector<GroupedRow> found;
  for (auto [at, end] = rows_.equal_range(row_of_out); at != end; ++at) found.push_back(at->second);
  return found;
}

Expected grouped_element(const GroupedElement& element) {
  if (element.rows.size() == 1 && !element.weight && !element.residual) {
    return element.product(element.rows.front(), stored_as(element.out));
  }
  const DType working = element.input == DType::f64 ? DType::f64 : DType::f32;
  double value = element.residual.value_or(0);
  double size = std::abs(value);
  double error = 0;
  // Multiples of 1/16 add up exactly, in any order, while they are small enough.
  constexpr double sixteenths = 16;
  bool is_exact = is_whole(sixteenths * value);
  for (const GroupedRow& row : element.rows) {
    const Expected product = element.product(row, stored_as(working));
    const double weight = element.weight ? element.weight(row) : 1;
    const double addend = weight * product.value.real();
    value += addend;
    size += std::abs(addend);
    error += std::abs(weight) * product.tolerance;
    is_exact = is_exact && product.tolerance == 0 && is_whole(sixteenths * addend);
  }
  if (element.rows.empty() || (is_exact && sixteenths * size < exact_limit(element.input))) {
    return exactly(value, element.out);
  }
  const auto roundings = static_cast<double>(element.rows.size() + 2);
  error += roundings * format_of(working).roundoff * (size + error);
  const Format stored = format_of(element.out);
  return {value, error + (stored.roundoff * (std::abs(value) + error + stored.least_normal))};
}

Expected GroupedMatmul::product(const GroupedRow& row, std::int64_t column,
                                const ConstView& stored) const {
  const auto addend = [&](const std::optional<ConstView>& bias) -> std::optional<ConstView> {
    if (!bias) return std::nullopt;
    return bias->broadcast_to({groups_, out_.shape()[1]}).select(0, row.group).select(0, column);
  };
  MatmulOptions options{.bias = addend(options_.bias),
                        .activation = options_.activation,
                        .gate_bias = addend(options_.gate_bias)};
  const ConstView token = x_.slice(0, row.token, row.token + 1);
  if (!w_) {
    const auto of_group = [&](const Weights& stack) -> FusedMatmul::Weights {
      if (!stack) return nullptr;
      return [weights = stack(row.group, column)](std::int64_t /*column*/) {
        return std::span{weights};
      };
    };
    return FusedMatmul{token, of_group(packed_), of_group(packed_gate_), stored, options}({0, 0});
  }
  const auto of_group = [&](const ConstView& stack) {
    return stack.select(0, row.group).slice(1, column, column + 1);
  };
  if (options_.gate) options.gate = of_group(*options_.gate);
  return FusedMatmul{token, of_group(*w_), stored, options}({0, 0});
}

Expected GroupedMatmul::operator()(const Dims& index) const {
  GroupedElement element{x_.dtype(), out_.dtype(), rows_.reaching(index[0]),
                         [&](const GroupedRow& row, const ConstView& stored) {
                           return product(row, index[1], stored);
                         }};
  if (const std::optional<ConstView>& weights = options_.row_weights) {
    element.weight = [&](const GroupedRow& row) { return read(*weights, {row.row}).real(); };
  }
  if (options_.residual) element.residual = read(*options_.residual, index).real();
  return grouped_element(element);
}

}  // namespace gemmet::reference
