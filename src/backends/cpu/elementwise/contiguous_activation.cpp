#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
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

class ContiguousActivation final : public PlanFor<ActivateProblem> {
 public:
  explicit ContiguousActivation(const ActivateProblem& problem)
      : PlanFor("contiguous"),
        activate_(row_activator(problem.out.dtype)),
        activation_(problem.epilogue.activation),
        size_(problem.out.size(0)),
        bytes_(bytes_of(problem.out.dtype)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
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

}  // namespace

Offer contiguous_activation(const ActivateProblem& problem, const Planner& /*planner*/) {
  if (problem.out.rank() != 1 || problem.x.stride(0) != 1 || problem.out.stride(0) != 1 ||
      is_16_bit_float(problem.out.dtype) || problem.epilogue.has_scalars() ||
      !problem.epilogue.has_activation()) {
    return refusal("it is more than an activation of contiguous f32 or f64");
  }
  return offer<ContiguousActivation>(problem);
}

}  // namespace gemmet::detail::cpu
