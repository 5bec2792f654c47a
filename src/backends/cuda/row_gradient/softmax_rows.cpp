#include "backends/cuda/row_gradient/softmax_rows.hpp"

#include "backends/cuda/row_gradient/candidates.hpp"
#include "backends/cuda/row_gradient/nest_over.hpp"
#include "backends/cuda/row_gradient/row_maps.hpp"
#include "rewrites/stage_rows.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::LossParams;
using kernels::SoftmaxGradientParams;
using kernels::SplitSoftmaxParams;

template <class Params, class StridesOf>
Params with_rows(const Dims& shape, const StridesOf& strides_of) {
  Params params;
  params.rows = nest_over(shape, strides_of, [&](int dim) { return dim + 1 < shape.size(); });
  params.columns = nest_over(shape, strides_of, [&](int dim) { return dim + 1 == shape.size(); });
  return params;
}

/// `x` is the first input, and `out` the result.
template <class Params, class P>
Params softmax_params(const P& problem, const Operand& x, const Operand& dout, const Operand& out) {
  auto params = with_rows<Params>(x.shape, [&](int dim) {
    return kernels::SoftmaxGradientOffsets{x.stride(dim), dout.stride(dim), out.stride(dim),
                                           problem.lengths.stride(dim), problem.query_stride(dim)};
  });
  params.is_log = problem.is_log;
  params.lengths = kernel_indices(problem.lengths);
  params.causal = problem.causal;
  params.queries = problem.queries;
  return params;
}

SoftmaxGradientParams params_of(const SoftmaxBackwardProblem& problem) {
  return softmax_params<SoftmaxGradientParams>(problem, problem.out, problem.dout, problem.dx);
}

void bind_softmax(SoftmaxGradientParams& params, const SoftmaxBackwardArguments& arguments) {
  params.x = arguments.data.out;
  params.dout = arguments.data.dout;
  params.out = arguments.data.dx;
  params.lengths.data = arguments.data.lengths;
  params.scale = kernel_factor(arguments.scale);
  params.split_sums = arguments.workspace;
}

void bind_softmax(SplitSoftmaxParams& params, const SoftmaxArguments& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
  params.lengths.data = arguments.data.lengths;
  params.scale = kernel_factor(arguments.scale);
  params.split_sums = arguments.workspace;
}

LossParams params_of(const CrossEntropyProblem& problem) {
  auto params = with_rows<LossParams>(problem.logits.shape, [&](int dim) {
    const auto all = problem.strides_along(dim);
    return kernels::LossOffsets{all.logits, all.dlogits, all.targets,  all.weight,
                                all.dout,   all.out,     all.logsumexp};
  });
  const DType wide = accumulator_of(problem.logits.dtype);
  params.targets = kernel_indices(problem.targets);
  params.weight_is_wide = problem.weight.dtype == wide;
  params.dout_is_wide = problem.dout.dtype == wide;
  params.loss_is_wide = problem.out.dtype == wide;
  params.reads_logsumexp = problem.reads_logsumexp();
  params.is_mean = problem.reduction == LossReduction::mean;
  params.smooths = problem.smooths;
  return params;
}

/// How a plan uses the workspace: the sums of split rows, and if it sums over its rows, a
/// LossScratch, the partials of loss_totals, and the totals of as many tiles as fit. Those are one
/// launch.
struct LossWorkspace {
  LossWorkspace(const CrossEntropyProblem& problem, const LossParams& params)
      : launch_tiles(params.tiles), scratch_offset(split_bytes(params)), bytes(scratch_offset) {
    if (!problem.sums_losses() && !problem.divides_gradient()) return;
    constexpr std::int64_t each = sizeof(kernels::LossTotals);
    const auto limit =
        static_cast<std::int64_t>(std::min<std::size_t>(problem.workspace_limit, 1U << 30U));
    blocks = std::clamp<std::int64_t>(std::min(params.rows.count, limit) / 512, 1, 1024);
    bytes += static_cast<std::int64_t>(sizeof(kernels::LossScratch)) + (blocks * each);
    if (!problem.sums_losses()) return;
    launch_tiles = std::clamp<std::int64_t>((limit - bytes) / each, 1, params.tiles);
    bytes += launch_tiles * each;
  }

