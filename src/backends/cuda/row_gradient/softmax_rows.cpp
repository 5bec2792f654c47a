#include "backends/cuda/row_gradient/softmax_rows.hpp"

#include "backends/cuda/norm/row_threads.hpp"
#include "backends/cuda/row_gradient/candidates.hpp"
#include "backends/cuda/row_gradient/nest_over.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::block_threads_log;
using kernels::LossParams;
using kernels::SoftmaxGradientParams;

template <class Params, class StridesOf>
Params with_rows(const Dims& shape, const StridesOf& strides_of) {
  Params params;
  params.rows = nest_over(shape, strides_of, [&](int dim) { return dim + 1 < shape.size(); });
  params.columns = nest_over(shape, strides_of, [&](int dim) { return dim + 1 == shape.size(); });
  params.end_row = params.rows.count;
  return params;
}

SoftmaxGradientParams params_of(const SoftmaxBackwardProblem& problem) {
  auto params = with_rows<SoftmaxGradientParams>(problem.out.shape, [&](int dim) {
    const auto all = problem.strides_along(dim);
    return kernels::SoftmaxGradientOffsets{all.out, all.dout, all.dx, all.lengths,
                                           problem.query_stride(dim)};
  });
  params.is_log = problem.is_log;
  params.lengths = kernel_indices(problem.lengths);
  params.causal = problem.causal;
  params.queries = problem.queries;
  return params;
}

