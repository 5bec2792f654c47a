#pragma once

// What the recorded calls that have an Epilogue share.

#include <fmt/core.h>

#include "bench/operand_pool.hpp"
#include "core/dtypes.hpp"
#include "families/retype.hpp"
#include "families/workload.hpp"
#include "ops/call.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::tools {

inline Layout layout_of(const detail::Operand& operand) {
  return {operand.dtype, operand.shape, operand.strides, operand.alignment};
}

inline std::optional<OperandSpec> spec_of(const detail::Operand& operand) {
  if (!operand) return std::nullopt;
  return OperandSpec{layout_of(operand), operand.conjugate};
}

/// `Base` is the workload of P's family.
template <class Base, class P>
class Recorded : public Base {
 public:
  explicit Recorded(const P& problem)
      : Base(problem.operand(0).dtype,
             {problem.bias.present, problem.residual.present, problem.epilogue.activation.kind()}),
        problem_(problem) {}

  /// Operands of the inputs' dtype take the new one, and the others its accumulator's.
  void apply(const Overrides& overrides) override {
    if (!overrides.dtype) return;
    const DType from = problem_.operand(0).dtype;
    const DType to = this->dtype = *overrides.dtype;
    for_each_operand(problem_, [&](detail::Operand& operand) {
      retype(operand, from, to);
      operand.conjugate = operand.conjugate && detail::is_complex(to);
    });
  }

  std::optional<double> flop_count() const final {
    return (detail::is_complex(this->dtype) ? 4 : 1) * operation_count(problem_);
  }
  std::size_t workspace_limit() const final { return problem_.workspace_limit; }

  detail::Call reduce(Context& ctx, const Operands& operands) const final {
    detail::Call call = Base::reduce(ctx, operands);
    // The record may ask for a plan that takes any scalars, which takes these too.
    if (call.problem && call.problem->is<P>()) {
      static_cast<P&>(*call.problem).epilogue = problem_.epilogue;
    }
    return call;
  }

  void run(Context& ctx, const Operands& operands) const final {
    submit(detail::ContextState::of(ctx), reduce(ctx, operands));
  }

 protected:
  template <class Options>
  Options with_recorded_options(Options options, const Operands& operands) const {
    options.precision = problem_.precision;
    options.deterministic = problem_.deterministic;
    return with_epilogue<typename Base::Input>(std::move(options), operands,
                                               problem_.epilogue.activation);
  }

  std::optional<OperandSpec> initial_spec() const {
    return only_if(problem_.epilogue.beta != ScalarUse::none, out_spec().layout);
  }
  OperandSpec out_spec() const { return {layout_of(problem_.out), problem_.out.conjugate}; }

  P problem_;
};

/// A convolution in either direction.
template <class Base, class P>
class RecordedImages : public Recorded<Base, P> {
 public:
  using Recorded<Base, P>::Recorded;

  void check_call() const override { dry_run(*this); }

  std::string summary() const override {
    return fmt::format("{} by {} recorded", to_string(problem_.x.shape),
                       to_string(problem_.w.shape));
  }

  Fields fields() const override { return {{"call", exact_text(problem_)}}; }

  OperandSpecs operands() const override {
    // A problem's bias is broadcast to out's shape, and a call's has one value a channel.
    detail::Operand per_channel = problem_.bias;
    per_channel.shape = {problem_.bias.size(1)};
    per_channel.strides = {problem_.bias.stride(1)};
    return {{spec_of(problem_.x), spec_of(problem_.w), spec_of(per_channel),
             spec_of(problem_.residual), this->initial_spec()},
            this->out_spec(),
            Base::initial};
  }

 protected:
  using Recorded<Base, P>::problem_;
};

}  // namespace gemmet::tools