  std::int64_t launch_tiles;
  std::int64_t blocks = 1;
  std::int64_t scratch_offset;
  std::int64_t bytes;
};

class LossPlan final : public PlanFor<CrossEntropyProblem> {
 public:
  LossPlan(const char* name, const CrossEntropyProblem& problem, const LossWorkspace& workspace,
           kernels::Launcher<LossParams> rows, const LossParams& params,
           const kernels::Target& target)
      : PlanFor(name, workspace.bytes, workspace.blocks > 1),
        workspace_(workspace),
        rows_(rows),
        totals_(kernels::loss_totals_launcher(problem.logits.dtype)),
        params_(params),
        target_(target),
        sums_losses_(problem.sums_losses()),
        divides_gradient_(problem.divides_gradient()) {}

  void equip(Queue& queue) const override { CudaQueue::of(queue).index_fault(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    LossParams params = bound(arguments);
    params.fault = CudaQueue::of(queue).index_fault();
    const auto launch = [&](kernels::Launcher<LossParams> launcher) {
      vendor::cuda::check(launcher(params, target_, CudaQueue::of(queue).native()),
                          "gemmet's kernel for cross_entropy");
    };
    if (divides_gradient_) launch(totals_);
    if (sums_losses_) params.tile_totals = params.partials + workspace_.blocks;
    for (; params.first_tile < params.all_tiles; params.first_tile += params.tiles) {
      params.tiles = std::min(params.all_tiles - params.first_tile, workspace_.launch_tiles);
      launch(rows_);
      if (sums_losses_) launch(totals_);
    }
  }

 private:
  LossParams bound(const Arguments& arguments) const {
    LossParams params = params_;
    params.x = arguments.data.logits;
    params.out = arguments.data.dlogits;
    params.targets.data = arguments.data.targets;
    params.weight = arguments.data.weight;
    params.dout = arguments.data.dout;
    params.loss = arguments.data.out;
    params.logsumexp = arguments.data.logsumexp;
    params.ignore_index = arguments.ignore_index;
    params.on_target = 1 - arguments.label_smoothing;
    params.spread = arguments.label_smoothing /
                    static_cast<double>(std::max<std::int64_t>(params.columns.count, 1));
    params.all_tiles = params.tiles;
    params.split_sums = arguments.workspace;
    if (!sums_losses_ && !divides_gradient_) return params;
    params.scratch =
        reinterpret_cast<kernels::LossScratch*>(arguments.workspace + workspace_.scratch_offset);
    params.partials = reinterpret_cast<kernels::LossTotals*>(params.scratch + 1);
    params.counter = reinterpret_cast<unsigned*>(arguments.counter);
    params.most_total_blocks = static_cast<int>(workspace_.blocks);
    return params;
  }

  LossWorkspace workspace_;
  kernels::Launcher<LossParams> rows_;
  kernels::Launcher<LossParams> totals_;
  LossParams params_;
  kernels::Target target_;
  bool sums_losses_;
  bool divides_gradient_;
};

/// Those with a value for each column. The gradient is last, if there is one.
RowOperands row_operands(const SoftmaxBackwardProblem& problem) {
  return {&problem.out, &problem.dout, &problem.dx};
}
RowOperands row_operands(const CrossEntropyProblem& problem) {
  if (problem.dlogits) return {&problem.logits, &problem.dlogits};
  return {&problem.logits};
}

template <class P, class Params>
Offer offer_rows(const char* name, const P& problem, kernels::Launcher<Params> launcher,
                 const Params& params, const Planner& planner) {
  if constexpr (std::is_same_v<P, CrossEntropyProblem>) {
    if (launcher == nullptr) return refusal("no kernel takes this dtype");
    return offer<LossPlan>(name, problem, LossWorkspace{problem, params}, launcher, params,
                           CudaBackend::of(planner).kernel_target());
  } else {
    return offer_kernel<P>(name, launcher, params, bind_softmax, planner, split_bytes(params));
  }
}

/// Only the general kernel smooths with weights.
bool needs_any_rows(const SoftmaxBackwardProblem& /*problem*/) { return false; }
bool needs_any_rows(const CrossEntropyProblem& problem) { return problem.weighs_classes(); }

template <class P, class Params>
Offer offer_split(const P& problem, Params params, const RowOperands& operands,
                  const Planner& planner) {
  if (!map_to_split_rows(params, operands, CudaBackend::of(planner).kernel_target())) {
    return refusal("the rows are not contiguous, or are too short or too many");
  }
  return offer_rows("split_rows", problem,
                    kernels::cached_gradient_launcher<Params>(operands.front()->dtype), params,
                    planner);
}

}  // namespace

