#include "plan/merge_dimensions.hpp"

#include <algorithm>

#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

void permute(const Lockstep& operands, const Dims& order) {
  for (Operand* operand : operands) {
    operand->shape = permuted(operand->shape, order);
    operand->strides = permuted(operand->strides, order);
  }
}

}  // namespace

Lockstep lockstep_of(Problem& problem) {
  Operand& output = problem.operand(problem.family().output());
  Lockstep operands{output ? &output : &problem.operand(problem.family().upstream().value())};
  for_each_operand(problem, [&](Operand& operand) {
    if (&operand != operands.front()) operands.push_back(&operand);
  });
  return operands;
}

void erase(Operand& operand, int dim) {
  for (Dims* dims : {&operand.shape, &operand.strides}) *dims = without(*dims, dim);
}

bool can_merge(const Operand& operand, int outer, int inner) {
  return operand.shape[outer] == 1 || operand.shape[inner] == 1 ||
         operand.strides[outer] == operand.strides[inner] * operand.shape[inner];
}

void merge(Operand& operand, int outer, int inner) {
  if (operand.shape[inner] == 1) operand.strides[inner] = operand.strides[outer];
  operand.shape[inner] *= operand.shape[outer];
  erase(operand, outer);
}

int merge_leading_dimensions(const Lockstep& operands, int count) {
  const Operand& out = *operands.front();
  permute(operands, joined(order_of(part_of(out.shape, 0, count), part_of(out.strides, 0, count)),
                           part_of(row_major_order(out.rank()), count, out.rank())));
  for (int inner = count - 1; inner > 0; --inner) {
    const int outer = inner - 1;
    const auto allows = [&](const Operand* operand) {
      // A copy's zero padding at the end of each row would land in the middle of the merged one.
      return can_merge(*operand, outer, inner) && operand->shape[inner] == out.shape[inner];
    };
    if (out.shape[outer] != 1 && !std::ranges::all_of(operands, allows)) continue;
    for (Operand* operand : operands) merge(*operand, outer, inner);
    --count;
  }
  return count;
}

void merge_all_dimensions(const Lockstep& operands) {
  const int rank = operands.front()->rank();
  if (rank > 0) {
    merge_leading_dimensions(operands, rank);
    return;
  }
  for (Operand* operand : operands) unsqueeze(*operand, 0);
}

int merge_rows(const Lockstep& operands, int row_rank) {
  const auto rotate = [&](int leading) {
    Dims order = row_major_order(operands.front()->rank());
    std::rotate(order.begin(), order.begin() + leading, order.end());
    permute(operands, order);
  };
  const int outer = merge_leading_dimensions(operands, operands.front()->rank() - row_rank);
  if (row_rank == 1) return 1;
  rotate(outer);
  row_rank = merge_leading_dimensions(operands, row_rank);
  rotate(row_rank);
  return row_rank;
}

}  // namespace gemmet::detail
