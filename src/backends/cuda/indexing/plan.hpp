#pragma once

// What the candidates of gather and scatter share.

#include <ranges>

#include "backends/common/slicing.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/indexing/params.hpp"

namespace gemmet::detail::cuda::indexing {

using Enqueue = std::function<cudaError_t(const IndexingArguments&, kernels::IndexFault,
                                          const kernels::Target&, cudaStream_t)>;

/// One launch or several.
class IndexingPlan final : public PlanFor<IndexingProblem> {
 public:
  IndexingPlan(std::string name, const Planner& planner, std::size_t workspace_bytes,
               Enqueue enqueue)
      : PlanFor(std::move(name), workspace_bytes),
        call_("gemmet's kernel " + this->name()),
        target_(CudaBackend::of(planner).kernel_target()),
        enqueue_(std::move(enqueue)) {}

  void equip(Queue& queue) const override { CudaQueue::of(queue).index_fault(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    CudaQueue& own = CudaQueue::of(queue);
    vendor::cuda::check(enqueue_(arguments, own.index_fault(), target_, own.native()),
                        call_.c_str());
  }

 private:
  std::string call_;
  kernels::Target target_;
  Enqueue enqueue_;
};

inline std::size_t winners_bytes(const IndexingProblem& problem) {
  return problem.gathers() ? 0 : problem.out.size(problem.axis) * sizeof(std::int32_t);
}

/// Adds dimensions outside those that the nest has.
inline void append(kernels::SliceNest& nest, const std::vector<Slicing::Dim>& dims,
                   bool are_positions = false) {
  std::int64_t positions = are_positions ? 1 : 0;
  for (const Slicing::Dim& dim : std::views::reverse(dims)) {
    nest.dims[nest.rank++] = {kernels::Divisor{std::max<std::int64_t>(dim.size, 1)},
                              {dim.table, dim.slices, dim.indices, positions}};
    nest.count *= dim.size;
    positions *= dim.size;
  }
}

template <class Params>
Params common_params(const IndexingProblem& problem, const Slicing& slicing) {
  constexpr std::uint32_t sign = 1U << 31U;
  Params params;
  params.indices = kernel_indices(problem.indices);
  params.bound = slicing.bound;
  params.axis_stride = slicing.axis_stride;
  params.signs[0] = slicing.conjugates && problem.x.dtype == DType::c64 ? sign : 0;
  params.signs[1] = slicing.conjugates ? sign : 0;
  return params;
}

template <class Params = kernels::MatrixParams>
Params matrix_params(const IndexingProblem& problem, const Slicing& slicing) {
  auto params = common_params<Params>(problem, slicing);
  append(params.positions, slicing.positions, true);
  append(params.columns, slicing.inner);
  append(params.columns, slicing.outer);
  params.positions_are_inner = slicing.inner.empty();
  return params;
}

template <class Params>
Params bound_to(Params params, bool gathers, const IndexingArguments& arguments,
                kernels::IndexFault fault) {
  const auto& [x, indices, out] = arguments.data;
  params.table = gathers ? x : out;
  params.slices = gathers ? out : x;
  params.indices.data = indices;
  params.winners = reinterpret_cast<std::int32_t*>(arguments.workspace);
  params.fault = fault;
  return params;
}

/// A grid has at most 2^30 blocks, and a block takes this many units at the least.
inline bool fits_a_grid(const Slicing& slicing, std::int64_t block_units) {
  return slicing.count * slicing.width / block_units < 1 << 29;
}

inline Offer offer_matrix(std::string name, kernels::Launcher<kernels::MatrixParams> launcher,
                          const kernels::MatrixParams& params, const Planner& planner) {
  const auto bind = [](kernels::MatrixParams& own, const IndexingArguments& arguments) {
    own = bound_to(own, false, arguments, own.fault);
  };
  return offer_kernel<IndexingProblem>(std::move(name), launcher, params, bind, planner);
}

}  // namespace gemmet::detail::cuda::indexing
