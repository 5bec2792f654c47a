#include "backends/common/loop_nest.hpp"

#include <algorithm>

#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

/// Zeros for an absent operand.
Dims strides_of(const Operand& operand, int rank) {
  return operand ? operand.strides : filled(rank, 0);
}

/// Reorders the loops to follow out's layout in memory.
LoopNest in_memory_order(LoopNest nest) {
  const Dims order = order_of(nest.sizes, nest.strides.out);
  nest.sizes = permuted(nest.sizes, order);
  nest.strides = map_operands(nest.strides, [&](const Dims& own) { return permuted(own, order); });
  for (LoopNest::Axis& axis : nest.axes) {
    if (axis.loop < 0) continue;
    axis.loop = static_cast<int>(std::ranges::find(order, axis.loop) - order.begin());
  }
  return nest;
}

/// The loops are over images, groups, a group's filters, and the spatial dimensions.
/// `filter_dim` is the dimension of w that out's channels run along.
template <class P>
LoopNest window_loops(const P& problem, int filter_dim) {
  const int rank = problem.out.rank();
  const std::int64_t filters = problem.out.size(1) / problem.groups;
  const Dims zeros = filled(rank - 2, 0);
  const auto like_out = [&](const Operand& operand) {
    const Dims own = strides_of(operand, rank);
    return joined({own[0], filters * own[1], own[1]}, part_of(own, 2, rank));
  };
  LoopNest nest;
  nest.sizes =
      joined({problem.out.size(0), problem.groups, filters}, part_of(problem.out.shape, 2, rank));
  nest.depth = problem.x.size(1) / problem.groups;
  nest.a_depth_stride = problem.x.stride(1);
  nest.b_depth_stride = problem.w.stride(1 - filter_dim);
  const std::int64_t group_stride = problem.w.size(0) / problem.groups * problem.w.stride(0);
  nest.strides = {.a = joined({problem.x.stride(0), nest.depth * problem.x.stride(1), 0}, zeros),
                  .b = joined({0, group_stride, problem.w.stride(filter_dim)}, zeros),
                  .bias = like_out(problem.bias),
                  .residual = like_out(problem.residual),
                  .out = like_out(problem.out),
                  .a_scale = like_out({}),
                  .b_scale = like_out({})};
  for (int dim = 2; dim < rank; ++dim) {
    nest.axes[static_cast<std::size_t>(dim - 2)] = {.loop = dim + 1,
                                                    .window = problem.window.at(dim),
                                                    .taps = problem.w.size(dim),
                                                    .image_size = problem.x.size(dim),
                                                    .a_stride = problem.x.stride(dim),
                                                    .b_stride = problem.w.stride(dim)};
  }
  return in_memory_order(nest);
}

}  // namespace

LoopNest loop_nest(const MatmulProblem& problem) {
  const int rank = problem.out.rank();
  LoopNest nest;
  nest.sizes = problem.out.shape;
  nest.strides = map_operands(problem.named(),
                              [rank](const Operand& operand) { return strides_of(operand, rank); });
  nest.depth = problem.a.size(-1);
  nest.a_depth_stride = std::exchange(nest.strides.a[rank - 1], 0);
  nest.b_depth_stride = std::exchange(nest.strides.b[rank - 2], 0);
  return in_memory_order(nest);
}

LoopNest loop_nest(const ConvProblem& problem) { return window_loops(problem, 0); }

LoopNest loop_nest(const ConvTransposeProblem& problem) {
  LoopNest nest = window_loops(problem, 1);
  for (LoopNest::Axis& axis : nest.axes) {
    axis.upsampling = axis.window.stride;
    axis.window = {.dilation = -axis.window.dilation, .before = -axis.window.before};
  }
  return nest;
}

}  // namespace gemmet::detail
