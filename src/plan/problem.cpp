#include "plan/problem.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {

bool Window::has_padding() const {
  return std::ranges::any_of(
      axes, [](const WindowAxis& axis) { return axis.before != 0 || axis.after != 0; });
}

WindowLists lists_of(const Problem& problem) {
  WindowLists lists;
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    lists.stride.push_back(axis.stride);
    lists.dilation.push_back(axis.dilation);
    lists.before.push_back(axis.before);
    lists.after.push_back(axis.after);
  }
  return lists;
}

PerSlot<std::int64_t> strides_along(const Problem& problem, int dim) {
  PerSlot<std::int64_t> strides;
  for (const Slot slot : all_slots) strides[slot] = problem[slot] ? problem[slot].stride(dim) : 0;
  return strides;
}

void permute(Problem& problem, const Dims& order) {
  for (const Slot slot : all_slots) {
    Operand& operand = problem[slot];
    if (!operand) continue;
    operand.shape = permuted(operand.shape, order);
    operand.strides = permuted(operand.strides, order);
  }
}

std::optional<int> transposed_dimension(const Problem& problem) {
  const Operand& source = problem.a;
  if (!source || source.stride(-1) == 1) return std::nullopt;
  for (int dim = 0; dim + 1 < source.rank(); ++dim) {
    if (source.strides[dim] == 1) return dim;
  }
  return std::nullopt;
}

std::size_t hash_of(const Problem& problem) {
  std::uint64_t hash = static_cast<std::uint64_t>(problem.kind) +
                       (static_cast<std::uint64_t>(problem.routine) << 8U) +
                       problem.workspace_limit;
  const auto mix = [&hash](std::int64_t high, std::int64_t low) {
    const std::uint64_t word =
        std::rotl(static_cast<std::uint64_t>(high), 32) ^ static_cast<std::uint64_t>(low);
    hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15U;
  };
  for (const Slot slot : all_slots) {
    const Operand& operand = problem[slot];
    if (!operand) continue;
    mix(static_cast<std::int64_t>(operand.dtype), operand.alignment);
    for (int dim = 0; dim < operand.rank(); ++dim) mix(operand.shape[dim], operand.strides[dim]);
  }
  // Adding 0 turns -0 into 0, which it equals.
  const double parameter = problem.formula.activation.parameter() + 0.0;
  mix(std::bit_cast<std::int64_t>(parameter),
      static_cast<std::int64_t>(problem.formula.activation.kind()));
  if (problem.kind == Kind::conv) {
    for (const WindowAxis& axis : problem.window.axes) mix(axis.before, axis.dilation);
  }
  return hash ^ (hash >> 32U);
}

const char* name_of(Kind kind) {
  constexpr std::array names{"copy",       "fill",     "epilogue",  "matmul",  "scaled_matmul",
                             "conv",       "vector",   "syrk",      "trsm",    "copy_triangle",
                             "activate",   "max_pool", "avg_pool",  "softmax", "log_softmax",
                             "layer_norm", "rms_norm", "batch_norm"};
  return names[static_cast<std::size_t>(kind)];
}

std::string to_text(const Problem& problem) {
  constexpr PerSlot<const char*> names{"a", "b", "bias", "residual", "out", "c", "d"};
  std::string text{name_of(problem.kind)};
  for (const Slot slot : all_slots) {
    const Operand& operand = problem[slot];
    if (!operand) continue;
    text += fmt::format(" {}={}{}:{}", names[slot], to_string(operand.dtype),
                        to_string(operand.shape), to_string(operand.strides));
  }
  return text;
}

double distinct_bytes(const Operand& operand) {
  if (!operand) return 0;
  std::int64_t bytes = bytes_of(operand.dtype);
  for (int dim = 0; dim < operand.rank(); ++dim) {
    if (operand.strides[dim] != 0) bytes *= operand.shape[dim];
  }
  return static_cast<double>(bytes);
}

double operation_count(const Problem& problem) {
  const std::int64_t terms = problem.kind == Kind::conv
                                 ? count_of(problem.b.shape) / problem.b.size(0)
                                 : problem.a.size(-1);
  return 2 * static_cast<double>(terms) * static_cast<double>(count_of(problem.out.shape));
}

bool exceeds_int32(const Problem& problem) {
  return std::ranges::any_of(all_slots, [&](Slot slot) {
    const Operand& operand = problem[slot];
    if (!operand) return false;
    const Reach reach = reach_of(operand.shape, operand.strides);
    return std::max(count_of(operand.shape), reach.highest - reach.lowest + 1) > int32_limit;
  });
}

}  // namespace gemmet::detail
