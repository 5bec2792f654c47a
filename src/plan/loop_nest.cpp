#include "plan/loop_nest.hpp"

#include <algorithm>

#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

LoopNest matmul_loops(const Problem& problem) {
  const int rank = problem.out.rank();
  LoopNest nest;
  nest.sizes = problem.out.shape;
  for (const Slot slot : all_slots) {
    nest.strides[slot] = problem[slot] ? problem[slot].strides : filled(rank, 0);
  }
  nest.depth = problem.a.size(-1);
  nest.a_depth_stride = std::exchange(nest.strides.a[rank - 1], 0);
  nest.b_depth_stride = std::exchange(nest.strides.b[rank - 2], 0);
  return nest;
}

/// The loops are image, group, filter of the group, and the spatial ones.
LoopNest conv_loops(const Problem& problem) {
  const int rank = problem.out.rank();
  const std::int64_t filters = problem.out.size(1) / problem.window.groups;
  const Dims still = filled(rank - 2, 0);
  LoopNest nest;
  nest.sizes = joined({problem.out.size(0), problem.window.groups, filters},
                      part_of(problem.out.shape, 2, rank));
  nest.depth = problem.b.size(1);
  nest.a_depth_stride = problem.a.stride(1);
  nest.b_depth_stride = problem.b.stride(1);
  nest.strides.a = joined({problem.a.stride(0), nest.depth * problem.a.stride(1), 0}, still);
  nest.strides.b = joined({0, filters * problem.b.stride(0), problem.b.stride(0)}, still);
  for (const Slot slot : {Slot::bias, Slot::residual, Slot::out, Slot::c, Slot::d}) {
    const Dims own = problem[slot] ? problem[slot].strides : filled(rank, 0);
    nest.strides[slot] = joined({own[0], filters * own[1], own[1]}, part_of(own, 2, rank));
  }
  for (int dim = 2; dim < rank; ++dim) {
    nest.axes[static_cast<std::size_t>(dim - 2)] = {.loop = dim + 1,
                                                    .window = problem.window.at(dim),
                                                    .taps = problem.b.size(dim),
                                                    .image_size = problem.a.size(dim),
                                                    .a_stride = problem.a.stride(dim),
                                                    .b_stride = problem.b.stride(dim)};
  }
  return nest;
}

}  // namespace

LoopNest loop_nest(const Problem& problem) {
  LoopNest nest = problem.kind == Kind::conv ? conv_loops(problem) : matmul_loops(problem);
  const Dims order = order_of(nest.sizes, nest.strides.out);
  nest.sizes = permuted(nest.sizes, order);
  for (const Slot slot : all_slots) nest.strides[slot] = permuted(nest.strides[slot], order);
  for (LoopNest::Axis& axis : nest.axes) {
    if (axis.loop < 0) continue;
    axis.loop = static_cast<int>(std::ranges::find(order, axis.loop) - order.begin());
  }
  return nest;
}

}  // namespace gemmet::detail
