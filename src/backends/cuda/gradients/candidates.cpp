#include "backends/cuda/gradients/candidates.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/gradients/merge_plan.hpp"
#include "backends/cuda/gemm/hopper/keeping.hpp"
#include "backends/cuda/gradients/params.hpp"
#include "families/selection_gradients.hpp"
#include "rewrites/compose_gradients.hpp"
#include "rewrites/matmul_gradient.hpp"
#include "rewrites/preactivation.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::PointwiseParams;

/// The kernels have no grid-stride loop.
constexpr std::int64_t most_blocks = 1 << 30;

template <class T>
kernels::PointwiseOperands<T> pointwise_operands(const PointwiseGradientOperands<T>& all,
                                                 bool sums) {
  return {all.x, all.y, all.dout, all.dx, sums ? all.terms : all.dy};
}

std::int64_t chunk_length(const PointwiseGradientProblem& problem) {
  return kernels::pointwise_chunk_bytes / bytes_of(accumulator_of(problem.dx.dtype));
}

/// Whether the last dimension is summed, and has whole chunks enough for a block's threads.
bool sums_chunks(const PointwiseGradientProblem& problem) {
  const std::int64_t length = chunk_length(problem);
  return problem.dx.size(-1) == 1 && problem.dout.size(-1) % length == 0 &&
         problem.dout.size(-1) > 1 &&
         2 * count_of(problem.dout.shape) / count_of(problem.dx.shape) >=
             kernels::block_threads * length;
}

/// Whether each chunk is one aligned vector of dout's dtype, or in an input one repeated element.
/// A sum must be along one dimension, and its dx may be anything.
bool has_whole_vectors(const PointwiseGradientProblem& problem, const PointwiseParams& params) {
  const int last = problem.dout.rank() - 1;
  const auto is_whole = [&](const Operand* one) {
    return !*one || (one == &problem.dx && problem.sums()) ||
           (one->dtype == problem.dout.dtype &&
            (one->stride(last) == 0 || (one->stride(last) == 1 && rows_are_aligned(*one, last))));
  };
  return is_16_bit_float(problem.dout.dtype) && params.summed.rank <= 1 &&
         params.columns.size.value % chunk_length(problem) == 0 &&
         std::ranges::all_of(std::array{&problem.x, &problem.y, &problem.dout, &problem.dx,
                                        &problem.dy, &problem.terms},
                             is_whole);
}

/// Chunks run along the last dimension. If that is summed and not in chunks, a thread takes one
/// element.
PointwiseParams pointwise_params(const PointwiseGradientProblem& problem) {
  PointwiseParams params;
  for (int dim = problem.dout.rank() - 1; dim >= 0; --dim) {
    kernels::NestDim<PointwiseParams::Offsets> loop{
        kernels::Divisor{problem.dout.size(dim)},
        pointwise_operands(problem.strides_along(dim), problem.sums())};
    const bool is_kept = problem.dx.size(dim) == problem.dout.size(dim);
    if (is_kept && dim + 1 == problem.dout.rank()) {
      params.columns = loop;
    } else {
      if (dim + 1 == problem.dout.rank() && sums_chunks(problem)) {
        const std::int64_t length = chunk_length(problem);
        const auto across = [length](std::int64_t stride) { return stride * length; };
        params.sums_columns = true;
        params.columns = {kernels::Divisor{length}, loop.strides};
        loop = {kernels::Divisor{loop.size.value / length},
                pointwise_operands(map_operands(problem.strides_along(dim), across), true)};
      }
      auto& nest = is_kept ? params.rows : params.summed;
      nest.dims[nest.rank++] = loop;
      nest.count *= loop.size.value;
    }
  }
  params.dtypes = pointwise_operands(
      map_operands(problem.named(), [](const Operand& one) { return one.dtype; }), problem.sums());
  params.row_parts = kernels::Divisor{divide_up(params.columns.size.value, chunk_length(problem))};
  params.parameter = problem.activation.parameter();
  params.derivative = problem.derivative;
  params.activation = problem.activation.kind();
  params.accumulate = problem.accumulate;
  return params;
}

