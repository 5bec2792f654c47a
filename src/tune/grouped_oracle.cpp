#include "tune/grouped_oracle.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "reference/fused_matmul.hpp"
#include "tune/index_memory.hpp"

namespace gemmet::detail {
namespace {

using Grouped = GroupedMatmulProblem;

/// Every token comes equally often.
std::vector<std::int64_t> shuffled_tokens(std::int64_t rows, std::int64_t tokens) {
  std::vector<std::int64_t> all(rows);
  for (std::int64_t row = 0; row < rows; ++row) all[row] = row % tokens;
  std::ranges::shuffle(all, std::minstd_rand{1});
  return all;
}

reference::GroupedRows rows_of(const Grouped& problem) {
  std::vector<std::vector<std::byte>> storage;
  const auto view = [&](std::size_t position) -> std::optional<ConstView> {
    const Operand& list = problem.operand(position);
    if (!list) return std::nullopt;
    const std::vector<std::byte>& memory = storage.emplace_back(valid_indices(problem, position));
    return ConstView{Device::cpu(), memory.data(), memory.size(),
                     Layout{list.dtype, list.shape, list.strides},
                     -reach_of(list.shape, list.strides).lowest};
  };
  return {*view(Grouped::position_of("ends")), view(Grouped::position_of("take")),
          view(Grouped::position_of("put"))};
}

}  // namespace

/// Each row picks a group at random, by log-normal popularities.
std::vector<std::int64_t> uneven_ends(std::int64_t groups, std::int64_t rows) {
  std::mt19937 generator{1};
  std::lognormal_distribution<double> popularity{0, 0.5};
  std::vector<double> shares(groups);
  for (double& share : shares) share = popularity(generator);
  double rest = std::reduce(shares.begin(), shares.end());
  std::vector<std::int64_t> ends;
  std::int64_t end = 0;
  for (const double share : shares) {
    const double chance = share < rest ? share / rest : 1;
    end += std::binomial_distribution<std::int64_t>{rows - end, chance}(generator);
    ends.push_back(end);
    rest -= share;
  }
  ends.back() = rows;
  return ends;
}

std::vector<std::byte> valid_indices(const Grouped& problem, std::size_t position) {
  // The reference keeps an entry for each row.
  if (problem.rows() > 1 << 24) throw OutOfMemory("its rows are too many to make up");
  return index_memory(problem.operand(position), [&] {
    if (position == Grouped::position_of("ends")) {
      return uneven_ends(problem.groups(), problem.rows());
    }
    const Operand& indexed = position == Grouped::position_of("take") ? problem.x : problem.out;
    return shuffled_tokens(problem.rows(), std::max<std::int64_t>(indexed.size(0), 1));
  });
}

GroupedOracle::GroupedOracle(const Grouped& problem, Device device)
    : problem_(problem), device_(device), rows_(rows_of(problem)) {
  if (!is_packed(problem)) return;
  const Packing& packing = problem.packing;
  w_.emplace(packing.format, problem.x.size(1), problem.order.present, 0);
  if (!problem.gate) return;
  gate_.emplace(packing.gate_format, problem.x.size(1), problem.gate_order.present, 1,
                packing.gate_differs ? 1 : 0);
}

std::vector<std::byte> GroupedOracle::contents(std::size_t position) const {
  if (Grouped::declared_family.roles[position].is(Use::indices)) {
    return valid_indices(problem_, position);
  }
  if (!w_) return {};
  switch (position) {
    case Grouped::position_of("w"): return w_->bytes();
    case Grouped::position_of("order"): return w_->order_bytes();
    case Grouped::position_of("gate"): return gate_->bytes();
    case Grouped::position_of("gate_order"): return gate_->order_bytes();
    default: return {};
  }
}

double GroupedOracle::input(std::size_t /*position*/, Distribution distribution,
                            double uniform) const {
  return small_input(distribution, uniform);
}

reference::Expected GroupedOracle::product(const HostOperands& operands,
                                           const reference::GroupedRow& row, std::int64_t column,
                                           const ConstView& stored) const {
  const Operand& x = problem_.x;
  const std::int64_t k = x.size(1);
  std::vector<std::byte> token;
  for (std::int64_t i = 0; i < k; ++i) {
    const std::byte* const element =
        operands.element(Grouped::position_of("x"), offset_of({row.token, i}, x.strides));
    token.insert(token.end(), element, element + bytes_of(x.dtype));
  }
  const auto weights_at =
      [&](std::size_t position,
          const std::optional<PackedSample>& sample) -> reference::FusedMatmul::Weights {
    const Operand& stack = problem_.operand(position);
    if (!stack) return nullptr;
    std::vector<reference::Expected> weights;
    if (sample) {
      weights = sample->weights(column, device_, x.dtype);
    } else {
      std::vector<double> line(k);
      operands.read(position, offset_of({row.group, 0, column}, stack.strides), stack.stride(1),
                    line);
      for (const double weight : line) weights.push_back({weight});
    }
    return [weights](std::int64_t /*column*/) { return std::span{weights}; };
  };
  const Dims place{row.group, column};
  const MatmulOptions options{
      .bias = operands.view_at(Grouped::position_of("bias"), place),
      .activation = problem_.activation,
      .gate_bias = operands.view_at(Grouped::position_of("gate_bias"), place)};
  return reference::FusedMatmul{
      host_matrix(token.data(), x, 1, k), weights_at(Grouped::position_of("w"), w_),
      weights_at(Grouped::position_of("gate"), gate_), stored, options}({0, 0});
}

reference::Expected GroupedOracle::expected(const HostOperands& operands, std::size_t /*position*/,
                                            const Dims& index) const {
  const auto number_at = [&](std::size_t position, const Dims& at) {
    return reference::read(*operands.view_at(position, at), {0, 0}).real();
  };
  reference::GroupedElement element{problem_.x.dtype, problem_.out.dtype, rows_.reaching(index[0]),
                                    [&](const reference::GroupedRow& row, const ConstView& stored) {
                                      return product(operands, row, index[1], stored);
                                    }};
  if (problem_.row_weights) {
    element.weight = [&](const reference::GroupedRow& row) {
      return number_at(Grouped::position_of("row_weights"), {row.row});
    };
  }
  if (problem_.residual) element.residual = number_at(Grouped::position_of("residual"), index);
  return grouped_element(element);
}

double GroupedOracle::cost() const {
  const double rows_each = std::max(
      1.0, static_cast<double>(problem_.rows()) / static_cast<double>(problem_.out.size(0)));
  return 4 * rows_each * static_cast<double>(problem_.x.size(1));
}

/// NaN in a row of x that reaches the first sample, and must not reach the next row of out.
std::vector<Probe> GroupedOracle::probes(const HostOperands& /*operands*/,
                                         std::span<const Dims> sampled) const {
  const Dims& index = sampled.front();
  const std::vector<reference::GroupedRow> rows = rows_.reaching(index[0]);
  if (rows.empty()) return {};
  const Dims below{std::min(index[0] + 1, problem_.out.size(0) - 1), index[1]};
  return {{Grouped::position_of("x"),
           rows.front().token * problem_.x.stride(0),
           std::nan(""),
           {index, below}}};
}

}  // namespace gemmet::detail