void bind_softmax(SoftmaxGradientParams& params, const SoftmaxBackwardArguments& arguments) {
  params.x = arguments.data.out;
  params.dout = arguments.data.dout;
  params.out = arguments.data.dx;
  params.lengths.data = arguments.data.lengths;
  params.scale = kernel_factor(arguments.scale);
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

/// Whether the two have the same place in a 16-byte vector in every row.
bool are_aligned_alike(const Operand& one, const Operand& other) {
  Operand difference = one;
  for (int dim = 0; dim < one.rank(); ++dim) difference.strides[dim] -= other.strides[dim];
  return other.alignment == vector_bytes && rows_are_aligned(difference, one.rank() - 1);
}

/// `operands` ends with the gradient, if there is one. It returns false if the kernel cannot run.
template <class Params>
bool map_to_cached_rows(Params& params, const std::vector<const Operand*>& operands,
                        const kernels::Target& target) {
  const auto is_strided = [](const Operand* operand) { return operand->stride(-1) != 1; };
  // A thread sums its part of a row in one chain.
  if (std::ranges::any_of(operands, is_strided) || params.columns.count > 1 << 24 ||
      params.rows.count > int32_limit / 16) {
    return false;
  }
  params.is_unaligned = std::ranges::any_of(operands, [&](const Operand* operand) {
    return operand != operands.back() && !are_aligned_alike(*operand, *operands.back());
  });
  // Several vectors a thread amortise the reduction. Few rows get more threads each.
  const auto vectors = divide_up(std::max<std::int64_t>(params.columns.count, 1),
                                 per_vector(operands.front()->dtype));
  const auto per_thread = std::clamp<std::int64_t>(
      vectors * params.rows.count / busy_threads(target), 1, Params::inputs == 1 ? 13 : 4);
  params.row_threads_log = clamped_log2(divide_up(vectors, per_thread),
                                        clamped_log2(vectors / 2, 0, 2), block_threads_log);
  params.blocks_per_row = static_cast<int>(std::min<std::int64_t>(
      {divide_up(vectors, std::max<std::int64_t>(per_thread, 4) << block_threads_log),
       kernels::most_blocks_per_row, target.most_cluster_blocks}));
  // A cluster's barrier costs more than a few more vectors.
  if (per_thread > 8 && vectors <= 16 << block_threads_log) params.blocks_per_row = 1;
  params.cached_vectors = static_cast<int>(std::min<std::int64_t>(
      divide_up(vectors, std::int64_t{params.blocks_per_row} << params.row_threads_log),
      kernels::most_cached_vectors / Params::inputs));
  return true;
}

template <class Params>
void map_to_any_rows(Params& params, const kernels::Target& target) {
  params.is_column_major = params.rows.count > 1 && std::abs(params.rows.dims[0].strides.x) <
                                                        std::abs(params.columns.dims[0].strides.x);
  std::int64_t lanes = divide_up<std::int64_t>(params.columns.count, 8);
  // Column-major loads coalesce best with a thread a row, unless that leaves too few.
  if (params.is_column_major) lanes = std::min(lanes, busy_threads(target) / params.rows.count);
  params.row_threads_log = clamped_log2(lanes, 0, block_threads_log);
}

template <class Params>
bool fits_a_grid(const Params& params) {
  return params.rows.count >> (block_threads_log - params.row_threads_log) < 1 << 30;
}

/// How a plan that sums over its rows uses the workspace: a LossScratch, the blocks' partials, and
/// the losses of as many rows as fit, which are one launch.
struct LossWorkspace {
  LossWorkspace(const CrossEntropyProblem& problem, std::int64_t rows) : launch_rows(rows) {
    if (!problem.sums_losses() && !problem.divides_gradient()) return;
    const auto limit =
        static_cast<std::int64_t>(std::min<std::size_t>(problem.workspace_limit, 1U << 30U));
    blocks = std::clamp<std::int64_t>(std::min(rows, limit) / 512, 1, 1024);
    losses_offset = sizeof(kernels::LossScratch) + (blocks * sizeof(kernels::LossTotals));
    bytes = losses_offset;
    if (!problem.sums_losses()) return;
    const std::int64_t each = bytes_of(accumulator_of(problem.logits.dtype));
    launch_rows = std::clamp<std::int64_t>((limit - losses_offset) / each, 1, rows);
    bytes += launch_rows * each;
  }

  std::int64_t launch_rows;
  std::int64_t blocks = 1;
  std::int64_t losses_offset = 0;
  std::int64_t bytes = 0;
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
    if (sums_losses_) params.row_losses = arguments.workspace + workspace_.losses_offset;
    for (; params.first_row < params.rows.count; params.first_row = params.end_row) {
      params.end_row = std::min(params.rows.count, params.first_row + workspace_.launch_rows);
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
    if (workspace_.bytes == 0) return params;
    params.scratch = reinterpret_cast<kernels::LossScratch*>(arguments.workspace);
    params.partials = reinterpret_cast<kernels::LossTotals*>(params.scratch + 1);
    params.counter = reinterpret_cast<unsigned*>(arguments.counter);
    params.total_blocks = static_cast<int>(workspace_.blocks);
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

Offer offer_loss(const char* name, const CrossEntropyProblem& problem,
                 kernels::Launcher<LossParams> rows, const LossParams& params,
                 const kernels::Target& target) {
  if (rows == nullptr) return refusal("no kernel takes this dtype");
  return offer<LossPlan>(name, problem, LossWorkspace{problem, params.rows.count}, rows, params,
                         target);
}

}  // namespace

Offer cached_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner) {
  SoftmaxGradientParams params = params_of(problem);
  if (!map_to_cached_rows(params, {&problem.out, &problem.dout, &problem.dx},
                          CudaBackend::of(planner).kernel_target())) {
    return refusal("the rows are not contiguous, or are too long or too many");
  }
  return offer_kernel<SoftmaxBackwardProblem>(
      "cached_rows", kernels::cached_gradient_launcher<SoftmaxGradientParams>(problem.out.dtype),
      params, bind_softmax, planner);
}

Offer any_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner) {
  SoftmaxGradientParams params = params_of(problem);
  map_to_any_rows(params, CudaBackend::of(planner).kernel_target());
  if (!fits_a_grid(params)) return refusal("the grid is too large");
  return offer_kernel<SoftmaxBackwardProblem>(
      "any_rows", kernels::any_gradient_launcher<SoftmaxGradientParams>(problem.out.dtype), params,
      bind_softmax, planner);
}

Offer cached_loss(const CrossEntropyProblem& problem, const Planner& planner) {
  if (problem.weighs_classes()) return refusal("it does not smooth with weights");
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  LossParams params = params_of(problem);
  std::vector operands{&problem.logits};
  if (problem.dlogits) operands.push_back(&problem.dlogits);
  if (!map_to_cached_rows(params, operands, target)) {
    return refusal("the rows are not contiguous, or are too long or too many");
  }
  return offer_loss("cached_rows", problem,
                    kernels::cached_gradient_launcher<LossParams>(problem.logits.dtype), params,
                    target);
}

Offer any_loss(const CrossEntropyProblem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  LossParams params = params_of(problem);
  map_to_any_rows(params, target);
  if (!fits_a_grid(params)) return refusal("the grid is too large");
  return offer_loss("any_rows", problem,
                    kernels::any_gradient_launcher<LossParams>(problem.logits.dtype), params,
                    target);
}

}  // namespace gemmet::detail::cuda