template <class P>
Offer cached_gradient_rows(const P& problem, const Planner& planner) {
  if (needs_any_rows(problem)) return refusal("it does not smooth with weights");
  auto params = params_of(problem);
  const RowOperands operands = row_operands(problem);
  if (!map_to_cached_rows(params, operands, CudaBackend::of(planner).kernel_target())) {
    return refusal("the rows are not contiguous, or are too long or too many");
  }
  return offer_rows("cached_rows", problem,
                    kernels::cached_gradient_launcher<decltype(params)>(operands.front()->dtype),
                    params, planner);
}

template <class P>
Offer split_gradient_rows(const P& problem, const Planner& planner) {
  if (needs_any_rows(problem)) return refusal("it does not smooth with weights");
  return offer_split(problem, params_of(problem), row_operands(problem), planner);
}

Offer split_softmax(const SoftmaxProblem& problem, const Planner& planner) {
  return offer_split(problem,
                     softmax_params<SplitSoftmaxParams>(problem, problem.x, problem.x, problem.out),
                     {&problem.x, &problem.out}, planner);
}

Offer short_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner) {
  SoftmaxGradientParams params = params_of(problem);
  if (!map_to_short_rows(params, CudaBackend::of(planner).kernel_target())) {
    return refusal("the rows are too long or too many");
  }
  return offer_rows("short_rows", problem, kernels::short_gradient_launcher(problem.dx.dtype),
                    params, planner);
}

Offer staged_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner) {
  return stage_last_dimension(problem, planner, row_operands(problem));
}

template <class P>
Offer staged_gradient_rows(const P& problem, const Planner& planner) {
  if (needs_any_rows(problem)) return refusal("it does not smooth with weights");
  auto params = params_of(problem);
  const RowOperands operands = row_operands(problem);
  if (!map_to_staged_rows(params, operands, CudaBackend::of(planner).kernel_target())) {
    return refusal("the rows are too long for a tile, or too few or too many");
  }
  return offer_rows("staged_rows", problem,
                    kernels::staged_gradient_launcher<decltype(params)>(operands.front()->dtype),
                    params, planner);
}

template <class P>
Offer any_gradient_rows(const P& problem, const Planner& planner) {
  auto params = params_of(problem);
  map_to_any_rows(params, CudaBackend::of(planner).kernel_target());
  if (params.tiles >= 1 << 30) return refusal("the grid is too large");
  const DType dtype = row_operands(problem).front()->dtype;
  return offer_rows("any_rows", problem, kernels::any_gradient_launcher<decltype(params)>(dtype),
                    params, planner);
}

template Offer cached_gradient_rows(const SoftmaxBackwardProblem&, const Planner&);
template Offer cached_gradient_rows(const CrossEntropyProblem&, const Planner&);
template Offer split_gradient_rows(const SoftmaxBackwardProblem&, const Planner&);
template Offer split_gradient_rows(const CrossEntropyProblem&, const Planner&);
template Offer staged_gradient_rows(const SoftmaxBackwardProblem&, const Planner&);
template Offer staged_gradient_rows(const CrossEntropyProblem&, const Planner&);
template Offer any_gradient_rows(const SoftmaxBackwardProblem&, const Planner&);
template Offer any_gradient_rows(const CrossEntropyProblem&, const Planner&);

}  // namespace gemmet::detail::cuda
