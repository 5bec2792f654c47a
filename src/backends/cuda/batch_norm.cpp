#include "backends/cuda/kernels/batch_norm.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

bool changes_channel(const Problem& problem, int dim) {
  const PerSlot<std::int64_t> strides = strides_along(problem, dim);
  return strides.b != 0 || strides.bias != 0 || strides.c != 0 || strides.d != 0;
}

/// Whether the dimensions from `first` on are whole aligned vectors, in x and in out alike.
bool has_whole_vectors(const Operand& operand, int first) {
  const int rank = operand.rank();
  const Dims shape = part_of(operand.shape, first, rank);
  const std::int64_t count = per_vector(operand.dtype);
  return is_dense(shape, part_of(operand.strides, first, rank), row_major_order(shape.size())) &&
         operand.alignment >= vector_bytes && count_of(shape) % count == 0 &&
         (first == 0 || operand.stride(0) % count == 0);
}

}  // namespace

Offer batch_norm(const Problem& problem, const Planner& planner) {
  const int rank = problem.out.rank();
  const int first = rank > 1 && !changes_channel(problem, 0) ? 1 : 0;
  const kernels::BatchNorm work{kernel_formula(problem), wide_operands(problem),
                                nest_of(problem, first, rank),
                                first == 1 ? nest_dim(problem, 0) : kernels::Nest::Dim{}};
  const bool by_vectors =
      (work.plane.rank == 1 || (work.plane.rank == 2 && !changes_channel(problem, rank - 1))) &&
      has_whole_vectors(problem.a, first) && has_whole_vectors(problem.out, first);
  return offer_kernel(by_vectors ? "channel_vectors" : "channel_elements",
                      kernels::batch_norm_launcher(problem.a.dtype, by_vectors), work, planner);
}

}  // namespace gemmet::detail::cuda