/// A plain sum is faster as a reduction, unless it is so short that the launches count, or it is a
/// dense layer's bias: whole vectors, summed down their columns.
bool summing_pays(const PointwiseGradientProblem& problem, const DeviceTraits& device) {
  const bool is_plain = problem.derivative == Derivative::one && !problem.terms;
  if (!is_plain || !outlasts_a_launch(problem.dout, device)) {
    return problem.dx.size(-1) > 1 || sums_chunks(problem);
  }
  return problem.dout.rank() == 2 && problem.dx.size(-1) > 1 && problem.dout.size(0) > 1024 &&
         problem.dout.stride(-1) == 1 && has_whole_vectors(problem, pointwise_params(problem));
}

Offer offer_pointwise(const PointwiseGradientProblem& problem, const PointwiseParams& params,
                      const Planner& planner) {
  const auto bind_run = [problem](PointwiseParams& run,
                                  const PointwiseGradientArguments& arguments) {
    run.data = pointwise_operands(
        map_operands(arguments.data, [](std::byte* data) -> void* { return data; }),
        problem.sums());
    run.alpha = kernel_factor(arguments.alpha);
    run.number = problem.number(arguments);
  };
  return offer<KernelPlan<PointwiseGradientProblem, PointwiseParams>>(
      problem.sums() ? "sums" : "elementwise",
      kernels::pointwise_launcher(problem.dout.dtype, problem.sums(),
                                  has_whole_vectors(problem, params)),
      params, bind_run, CudaBackend::of(planner).kernel_target(), std::size_t{0});
}

Offer elementwise_gradient(const PointwiseGradientProblem& problem, const Planner& planner) {
  if (problem.sums()) return refusal("there is a sum");
  const PointwiseParams params = pointwise_params(problem);
  if (params.rows.count * params.row_parts.value / kernels::block_threads >= most_blocks) {
    return refusal("the grid is too large");
  }
  return offer_pointwise(problem, params, planner);
}

/// Its dout is the splits' partial sums, each row-major.
Offer offer_merge(const PointwiseGradientProblem& problem, int splits, const Planner& planner) {
  const auto bind_run = [](kernels::MergeParams& run, const PointwiseGradientArguments& arguments) {
    run.dw = arguments.data.dx;
    run.partials = arguments.data.dout;
    run.alpha = kernel_factor(arguments.alpha);
  };
  return offer_kernel<PointwiseGradientProblem>(
      "merge", kernels::launch_merge,
      merge_params(problem.dx, row_major_order(problem.dx.rank()), splits, problem.accumulate,
                   planner.backend().traits()),
      bind_run, planner);
}

/// Where the outputs do not fill the device, their addends are split among blocks, and a second
/// launch sums the partial sums.
Offer summed_gradient(const PointwiseGradientProblem& problem, const Planner& planner) {
  if (!problem.sums()) return refusal("there is no sum");
  constexpr int least_iterations = 4;
  constexpr std::int64_t most_unsplit = 1024;
  PointwiseParams params = pointwise_params(problem);
  const std::int64_t addends = params.summed.count;
  const std::int64_t chunks = params.row_parts.value;
  const std::int64_t wave =
      std::int64_t{kernels::summing_blocks_per_sm(has_whole_vectors(problem, params))} *
      CudaBackend::of(planner).kernel_target().multiprocessors;
  const auto tiles = [&] { return divide_up(chunks, std::int64_t{1} << params.lane_bits); };
  const auto teams = [&] { return std::int64_t{kernels::block_threads} >> params.lane_bits; };
  // Narrower tiles give more blocks, and each more threads an output. Few addends need few.
  params.lane_bits = clamped_log2(chunks, 0, 8);
  while (params.lane_bits > (addends <= most_unsplit ? 1 : 3) && 2 * teams() <= addends &&
         (params.lane_bits > 5 || params.rows.count * tiles() < wave)) {
    --params.lane_bits;
  }
  params.row_parts = kernels::Divisor{tiles()};
  const std::int64_t blocks = params.rows.count * tiles();
  if (blocks >= most_blocks) return refusal("the grid is too large");

  const DType wide = accumulator_of(problem.dx.dtype);
  const std::int64_t outputs = count_of(problem.dx.shape);
  const auto room = static_cast<std::int64_t>(std::min<std::size_t>(
      problem.workspace_limit / 2 / (outputs * bytes_of(wide)), most_unsplit));
  const std::int64_t wanted =
      std::min({wave / blocks, addends / (least_iterations * teams()), room});
  params.split_length = addends;
  if (wanted < 2 || addends <= most_unsplit) return offer_pointwise(problem, params, planner);

  params.split_length = divide_up(addends, wanted);
  params.splits = kernels::Divisor{divide_up(addends, params.split_length)};
  Recipe recipe{problem, planner};
  Refs<PointwiseGradientProblem> first = recipe.operands();
  const Ref dx = first.dx;
  // The splits take the place of the first dimension that is summed, and lie outermost.
  const auto dim =
      static_cast<int>(std::ranges::mismatch(dx.shape, first.dout.shape).in1 - dx.shape.begin());
  Dims shape = dx.shape;
  shape[dim] = params.splits.value;
  const Ref partials =
      recipe.scratch(wide, shape, joined({dim}, without(row_major_order(dx.rank()), dim)));
  first.dx = partials.slice(dim, 0, 1).repeated_to(dx.shape);
  PointwiseGradientProblem part = problem;
  part.accumulate = false;
  part.dx = first.dx;
  PointwiseParams own = pointwise_params(part);
  own.row_parts = params.row_parts;
  own.lane_bits = params.lane_bits;
  own.splits = params.splits;
  own.split_length = params.split_length;
  own.split_stride = outputs;
  recipe.step<PointwiseGradientProblem>(
      offer_pointwise(part, own, planner).plan, first,
      [](const AnyValues& outer) { return AnyValues{Scalars{.beta = outer.as<Scalars>().beta}}; });
  recipe.step<PointwiseGradientProblem>(
      offer_merge(problem, static_cast<int>(params.splits.value), planner).plan,
      {.dout = partials, .dx = dx}, same_values);
  return recipe.finish("split(sums)");
}

