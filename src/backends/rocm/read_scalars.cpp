// In 16 bits a pass of its own for a scalar would round twice, and might overflow. So a scalar on
// the device is read back, as rocBLAS's own products do with it.

#include "backends/rocm/calls.hpp"
#include "backends/rocm/candidates.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::rocm {
namespace {

class ReadScalars final : public Plan {
 public:
  ReadScalars(PlanPtr usual, PlanPtr by_zero)
      : Plan("read_scalars(" + usual->name() + ")",
             std::max(usual->workspace_bytes(), by_zero ? by_zero->workspace_bytes() : 0)),
        usual_(std::move(usual)),
        by_zero_(std::move(by_zero)) {}

  void equip(Queue& queue) const override { usual_->equip(queue); }

  void run(Queue& queue, const Arguments& given) const override {
    Arguments arguments = given;
    for (Factor* const factor : {&arguments.alpha, &arguments.beta}) {
      *factor = {value_of(*factor, RocmQueue::of(queue).current())};
    }
    // rocBLAS skips what an alpha of 0 multiplies, and so would lose its NaN.
    const bool is_zero = static_cast<float>(arguments.alpha.value.real()) == 0;
    if (is_zero && !by_zero_) {
      throw Unsupported("rocBLAS has no kernel for a matmul into 16 bits with an alpha of 0");
    }
    (is_zero ? by_zero_ : usual_)->run(queue, arguments);
  }

  Preparation preparation(Slot slot) const override { return usual_->preparation(slot); }
  void prepare(Queue& queue, const Arguments& arguments) const override {
    usual_->prepare(queue, arguments);
  }

 private:
  PlanPtr usual_;
  PlanPtr by_zero_;
};

}  // namespace

Offer read_scalars(const Problem& problem, const Planner& planner) {
  const bool is_axpy = problem.kind == Kind::vector && problem.routine == Routine::axpy;
  if (!is_16_bit_float(problem.out.dtype) || !problem.formula.needs_own_scalars() ||
      (problem.kind == Kind::vector && !is_axpy)) {
    return refusal("it is no 16-bit sum whose scalars may be 0 or on the device");
  }
  Problem plain = problem;
  for (ScalarUse* const use : {&plain.formula.alpha, &plain.formula.beta}) {
    *use = std::min(*use, ScalarUse::host);
  }
  Offer usual = planner.plan(plain);
  if (!usual) return usual;
  Offer by_zero = is_axpy ? axpy_in_two_passes(problem, planner) : Offer{};
  if (is_axpy && !by_zero) return by_zero;
  return offer<ReadScalars>(usual.plan, by_zero.plan);
}

}  // namespace gemmet::detail::rocm
