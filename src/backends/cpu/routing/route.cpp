#include <cstring>

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/routing/candidates.hpp"
#include "core/bad_index.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A 1-D output of i32 or i64.
class IndexOutput {
 public:
  IndexOutput(const Operand& operand, std::byte* data)
      : data_(data), stride_(operand.stride(0)), is_wide_(operand.dtype == DType::i64) {}

  void set(std::int64_t at, std::int64_t value) const {
    if (is_wide_) {
      reinterpret_cast<std::int64_t*>(data_)[at * stride_] = value;
    } else {
      reinterpret_cast<std::int32_t*>(data_)[at * stride_] = static_cast<std::int32_t>(value);
    }
  }

 private:
  std::byte* data_;
  std::int64_t stride_;
  bool is_wide_;
};

/// Calls `visit(token, slot, choice)` in row-major order.
template <class Visit>
void for_each_choice(const Operand& operand, const std::byte* data, const Visit& visit) {
  const IndexArray choices{operand, data};
  const std::int64_t top = operand.size(1);
  const std::int64_t tokens = top > 0 ? operand.size(0) : 0;
  const std::int64_t token_stride = operand.stride(0);
  const std::int64_t slot_stride = operand.stride(1);
  for (std::int64_t token = 0; token < tokens; ++token) {
    for (std::int64_t slot = 0; slot < top; ++slot) {
      visit(token, slot, choices[(token * token_stride) + (slot * slot_stride)]);
    }
  }
}

/// One thread: a choice costs nanoseconds, and the row that it makes is then multiplied.
void sort_choices(const RouteProblem& problem, const RouteArguments& arguments) {
  const auto& data = arguments.data;
  const std::int64_t groups = problem.ends.size(0);
  const auto each_choice = [&](const auto& visit) {
    for_each_choice(problem.choices, data.choices, visit);
  };
  each_choice([&](std::int64_t token, std::int64_t slot, std::int64_t group) {
    if (group < groups) return;
    refuse_index(BadIndex::choices, (token * problem.choices.size(1)) + slot, group, 0, groups - 1);
  });

  // A group's entry is its count, then its first row, and once its rows are placed, its end.
  const IndexOutput ends{problem.ends, data.ends};
  const auto exchange = [&, entries = IndexArray{problem.ends, data.ends},
                         stride = problem.ends.stride(0)](std::int64_t group, const auto& next) {
    const std::int64_t old = entries[group * stride];
    ends.set(group, next(old));
    return old;
  };
  const auto plus_one = [](std::int64_t old) { return old + 1; };
  for (std::int64_t group = 0; group < groups; ++group) ends.set(group, 0);
  each_choice([&](std::int64_t /*token*/, std::int64_t /*slot*/, std::int64_t group) {
    if (group >= 0) exchange(group, plus_one);
  });
  std::int64_t left_over = 0;
  for (std::int64_t group = 0; group < groups; ++group) {
    left_over += exchange(group, [first = left_over](std::int64_t /*count*/) { return first; });
  }

  const IndexOutput tokens{problem.tokens, data.tokens};
  const Operand& weights = problem.weights;
  const std::int64_t bytes = bytes_of(weights.dtype);
  each_choice([&](std::int64_t token, std::int64_t slot, std::int64_t group) {
    const std::int64_t row = group >= 0 ? exchange(group, plus_one) : left_over++;
    tokens.set(row, group >= 0 ? token : -1);
    if (!weights) return;
    std::byte* const place = data.row_weights + (row * problem.row_weights.stride(0) * bytes);
    const std::int64_t offset = (token * weights.stride(0)) + (slot * weights.stride(1));
    if (group >= 0) {
      std::memcpy(place, data.weights + (offset * bytes), bytes);
    } else {
      std::memset(place, 0, bytes);
    }
  });
}

}  // namespace

Offer route_by_counting(const RouteProblem& problem, const Planner& /*planner*/) {
  return offer_function<RouteProblem>("counting_sort", [problem](const RouteArguments& arguments) {
    sort_choices(problem, arguments);
  });
}

}  // namespace gemmet::detail::cpu
