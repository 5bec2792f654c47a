#include "plan/normalise.hpp"

#include <algorithm>

#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

template <class Visit>
void for_each_operand(Problem& problem, Visit visit) {
  for (const Slot slot : all_slots) {
    if (problem[slot]) visit(problem[slot]);
  }
}

void erase(Operand& operand, int dim) {
  for (Dims* dims : {&operand.shape, &operand.strides}) *dims = without(*dims, dim);
}

bool can_merge(const Operand& operand, int outer, int inner) {
  return !operand || operand.shape[outer] == 1 || operand.shape[inner] == 1 ||
         operand.strides[outer] == operand.strides[inner] * operand.shape[inner];
}

void merge(Operand& operand, int outer, int inner) {
  if (operand.shape[inner] == 1) operand.strides[inner] = operand.strides[outer];
  operand.shape[inner] *= operand.shape[outer];
  erase(operand, outer);
}

/// Sorts and merges the first `count` dimensions, and returns how many are left of them.
int merge_leading_dimensions(Problem& problem, int count) {
  const Operand& out = problem.out;
  const Dims order = joined(order_of(part_of(out.shape, 0, count), part_of(out.strides, 0, count)),
                            part_of(row_major_order(out.rank()), count, out.rank()));
  permute(problem, order);
  for (int inner = count - 1; inner > 0; --inner) {
    const int outer = inner - 1;
    const bool merges = out.shape[outer] == 1 || std::ranges::all_of(all_slots, [&](Slot slot) {
                          const Operand& operand = problem[slot];
                          // A copy's zeros at the end of each row would land in the middle of the
                          // merged one.
                          return can_merge(operand, outer, inner) &&
                                 (!operand || operand.shape[inner] == out.shape[inner]);
                        });
    if (!merges) continue;
    for_each_operand(problem, [&](Operand& operand) { merge(operand, outer, inner); });
    --count;
  }
  return count;
}

/// Turns batch dimension `dim` into more rows or columns (`into`), if `shared` repeats along it.
bool fold_batch(Problem& problem, int dim, int into, Slot shared) {
  // The shared input's scale must stay one value for each of its lines.
  const Operand& scale = shared == Slot::a ? problem.c : problem.d;
  if (scale && scale.strides[dim] != 0) return false;
  const bool folds = std::ranges::all_of(all_slots, [&](Slot slot) {
    return slot == shared ? problem[slot].strides[dim] == 0 : can_merge(problem[slot], dim, into);
  });
  if (!folds) return false;
  for_each_operand(problem, [&](Operand& operand) {
    if (&operand == &problem[shared]) {
      erase(operand, dim);
    } else {
      merge(operand, dim, into);
    }
  });
  return true;
}

void normalise_matmul(Problem& problem) {
  if (problem.out.rank() == 2) return;
  const int batch_rank = merge_leading_dimensions(problem, problem.out.rank() - 2);
  for (int dim = batch_rank - 1; dim >= 0; --dim) {
    const int rank = problem.out.rank();
    if (!fold_batch(problem, dim, rank - 2, Slot::b)) fold_batch(problem, dim, rank - 1, Slot::a);
  }
}

void normalise_conv(Problem& problem) {
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    WindowAxis& axis = problem.window.at(dim);
    const std::int64_t image = problem.a.shape[dim];
    if (problem.b.shape[dim] == 1) axis.dilation = 1;
    const std::int64_t extent = ((problem.b.shape[dim] - 1) * axis.dilation) + 1;
    const auto size_with = [&](std::int64_t after, std::int64_t stride) -> std::int64_t {
      const std::int64_t room = axis.before + image + after - extent;
      return room < 0 ? 0 : (room / stride) + 1;
    };
    if (size_with(axis.before, axis.stride) == problem.out.shape[dim]) axis.after = axis.before;
    if (size_with(axis.after, 1) == 1) axis.stride = 1;
  }
}

void normalise_elementwise(Problem& problem) {
  if (problem.out.rank() > 0) {
    merge_leading_dimensions(problem, problem.out.rank());
    return;
  }
  for_each_operand(problem, [](Operand& operand) {
    operand.shape = {1};
    operand.strides = {0};
  });
}

void normalise_rows(Problem& problem) {
  const auto rotate = [&](int leading) {
    Dims order = row_major_order(problem.out.rank());
    std::rotate(order.begin(), order.begin() + leading, order.end());
    permute(problem, order);
  };
  const int outer = merge_leading_dimensions(problem, problem.out.rank() - problem.rows.rank);
  if (problem.rows.rank == 1) return;
  rotate(outer);
  problem.rows.rank = merge_leading_dimensions(problem, problem.rows.rank);
  rotate(problem.rows.rank);
}

}  // namespace

void normalise(Problem& problem) {
  for_each_operand(problem, [](Operand& operand) {
    for (int dim = 0; dim < operand.rank(); ++dim) {
      if (operand.shape[dim] == 1) operand.strides[dim] = 0;
    }
  });
  if (problem.a.dtype != DType::f32 && problem.a.dtype != DType::c64) {
    problem.precision = Precision::strict;
  }
  switch (problem.kind) {
    case Kind::copy:
    case Kind::fill:
    case Kind::epilogue:
    case Kind::activate:
    case Kind::batch_norm: return normalise_elementwise(problem);
    case Kind::matmul:
    case Kind::scaled_matmul: return normalise_matmul(problem);
    case Kind::conv: return normalise_conv(problem);
    case Kind::softmax:
    case Kind::log_softmax:
    case Kind::layer_norm:
    case Kind::rms_norm: return normalise_rows(problem);
    default: return;
  }
}

}  // namespace gemmet::detail
