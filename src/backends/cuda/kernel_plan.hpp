#pragma once

// What the plans that launch gemmet's own kernels share.

#include <string>
#include <utility>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/formula.hpp"
#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {

/// `Work` is a kernel's argument. All that a run adds to it is in its formula.
template <class Work>
class KernelPlan final : public Plan {
 public:
  KernelPlan(std::string name, kernels::Launcher<Work> launcher, const Work& work,
             const kernels::Target& target, std::size_t workspace_bytes)
      : Plan(std::move(name), workspace_bytes),
        call_("gemmet's kernel " + this->name()),
        launcher_(launcher),
        work_(work),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    Work work = work_;
    bind(work.formula, arguments);
    if constexpr (requires { work.is_independent; }) {
      work.is_independent = arguments.is_independent;
      work.precedes_independent = arguments.precedes_independent;
    }
    vendor::cuda::check(launcher_(work, target_, CudaQueue::of(queue).native()), call_.c_str());
  }

 private:
  std::string call_;
  kernels::Launcher<Work> launcher_;
  Work work_;
  kernels::Target target_;
};

template <class Work>
Offer offer_kernel(std::string name, kernels::Launcher<Work> launcher, const Work& work,
                   const Planner& planner, std::size_t workspace_bytes = 0) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  if (launcher == nullptr) return refusal("no kernel takes these dtypes");
  return offer<KernelPlan<Work>>(std::move(name), launcher, work, target, workspace_bytes);
}

inline kernels::Offsets kernel_strides(const PerSlot<std::int64_t>& strides) {
  return for_each_slot([&](Slot slot) { return strides[slot]; });
}

inline kernels::Nest::Dim nest_dim(const Problem& problem, int dim) {
  return {kernels::Divisor{problem.out.size(dim)}, kernel_strides(strides_along(problem, dim))};
}

/// The dimensions from `begin` up to `end`, but for one that is `skipped`.
inline kernels::Nest nest_of(const Problem& problem, int begin, int end, int skipped = -1) {
  kernels::Nest nest;
  for (int dim = end - 1; dim >= begin; --dim) {
    if (dim == skipped) continue;
    nest.dims[nest.rank++] = nest_dim(problem, dim);
    nest.count *= problem.out.size(dim);
  }
  return nest;
}

inline std::int64_t per_vector(DType dtype) { return vector_bytes / bytes_of(dtype); }

/// Whether an operand's lines along `dim` all start on a 16-byte boundary.
inline bool lines_are_aligned(const Operand& operand, int dim) {
  for (int other = 0; other < operand.rank(); ++other) {
    if (other != dim && operand.strides[other] % per_vector(operand.dtype) != 0) return false;
  }
  return !operand || operand.alignment >= vector_bytes;
}

/// Whether moving the operand takes longer than starting a kernel does.
inline bool outlasts_a_launch(const Operand& operand, const DeviceTraits& device) {
  return distinct_bytes(operand) > device.bytes_per_second * device.launch_seconds;
}

/// Whether each operand has the accumulator's dtype, or i64.
inline kernels::Each<bool> wide_operands(const Problem& problem) {
  return for_each_slot([&](Slot slot) {
    return problem[slot].dtype == accumulator_of(problem.a.dtype) ||
           problem[slot].dtype == DType::i64;
  });
}

/// The least power of two that reaches `count`, as an exponent between two others.
inline int log_of_lanes(std::int64_t count, int least, int most) {
  while (least < most && (std::int64_t{1} << least) < count) ++least;
  return least;
}

}  // namespace gemmet::detail::cuda
