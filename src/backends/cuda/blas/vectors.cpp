#include "backends/cuda/blas/vectors.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/blas/candidates.hpp"
#include "backends/cuda/common/bind.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Access;
using kernels::ReductionParams;
using kernels::UpdateParams;
using kernels::VectorKernel;

Access access_for(const Operand& x, const Operand& y) {
  if (x.rank() > 1) return Access::gathered;
  const auto allowed = [](const Operand& vector) {
    if (vector && vector.stride(0) != 1) return Access::strided;
    return vector && vector.alignment < vector_bytes ? Access::contiguous : Access::aligned;
  };
  return std::min(allowed(x), allowed(y));
}

kernels::GatherLayout gather_layout(const Operand& x, const Operand& y) {
  kernels::GatherLayout layout{.rank = x.rank()};
  for (int dim = 0; dim < layout.rank; ++dim) {
    layout.sizes[dim] = x.size(-1 - dim);
    layout.x_strides[dim] = x.stride(-1 - dim);
    layout.y_strides[dim] = y.stride(-1 - dim);
  }
  return layout;
}

template <class Params>
std::int64_t tile_count(const VectorKernel<Params>& kernel, const kernels::VectorRange& range) {
  return divide_up(range.size, range.is_spread ? kernel.spread_tile : kernel.tile);
}

template <class Params>
void launch(const VectorKernel<Params>& kernel, std::int64_t blocks, const Params& params,
            const kernels::Target& target, Queue& queue) {
  vendor::cuda::check(launch_vectors(kernel, blocks, params, target, CudaQueue::of(queue).native()),
                      "gemmet's vector kernel");
}

/// Its summation order depends on the problem alone, and not on the vectors' addresses.
class Reduce final : public PlanFor<VectorReductionProblem> {
 public:
  Reduce(const VectorKernel<ReductionParams>& kernel, const ReductionParams& params,
         std::int64_t blocks, const kernels::Target& target)
      : PlanFor("vectors",
                blocks > 1 ? static_cast<std::size_t>(blocks) * kernels::most_state_bytes : 0,
                blocks > 1),
        kernel_(kernel),
        params_(params),
        blocks_(blocks),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    ReductionParams params = params_;
    params.x = arguments.data.x;
    params.y = arguments.data.y;
    params.result = arguments.data.result;
    params.states = arguments.workspace;
    params.counter = reinterpret_cast<unsigned*>(arguments.counter);
    launch(kernel_, blocks_, params, target_, queue);
  }

 private:
  VectorKernel<ReductionParams> kernel_;
  ReductionParams params_;
  std::int64_t blocks_;
  kernels::Target target_;
};

/// P is VectorUpdateProblem or SwapProblem.
template <class P>
class Update final : public PlanFor<P> {
 public:
  Update(const P& problem, Routine routine, const kernels::Target& target)
      : PlanFor<P>("vectors"),
        params_{.x_stride = problem.x.stride(0),
                .y_stride = problem.y.stride(0),
                .range = {.size = problem.y.size(0)},
                .conjugate_x = problem.x.conjugate,
                .conjugate_y = problem.y.conjugate},
        routine_(routine),
        dtype_(problem.y.dtype),
        access_(access_for(problem.x, problem.y)),
        target_(target) {}

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    UpdateParams params = params_;
    params.x = arguments.data.x;
    params.y = arguments.data.y;
    if constexpr (std::is_same_v<P, VectorUpdateProblem>) {
      params.alpha = kernel_factor(arguments.alpha);
    }
    const Access access = access_ == Access::contiguous ? peel_head(params) : access_;
    const VectorKernel<UpdateParams> kernel = kernels::update_kernel(routine_, dtype_, access);
    params.range.is_spread = params.range.size <= 4 * kernel.spread_tile * target_.multiprocessors;
    launch(kernel, tile_count(kernel, params.range), params, target_, queue);
  }

 private:
  /// Peels off elements until y is aligned to a cache line, which may align x too.
  Access peel_head(UpdateParams& params) const {
    constexpr std::int64_t line_bytes = 128;
    const auto address = [](const void* at) { return reinterpret_cast<std::intptr_t>(at); };
    const std::int64_t bytes = -address(params.y) & (line_bytes - 1);
    const std::int64_t head = bytes / bytes_of(dtype_);
    if (head >= params.range.size) return Access::contiguous;
    params.range.head = static_cast<int>(head);
    params.range.size -= head;
    params.y = static_cast<std::byte*>(params.y) + bytes;
    if (params.x != nullptr) params.x = static_cast<std::byte*>(params.x) + bytes;
    return address(params.x) % vector_bytes == 0 ? Access::aligned : Access::contiguous;
  }

  UpdateParams params_;
  Routine routine_;
  DType dtype_;
  Access access_;
  kernels::Target target_;
};

}  // namespace

Offer vector_reduction(const VectorReductionProblem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const VectorKernel<ReductionParams> kernel =
      kernels::reduction_kernel(problem.routine, problem.x.dtype, access_for(problem.x, problem.y));
  const std::int64_t size = count_of(problem.x.shape);
  ReductionParams params{.x_stride = problem.x.stride(0),
                         .y_stride = problem.y.stride(0),
                         .range = {.size = size},
                         .result_dtype = problem.result.dtype,
                         .conjugate_x = problem.x.conjugate,
                         .conjugate_y = problem.y.conjugate,
                         .conjugate_result = problem.result.conjugate,
                         .gather = gather_layout(problem.x, problem.y)};
  // One wave of blocks. Merging their partial results takes about as long as a second tile.
  const auto most =
      static_cast<std::int64_t>(std::min(4 * static_cast<std::size_t>(target.multiprocessors),
                                         problem.workspace_limit / kernels::most_state_bytes));
  if (size <= 2 * kernel.tile || most < 2) return offer<Reduce>(kernel, params, 1, target);
  params.range.is_spread = size <= most / 4 * kernel.spread_tile;
  return offer<Reduce>(kernel, params, std::min(tile_count(kernel, params.range), most), target);
}

Offer vector_update(const VectorUpdateProblem& problem, const Planner& planner) {
  return offer<Update<VectorUpdateProblem>>(problem, problem.routine,
                                            CudaBackend::of(planner).kernel_target());
}

Offer vector_swap(const SwapProblem& problem, const Planner& planner) {
  return offer<Update<SwapProblem>>(problem, Routine::swap,
                                    CudaBackend::of(planner).kernel_target());
}

}  // namespace gemmet::detail::cuda
