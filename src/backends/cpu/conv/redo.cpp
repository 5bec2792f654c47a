#include "backends/cpu/conv/redo.hpp"

#include <atomic>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/kernels/flushing.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class Bits, Bits Exponent>
GEMMET_INLINE void scan_for_non_finite(const std::byte* data, std::int64_t begin, std::int64_t end,
                                       std::atomic<bool>* found) {
  const auto* const values = reinterpret_cast<const Bits*>(data);
  Bits largest = 0;
  for (std::int64_t at = begin; at < end; ++at) {
    const auto own = static_cast<Bits>(values[at] & Exponent);
    largest = own > largest ? own : largest;
  }
  if (largest == Exponent) *found = true;
}

auto non_finite_finder(DType dtype) {
  if (dtype == DType::bf16) return dispatch_avx2<scan_for_non_finite<std::uint16_t, 0x7f80>>();
  if (dtype == DType::f16) return dispatch_avx2<scan_for_non_finite<std::uint16_t, 0x7c00>>();
  return dispatch_avx2<scan_for_non_finite<std::uint32_t, 0x7f800000>>();
}

bool has_non_finite(const Operand& dense, const std::byte* data) {
  const auto scan = non_finite_finder(dense.dtype);
  std::atomic<bool> found = false;
  parallel_for(count_of(dense.shape), 1,
               [&](std::int64_t begin, std::int64_t end) { scan(data, begin, end, &found); });
  return found;
}

LeastExponent least_exponent_by_team(const std::byte* data, std::int64_t count) {
  std::atomic<LeastExponent> least = exponent_of_none;
  parallel_for(count, 1, [&](std::int64_t begin, std::int64_t end) {
    const LeastExponent own = least_exponent(data + (2 * begin), end - begin);
    LeastExponent seen = least;
    while (own < seen && !least.compare_exchange_weak(seen, own)) {
    }
  });
  return least;
}

/// A step of its own, so that prepared filters are scanned once.
class FindLeastExponent final : public PlanFor<CopyProblem> {
 public:
  explicit FindLeastExponent(const Operand& dense)
      : PlanFor("least_exponent"), count_(count_of(dense.shape)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    *reinterpret_cast<LeastExponent*>(arguments.data.out) =
        least_exponent_by_team(arguments.data.x, count_);
  }

 private:
  std::int64_t count_;
};

/// oneDNN is given no residual, so that operand brings the filters' least exponent.
class Redo final : public PlanFor<ConvProblem> {
 public:
  Redo(const Refs<ConvProblem>& operands, const RedoConditions& conditions, PlanPtr exact)
      : PlanFor("redo", exact->workspace_bytes()),
        operands_(operands),
        conditions_(conditions),
        exact_(std::move(exact)) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    const std::optional<std::size_t>& scanned = conditions_.if_not_finite;
    if ((conditions_.if_flushed && may_have_flushed(arguments.data)) ||
        (scanned &&
         has_non_finite(operand_at(operands_, *scanned), operand_at(arguments.data, *scanned)))) {
      Arguments own = arguments;
      own.data.residual = nullptr;
      exact_->run_any(queue, own.erased());
    }
  }

 private:
  bool may_have_flushed(const ConvOperands<std::byte*>& data) const {
    // Rounding to bf16 flushes too, and the bias is one more addend of what is rounded.
    if (operands_.bias && operands_.bias.dtype == DType::bf16) {
      const std::int64_t step = 2 * operands_.bias.stride(1);
      const LeastExponent bias = least_exponent(data.bias, 1, operands_.out.size(1), step);
      if (may_flush(bias, exponent_of_one)) return true;
    }
    return may_flush(least_exponent_by_team(data.x, count_of(operands_.x.shape)),
                     *reinterpret_cast<const LeastExponent*>(data.residual));
  }

  Refs<ConvProblem> operands_;
  RedoConditions conditions_;
  PlanPtr exact_;
};

}  // namespace

void add_redo(Recipe<ConvProblem>& recipe, Refs<ConvProblem> operands,
              const RedoConditions& conditions, PlanPtr exact) {
  if (conditions.if_flushed) {
    operands.residual = recipe.scratch(DType::i32, {1}, {0}, ConvProblem::position_of("w"));
    recipe.step<CopyProblem>(std::make_shared<FindLeastExponent>(operands.w),
                             {.x = operands.w, .out = operands.residual});
  }
  recipe.step<ConvProblem>(std::make_shared<Redo>(operands, conditions, std::move(exact)),
                           operands);
}

}  // namespace gemmet::detail::cpu
