#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/elementwise/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Whether it needs no exponential.
bool is_memory_bound(ActivationKind kind) {
  return kind == ActivationKind::relu || kind == ActivationKind::clipped_relu ||
         kind == ActivationKind::leaky_relu || kind == ActivationKind::hardswish ||
         kind == ActivationKind::hardsigmoid;
}

/// ReLU only selects, so it needs no conversion. The bits of the numbers under 0 run from just past
/// the sign's to minus infinity's.
template <std::uint16_t Infinity>
GEMMET_INLINE void relu_on_bits(Activation /*relu*/, const std::byte* values, std::int64_t count,
                                std::byte* results) {
  const auto* const from = reinterpret_cast<const std::uint16_t*>(values);
  auto* const to = reinterpret_cast<std::uint16_t*>(results);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const std::uint16_t bits = from[i];
    to[i] = static_cast<std::uint16_t>(bits - 0x8001) < Infinity ? 0 : bits;
  }
}

ActivateRow contiguous_activator(DType dtype) {
  if (dtype == DType::f16) return dispatch_avx2<relu_on_bits<0x7c00>>();
  return dtype == DType::bf16 ? dispatch_avx2<relu_on_bits<0x7f80>>() : row_activator(dtype);
}

template <class P>
class ContiguousActivation final : public PlanFor<P> {
 public:
  explicit ContiguousActivation(const P& problem)
      : PlanFor<P>("contiguous"),
        activate_(contiguous_activator(problem.out.dtype)),
        activation_(problem.epilogue.activation),
        size_(problem.out.size(0)),
        bytes_(bytes_of(problem.out.dtype)) {}

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    constexpr std::int64_t chunk = 1 << 13;
    const std::int64_t cost = is_memory_bound(activation_.kind()) ? chunk : 4 * chunk;
    parallel_for(divide_up(size_, chunk), cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t at = begin * chunk; at < end * chunk; at += chunk) {
        activate_(activation_, arguments.data.x + (at * bytes_), std::min(chunk, size_ - at),
                  arguments.data.out + (at * bytes_));
      }
    });
  }

 private:
  ActivateRow activate_;
  Activation activation_;
  std::int64_t size_;
  std::int64_t bytes_;
};

template <class P>
Offer offer_contiguous(const P& problem) {
  if (problem.out.rank() != 1 || problem.x.stride(0) != 1 || problem.out.stride(0) != 1 ||
      problem.epilogue.has_scalars() || !problem.epilogue.has_activation()) {
    return refusal("it is more than an activation of contiguous elements");
  }
  if (is_16_bit_float(problem.out.dtype) &&
      problem.epilogue.activation.kind() != ActivationKind::relu) {
    return refusal("its elements have to be converted");
  }
  return offer<ContiguousActivation<P>>(problem);
}

}  // namespace

Offer contiguous_activation(const ActivateProblem& problem, const Planner& /*planner*/) {
  return offer_contiguous(problem);
}

Offer contiguous_epilogue(const EpilogueProblem& problem, const Planner& /*planner*/) {
  if (problem.bias || problem.residual || !problem.x || problem.x.dtype != problem.out.dtype ||
      problem.x.shape != problem.out.shape) {
    return refusal("it adds, converts or pads");
  }
  return offer_contiguous(problem);
}

}  // namespace gemmet::detail::cpu
