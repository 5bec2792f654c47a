#pragma once

// What the plans that launch gemmet's own kernels share.

#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/common/bind.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/span.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {

/// Writes a run's pointers and scalars into a kernel's parameters.
template <class P, class Params>
using Binder = void (*)(Params&, const ArgumentsFor<P>&);

/// Where a kernel is told to report a bad index. Parameters that hold it elsewhere overload this.
template <class Params>
auto fault_in(Params& params) -> decltype((params.fault)) {
  return params.fault;
}

/// One kernel launch for a problem of type `P`. A `counter` among its parameters is the binder's to
/// fill in, from the arguments.
template <class P, class Params>
class KernelPlan final : public PlanFor<P> {
 public:
  /// A Binder, or one that holds state, such as what its tensor maps are made from.
  using AnyBinder = std::function<void(Params&, const ArgumentsFor<P>&)>;

  KernelPlan(std::string name, kernels::Launcher<Params> launcher, const Params& params,
             AnyBinder binder, const kernels::Target& target, std::size_t workspace_bytes)
      : PlanFor<P>(
            std::move(name), workspace_bytes, requires { params.counter; }),
        call_("gemmet's kernel " + this->name()),
        launcher_(launcher),
        binder_(std::move(binder)),
        params_(params),
        target_(target) {}

  void equip(Queue& queue) const override {
    if constexpr (reads_indices) CudaQueue::of(queue).index_fault();
  }

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    Params params = params_;
    if constexpr (reads_indices) fault_in(params) = CudaQueue::of(queue).index_fault();
    binder_(params, arguments);
    vendor::cuda::check(launcher_(params, target_, CudaQueue::of(queue).native()), call_.c_str());
  }

 private:
  static constexpr bool reads_indices = requires(Params params) { fault_in(params); };

  std::string call_;
  kernels::Launcher<Params> launcher_;
  AnyBinder binder_;
  Params params_;
  kernels::Target target_;
};

/// A null launcher gives a refusal.
template <class P, class Params>
Offer offer_kernel(std::string name, kernels::Launcher<Params> launcher, const Params& params,
                   std::type_identity_t<Binder<P, Params>> binder, const Planner& planner,
                   std::size_t workspace_bytes = 0) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  if (launcher == nullptr) return refusal("no kernel takes these dtypes");
  return offer<KernelPlan<P, Params>>(std::move(name), launcher, params, binder, target,
                                      workspace_bytes);
}

/// An operand's span, relative to its first element.
inline kernels::Span span_of(const Operand& operand) {
  if (!operand) return {};
  const Reach reach = reach_of(operand.shape, operand.strides);
  return {static_cast<std::uintptr_t>(reach.lowest * bytes_of(operand.dtype)),
          static_cast<std::uintptr_t>((reach.highest + 1) * bytes_of(operand.dtype))};
}

/// One of out's dimensions. `strides_of(problem, dim)` gives the kernel's own Offsets for it.
template <class P, class StridesOf>
auto nest_dim(const P& problem, const StridesOf& strides_of, int dim) {
  return kernels::NestDim<decltype(strides_of(problem, dim))>{
      kernels::Divisor{problem.out.size(dim)}, strides_of(problem, dim)};
}

/// out's dimensions from `begin` up to `end`, except `skipped`.
template <class P, class StridesOf>
auto nest_of(const P& problem, const StridesOf& strides_of, int begin, int end, int skipped = -1) {
  kernels::Nest<decltype(strides_of(problem, begin))> nest;
  for (int dim = end - 1; dim >= begin; --dim) {
    if (dim == skipped) continue;
    nest.dims[nest.rank++] = nest_dim(problem, strides_of, dim);
    nest.count *= problem.out.size(dim);
  }
  return nest;
}

/// The part that is known at planning.
inline kernels::Indices kernel_indices(const Operand& indices) {
  return {nullptr, indices.rank() > 0 ? indices.stride(-1) : 0, indices.dtype == DType::i64};
}

/// The elements in a 16-byte vector.
inline std::int64_t per_vector(DType dtype) { return vector_bytes / bytes_of(dtype); }

/// Whether all of an operand's rows along `dim` start on a 16-byte boundary.
inline bool rows_are_aligned(const Operand& operand, int dim) {
  for (int other = 0; other < operand.rank(); ++other) {
    if (other != dim && operand.strides[other] % per_vector(operand.dtype) != 0) return false;
  }
  return !operand || operand.alignment >= vector_bytes;
}

/// Whether reading or writing the operand takes longer than a kernel's launch latency.
inline bool outlasts_a_launch(const Operand& operand, const DeviceTraits& device) {
  return distinct_bytes(operand) > device.bytes_per_second * device.launch_seconds;
}

/// ceil(log2(count)), clamped to [least, most].
inline int clamped_log2(std::int64_t count, int least, int most) {
  while (least < most && (std::int64_t{1} << least) < count) ++least;
  return least;
}

}  // namespace gemmet::detail::cuda
