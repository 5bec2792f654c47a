#pragma once

// What matmul and conv share: two inputs, an epilogue, and a plan form.

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/elementwise.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet::detail {

/// The options that both take.
struct FusedOptions {
  Epilogue epilogue;
  Precision precision = Precision::strict;
  bool deterministic = true;
  bool tune = true;

  auto fields() const {
    const auto& [first, second, third, fourth] = *this;
    return std::tie(first, second, third, fourth);
  }
};

template <HasEpilogue P>
void apply(const FusedOptions& options, Request<P>& request) {
  request.problem.epilogue = options.epilogue;
  request.problem.precision = options.precision;
  request.problem.deterministic = options.deterministic;
  request.reduced.may_tune = options.tune;
}

/// For floating-point inputs, which are the family's first two operands.
template <HasEpilogue P>
void check_input_dtypes(const P& problem, const Names<P>& names, bool takes_complex) {
  const DType input = problem.operand(0).dtype;
  const DType output = problem.out.dtype;
  const std::string_view first = operand_at(names, 0);
  if (!is_floating(input) || (!takes_complex && is_complex(input))) {
    throw Unsupported(fmt::format("{}: {} takes no {}", first, problem.name(), to_string(input)));
  }
  if (const DType second = problem.operand(1).dtype; second != input) {
    refuse(operand_at(names, 1), "is {}, but {} is {}", to_string(second), first, to_string(input));
  }
  if (output != input && output != accumulator_of(input)) {
    refuse(names.out, "is {}, but {} inputs give {}{}", to_string(output), to_string(input),
           to_string(input), is_16_bit_float(input) ? " or f32" : "");
  }
}

template <HasEpilogue P>
void check_epilogue(const P& problem) {
  const DType output = problem.out.dtype;
  const Activation activation = problem.epilogue.activation;
  check_addend_dtype(problem.bias, "bias", problem.out);
  check_addend_dtype(problem.residual, "residual", problem.out);
  if (is_complex(output) && problem.epilogue.has_activation()) {
    refuse("activation", "{} is not defined for {}", to_string(activation.kind()),
           to_string(output));
  }
  check_range(activation, output);
  if (problem.precision > Precision::f32_split) {
    refuse("precision", "{} is no Precision", static_cast<int>(problem.precision));
  }
}

/// With an empty first input every sum is 0, and the epilogue is all that runs.
template <HasEpilogue P>
void drop_empty_sums(Request<P>& request) {
  const P& problem = request.problem;
  if (count_of(problem.operand(0).shape) > 0) return;
  const bool only_clears = problem.out.dtype == DType::i32;
  FillProblem fill;
  fill.out = problem.out;
  request.reduced.problem = only_clears ? fill.clone() : epilogue_of(problem).clone();
  request.reduced.rebind = [only_clears](AnyArguments& arguments) {
    const EpilogueArguments pass = epilogue_of(ArgumentsFor<P>{arguments});
    std::byte* const workspace = arguments.workspace;
    arguments =
        only_clears ? AnyArguments{{}, {pass.data.out}, AnyValues{FillValues{}}} : pass.erased();
    arguments.workspace = workspace;
  };
}

}  // namespace gemmet::detail
