#include "backends/cuda/reduce/candidates.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/reduce/tiling.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::over_axes::Kernel;
using kernels::over_axes::ReduceParams;

/// Counts in 32 bits run past the last item by up to a batch.
constexpr std::int64_t most_row_items = int32_limit - (1 << 16);

/// Whether the order of the work shows in the result.
bool rounds(const ReduceProblem& problem) {
  return is_summing(problem.operation) && is_floating(problem.x.dtype);
}

Offer offer_reduction(std::string name, ReduceParams params, const ReduceProblem& problem,
                      const ReduceLoops& loops, const Planner& planner) {
  if (params.blocks > int32_limit) return refusal("there are too many outputs");
  namespace own = kernels::over_axes;
  const auto kernels_for =
      problem.operation == ReduceOp::argmax ? own::argmax_kernels : own::extreme_kernels;
  const own::Kernels found =
      (is_summing(problem.operation) ? own::sum_kernels : kernels_for)(problem.x.dtype);
  const auto split_bytes = static_cast<std::size_t>(loops.outputs * found.partial_bytes);
  if (params.kernel != Kernel::slabs && !(problem.batch_invariant && rounds(problem))) {
    const std::size_t most =
        std::min<std::size_t>(problem.workspace_limit / split_bytes, 1U << 16U);
    split_work(params, static_cast<std::int64_t>(most), planner.backend().traits());
  }
  const auto bind_reduction = [x_offset = loops.x_offset * bytes_of(problem.x.dtype),
                               out_offset = loops.out_offset * bytes_of(problem.out.dtype)](
                                  ReduceParams& bound, const ReduceArguments& arguments) {
    bound.x = arguments.data.x + x_offset;
    bound.out = arguments.data.out + out_offset;
    bound.partials = arguments.workspace;
    const auto first = reinterpret_cast<std::uintptr_t>(arguments.data.x);
    const kernels::Span span = bound.bounds.span;
    bound.bounds = own::Bounds{{first + span.begin, first + span.end}};
  };
  return offer<KernelPlan<ReduceProblem, ReduceParams>>(
      std::move(name), found.launcher, params, bind_reduction,
      CudaBackend::of(planner).kernel_target(),
      params.splits > 1 ? split_bytes * static_cast<std::size_t>(params.splits) : 0);
}

Offer by_rows(const ReduceProblem& problem, const Planner& planner) {
  const ReduceLoops loops{problem};
  if (loops.reduced.front().x != 1 || loops.reduced.size() > 2) {
    return refusal("an output's elements are not evenly spaced contiguous lines");
  }
  ReduceParams params = reduce_params(problem, loops, Kernel::rows);
  tile_rows(params, problem, planner.backend().traits());
  if (params.items > most_row_items ||
      std::abs(params.lines.dims[0].strides.x) > int32_limit / bytes_of(problem.x.dtype)) {
    return refusal("an output's vectors, or the bytes between its lines, exceed 32 bits");
  }
  return offer_reduction("rows", params, problem, loops, planner);
}

Offer by_slabs(const ReduceProblem& problem, const Planner& planner) {
  const ReduceLoops loops{problem};
  ReduceParams params = reduce_params(problem, loops, Kernel::slabs);
  if (!tile_slabs(params, problem.x.dtype, planner.backend().traits())) {
    return refusal("x is not a series of small, nearly dense slabs");
  }
  return offer_reduction("slabs", params, problem, loops, planner);
}

/// Whether each row of neighbouring outputs is whole, aligned vectors in x.
bool has_aligned_columns(const ReduceProblem& problem, const ReduceLoops& loops) {
  std::int64_t multiples = loops.kept.front().size | loops.x_offset;
  for (const auto& loop : std::span{loops.kept}.subspan(1)) multiples |= loop.x;
  for (const auto& loop : loops.reduced) multiples |= loop.x;
  return problem.x.alignment >= vector_bytes && multiples % per_vector(problem.x.dtype) == 0;
}

Offer offer_columns(std::string name, const ReduceProblem& problem, ReduceLoops loops,
                    Kernel kernel, const Planner& planner) {
  loops.lengthen_lines(kernel == Kernel::general ? 64 : 16);
  ReduceParams params = reduce_params(problem, loops, kernel);
  tile_columns(params, problem.x.dtype, planner.backend().traits());
  return offer_reduction(std::move(name), params, problem, loops, planner);
}

