#pragma once

// In 16 bits a separate pass for a scalar would round twice, and might overflow. So a scalar on the
// device is read back, as rocBLAS's own GEMMs do.

#include "backends/rocm/common/calls.hpp"

namespace gemmet::detail::rocm {

inline constexpr const char* no_scalars_to_read =
    "it is no 16-bit sum whose scalars may be 0 or on the device";

/// Runs `usual` with alpha and beta on the host, or `by_zero`, which may be null, if alpha is 0.
template <class P>
class ReadScalars final : public PlanFor<P> {
 public:
  ReadScalars(PlanPtr usual, PlanPtr by_zero)
      : PlanFor<P>("read_scalars(" + usual->name() + ")",
                   std::max(usual->workspace_bytes(), by_zero ? by_zero->workspace_bytes() : 0)),
        usual_(std::move(usual)),
        by_zero_(std::move(by_zero)) {}

  void equip(Queue& queue) const override { usual_->equip(queue); }

  void run(Queue& queue, const ArgumentsFor<P>& given) const override {
    ArgumentsFor<P> arguments = given;
    for (Factor* const factor : {&arguments.alpha, &arguments.beta}) {
      *factor = {value_of(*factor, RocmQueue::of(queue).current())};
    }
    // rocBLAS skips what an alpha of 0 multiplies, and so would lose its NaN.
    const bool is_zero = static_cast<float>(arguments.alpha.value.real()) == 0;
    if (is_zero && !by_zero_) {
      throw Unsupported("rocBLAS has no kernel for a matmul into 16 bits with an alpha of 0");
    }
    (is_zero ? by_zero_ : usual_)->run_any(queue, arguments.erased());
  }

  Preparation preparation(std::size_t operand) const override {
    return usual_->preparation(operand);
  }
  void prepare(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    usual_->prepare_any(queue, arguments.erased());
  }

 private:
  PlanPtr usual_;
  PlanPtr by_zero_;
};

}  // namespace gemmet::detail::rocm