Offer top_k_gradient(const TopKGradientProblem& problem, const Planner& planner) {
  kernels::TopKGradientParams params;
  for (int dim = problem.dout.rank() - 1; dim >= 0; --dim) {
    const auto [indices, dout, dx] = problem.strides_along(dim);
    const bool is_last = params.places.rank == 0;
    params.places.dims[params.places.rank++] = {kernels::Divisor{problem.dout.size(dim)},
                                                {indices, dout, is_last ? 0 : dx}};
  }
  params.places.count = count_of(problem.dout.shape);
  params.indices = kernel_indices(problem.indices);
  params.length = problem.dx.size(-1);
  params.step = problem.dx.stride(-1);
  params.element_bytes = static_cast<int>(bytes_of(problem.dx.dtype));
  const auto bind_run = [](kernels::TopKGradientParams& run,
                           const ArgumentsFor<TopKGradientProblem>& arguments) {
    run.indices.data = arguments.data.indices;
    run.dout = arguments.data.dout;
    run.dx = arguments.data.dx;
  };
  Recipe recipe{problem, planner};
  recipe.zero(recipe.operands().dx);
  recipe.step<TopKGradientProblem>(
      offer_kernel<TopKGradientProblem>("place", kernels::launch_top_k_gradient, params, bind_run,
                                        planner)
          .plan,
      recipe.operands());
  return recipe.finish("place");
}

/// Before Hopper no kernel fuses a curved activation into a large GEMM, so with no preactivation it
/// would see rounded values too, and a second product would gain nothing.
Offer activate_kept(const KeepingMatmulProblem& problem, const Planner& planner) {
  const bool is_exact_alone = problem.gate ||
                              could_overflow_first(problem.out.dtype, problem.epilogue) ||
                              CudaBackend::of(planner).kernel_target().has_wgmma;
  return is_exact_alone ? activate_afterwards(problem, planner)
                        : activate_rounded(problem, planner);
}

}  // namespace

void add_gradient_candidates(CandidateTable& table) {
  table.add<PointwiseGradientProblem>({{"elementwise", always, elementwise_gradient},
                                       {"sums", summing_pays, summed_gradient},
                                       {"reduce", always, sum_by_reduction}});
  table.add<TopKGradientProblem>({{"place", always, top_k_gradient}});
  table.add<KeepingMatmulProblem>({
      {"hopper", hopper_keeping_pays, hopper_keeping, hopper_keeping_variants},
      {"activate", always, activate_kept},
      {"unfuse", has_long_sums, keep_accumulators},
      {"twice", always, multiply_twice},
  });
  add_composed_gradients(table);
}

}  // namespace gemmet::detail::cuda
