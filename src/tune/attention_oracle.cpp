#include "tune/attention_oracle.hpp"

#include <cmath>
#include <numeric>

#include "reference/attention.hpp"
#include "tune/host_operands.hpp"
#include "tune/index_memory.hpp"
#include "tune/samples.hpp"

namespace gemmet::detail {
namespace {

using P = AttentionProblem;

/// In row-major order.
std::vector<std::int64_t> index_values(const P& problem, std::size_t position) {
  const auto count = static_cast<std::size_t>(count_of(problem.operand(position).shape));
  std::vector<std::int64_t> values(count, std::min<std::int64_t>(problem.keys(), INT32_MAX));
  if (position == P::position_of("lengths")) return values;
  std::iota(values.begin(), values.end(), 0);
  if (position == P::position_of("page_table")) {
    std::ranges::shuffle(values, std::minstd_rand{1});
    for (std::int64_t& page : values) page %= std::max<std::int64_t>(problem.k.size(0), 1);
    return values;
  }
  const std::int64_t rows = std::min<std::int64_t>(
      position == P::position_of("query_starts") ? problem.queries() : problem.keys(), INT32_MAX);
  for (std::int64_t& start : values) {
    start = start * rows / std::max<std::int64_t>(problem.sequences(), 1);
  }
  return values;
}

}  // namespace

AttentionOptions options_of(const P& problem) {
  const auto side = [](std::int64_t keys) {
    return keys == P::unbounded ? std::nullopt : std::optional{keys};
  };
  AttentionOptions options;
  options.scale = 1 / std::sqrt(static_cast<double>(problem.head_size()));
  if (problem.has_softcap) options.softcap = 30;
  options.window = {side(problem.before), side(problem.after)};
  // Any other band from the top left is of a square, where the two corners agree.
  if (problem.is_banded() && !problem.from_bottom_right &&
      (problem.after == 0 || problem.keys() == 1)) {
    options.causal = Causal::top_left;
  }
  return options;
}

std::vector<std::byte> valid_indices(const P& problem, std::size_t position) {
  return index_memory(problem.operand(position), [&] { return index_values(problem, position); });
}

AnyValues AttentionOracle::values() const {
  return AnyValues{AttentionValues{options_.scale.value_or(1), options_.softcap.value_or(0)}};
}

std::vector<std::byte> AttentionOracle::contents(std::size_t position) const {
  if (!P::declared_family.roles[position].is(Use::indices)) return {};
  return valid_indices(problem_, position);
}

/// With small integers all scores are 0, so that each result is a mean in which every key counts.
double AttentionOracle::input(std::size_t position, Distribution distribution,
                              double uniform) const {
  if (problem_.operand(position).dtype == DType::u8) return uniform > -0.75 ? 1 : 0;
  if (distribution == Distribution::fractions) {
    return position == P::position_of("q") ? 4 * uniform : uniform;
  }
  return position == P::position_of("v") ? std::round(64 * uniform) : 0;
}

reference::Expected AttentionOracle::expected(const HostOperands& operands, std::size_t position,
                                              const Dims& index) const {
  const auto source = [&](std::size_t of, std::int64_t first = 0) {
    const Operand& operand = problem_.operand(of);
    if (!operand) return std::optional<reference::Source>{};
    return std::optional{reference::Source{
        {operand.dtype, operand.shape, operand.strides},
        [&operands, of, first](std::int64_t offset, std::int64_t stride, std::span<double> line) {
          operands.read(of, first + offset, stride, line);
        }}};
  };
  // One column of v serves.
  const bool is_out = position == P::position_of("out");
  const Operand& v = problem_.v;
  reference::Source column = *source(P::position_of("v"), is_out ? index[3] * v.stride(3) : 0);
  column.layout = {v.dtype, joined(part_of(v.shape, 0, 3), {1}), v.strides};
  const reference::AttentionRow row = reference::attention(
      {*source(P::position_of("q")), *source(P::position_of("k")), column,
       source(P::position_of("mask")), source(P::position_of("sinks")),
       source(P::position_of("lengths")), source(P::position_of("page_table")),
       source(P::position_of("query_starts")), source(P::position_of("key_starts"))},
      options_, index);
  return is_out ? row.out.front() : row.logsumexp;
}

double AttentionOracle::cost() const {
  return static_cast<double>(problem_.keys()) * static_cast<double>(problem_.head_size());
}

/// A NaN in the last value, which a causal mask hides from all but the last query.
std::vector<Probe> AttentionOracle::probes(const HostOperands& /*operands*/,
                                           std::span<const Dims> /*sampled*/) const {
  if (problem_.page_table || problem_.key_starts) return {};
  const std::int64_t last = problem_.queries() - 1;
  return {{P::position_of("v"),
           (problem_.keys() - 1) * problem_.v.stride(2),
           std::nan(""),
           {{0, 0, last, 0},
            {0, 0, std::max<std::int64_t>(last - 1, 0), 0},
            {0, 0, last, problem_.value_size() - 1}}}};
}

}  // namespace gemmet::detail
