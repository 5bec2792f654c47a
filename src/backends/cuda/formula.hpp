#pragma once

#include <bit>
#include <cmath>

#include "backends/cuda/kernels/formula.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail::cuda {

/// The part of the formula that is known at planning.
inline kernels::Formula kernel_formula(const Problem& problem) {
  kernels::Formula formula;
  formula.activation = problem.formula.activation.kind();
  formula.parameter = problem.formula.activation.parameter();
  formula.conjugate = {problem.a.conjugate, problem.b.conjugate, problem.bias.conjugate,
                       problem.residual.conjugate, problem.out.conjugate};
  return formula;
}

/// Adds what is known at a run.
inline void bind(kernels::Formula& formula, const Arguments& arguments) {
  const auto factor = [](const Factor& given) {
    return kernels::Factor{given.value.real(), given.value.imag(), given.address, given.dtype,
                           given.conjugate};
  };
  formula.alpha = factor(arguments.alpha);
  formula.beta = factor(arguments.beta);
  const PerSlot<std::byte*>& data = arguments.data;
  formula.data = {data.a, data.b, data.bias, data.residual, data.out, data.c, data.d};
  formula.epsilon = arguments.epsilon;
  formula.root_of_epsilon = std::sqrt(arguments.epsilon);
  formula.pattern = std::bit_cast<uint4>(arguments.pattern);
  formula.workspace = arguments.workspace;
}

template <class ValueOf>
auto for_each_slot(const ValueOf& value_of) -> kernels::Each<decltype(value_of(Slot::a))> {
  return {value_of(Slot::a),   value_of(Slot::b), value_of(Slot::bias), value_of(Slot::residual),
          value_of(Slot::out), value_of(Slot::c), value_of(Slot::d)};
}

}  // namespace gemmet::detail::cuda