Offer by_columns(const ReduceProblem& problem, const Planner& planner) {
  const ReduceLoops loops{problem};
  if (loops.kept.front().x != 1) return refusal("neighbouring outputs are not contiguous in x");
  const bool is_aligned = has_aligned_columns(problem, loops);
  if (!is_aligned && !kernels::over_axes::has_every_kernel(problem.x.dtype)) {
    return refusal("rows of this dtype must be whole, aligned vectors");
  }
  return offer_columns("columns", problem, loops,
                       is_aligned ? Kernel::columns : Kernel::unaligned_columns, planner);
}

Offer by_any_strides(const ReduceProblem& problem, const Planner& planner) {
  return offer_columns("general", problem, ReduceLoops{problem}, Kernel::general, planner);
}

/// The stride that takes an output through its elements in row-major order, if there is one.
std::optional<std::int64_t> logical_step(const ReduceProblem& problem) {
  std::int64_t step = 0;
  std::int64_t count = 1;
  for (int dim = problem.x.rank() - 1; dim >= 0 && count_of(problem.x.shape) > 0; --dim) {
    if (problem.x.size(dim) == problem.out.size(dim)) continue;
    if (count == 1) step = problem.x.stride(dim);
    if (problem.x.stride(dim) != step * count) return std::nullopt;
    count *= problem.x.size(dim);
  }
  return step;
}

Offer in_order(const ReduceProblem& problem, const Planner& planner) {
  const std::optional<std::int64_t> step = logical_step(problem);
  if (!step) {
    Recipe recipe{problem, planner};
    Refs<ReduceProblem> operands = recipe.operands();
    Dims order = row_major_order(problem.x.rank());
    std::ranges::stable_partition(
        order, [&](std::int64_t dim) { return problem.out.size(static_cast<int>(dim)) != 1; });
    operands.x = recipe.stage(operands.x, problem.x.shape, order);
    recipe.part(problem, operands);
    return recipe.finish("stage");
  }
  ReduceLoops loops{problem};
  // Those loops run upward in memory.
  if (*step < 0) loops.x_offset -= (loops.count - 1) * *step;
  loops.reduced = {{loops.count, *step, 0}};
  ReduceParams params = reduce_params(problem, loops, Kernel::general);
  tile_in_order(params, problem.x.dtype);
  return offer_reduction("in_order", params, problem, loops, planner);
}

/// Aligned vectors need no staging, unless they are a few that fill batches badly. Large slabs
/// leave much of a tile empty.
bool slabs_pay(const ReduceProblem& problem, const DeviceTraits& /*device*/) {
  using kernels::over_axes::slab_tile_bytes;
  const ReduceLoops loops{problem};
  const std::int64_t bytes = bytes_of(problem.x.dtype);
  const std::int64_t slab_bytes = loops.kept.back().x * bytes;
  if (loops.kept.front().x == 1) {
    return !has_aligned_columns(problem, loops) && slab_bytes <= slab_tile_bytes / 2;
  }
  const bool is_aligned = problem.x.alignment >= vector_bytes && slab_bytes % vector_bytes == 0;
  if (!is_aligned) return slab_bytes <= slab_tile_bytes / 4;
  constexpr std::int64_t batch_bytes = kernels::over_axes::batch_vectors * vector_bytes;
  return loops.count * bytes < 3 * batch_bytes && loops.count * bytes != batch_bytes;
}

/// Much shorter lines leave most of each vector unused.
bool rows_pay(const ReduceProblem& problem, const DeviceTraits& /*device*/) {
  return ReduceLoops{problem}.reduced.front().size * bytes_of(problem.x.dtype) >= vector_bytes;
}

/// Realigning vectors costs about as much as loading each element by itself, unless the columns are
/// too short for batches of those, or the elements are small and their arithmetic is light.
bool columns_pay(const ReduceProblem& problem, const DeviceTraits& /*device*/) {
  const ReduceLoops loops{problem};
  if (has_aligned_columns(problem, loops)) return true;
  const std::int64_t vectors = loops.kept.front().size / per_vector(problem.x.dtype);
  if (loops.count < 2 * std::int64_t{batch_of(Kernel::general, bytes_of(problem.x.dtype))}) {
    return vectors >= 4;
  }
  return vectors >= 12 && is_16_bit_float(problem.x.dtype) && problem.operation != ReduceOp::argmax;
}

}  // namespace

void add_reduce_candidates(CandidateTable& table) {
  table.add<ReduceProblem>(rounds, {{"in_order", always, in_order}}, Serves::invariant);
  table.add<ReduceProblem>(
      {
          {"slabs", slabs_pay, by_slabs},
          {"rows", rows_pay, by_rows},
          {"columns", columns_pay, by_columns},
          {"general", always, by_any_strides},
      },
      Serves::both);
}

}  // namespace gemmet::detail::cuda
