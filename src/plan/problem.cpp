#include "plan/problem.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/key.hpp"

namespace gemmet::detail {

double distinct_bytes(const Operand& operand) {
  if (!operand) return 0;
  std::int64_t bytes = bytes_of(operand.dtype);
  for (int dim = 0; dim < operand.rank(); ++dim) {
    if (operand.strides[dim] != 0) bytes *= operand.shape[dim];
  }
  return static_cast<double>(bytes);
}

void unsqueeze(Operand& operand, int dim) {
  if (!operand) return;
  const auto with = [dim](const Dims& dims, std::int64_t value) {
    return joined(joined(part_of(dims, 0, dim), {value}), part_of(dims, dim, dims.size()));
  };
  operand.shape = with(operand.shape, 1);
  operand.strides = with(operand.strides, 0);
}

void Problem::normalise() {
  for_each_operand(*this, [](Operand& operand) {
    for (int dim = 0; dim < operand.rank(); ++dim) {
      if (operand.shape[dim] == 1) operand.strides[dim] = 0;
    }
  });
  simplify();
}

bool operator==(const Problem& left, const Problem& right) {
  return std::ranges::equal(Key{left}.words(), Key{right}.words());
}

void permute(Problem& problem, const Dims& order) {
  for_each_operand(problem, [&](Operand& operand) {
    operand.shape = permuted(operand.shape, order);
    operand.strides = permuted(operand.strides, order);
  });
}

bool exceeds_int32(const Problem& problem) {
  bool exceeds = false;
  for_each_operand(problem, [&](const Operand& operand) {
    const Reach reach = reach_of(operand.shape, operand.strides);
    exceeds |= std::max(count_of(operand.shape), reach.highest - reach.lowest + 1) > int32_limit;
  });
  return exceeds;
}

}  // namespace gemmet::detail
