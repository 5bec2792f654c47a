#pragma once

// Fills in a kernels::Epilogue: partly at planning, and the rest at each run.

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "families/epilogue.hpp"

namespace gemmet::detail::cuda {

inline kernels::Factor kernel_factor(const Factor& factor) {
  return {factor.value.real(), factor.value.imag(), factor.address, factor.dtype, factor.conjugate};
}

/// The part that is known at planning.
template <HasEpilogue P>
kernels::Epilogue kernel_epilogue(const P& problem) {
  kernels::Epilogue epilogue;
  epilogue.activation = problem.epilogue.activation.kind();
  epilogue.parameter = problem.epilogue.activation.parameter();
  epilogue.conjugate = {problem.bias.conjugate, problem.residual.conjugate, problem.out.conjugate};
  return epilogue;
}

/// Adds a run's scalars and pointers.
template <HasEpilogue P>
void bind(kernels::Epilogue& epilogue, const ArgumentsFor<P>& arguments) {
  epilogue.alpha = kernel_factor(arguments.alpha);
  epilogue.beta = kernel_factor(arguments.beta);
  epilogue.data = {arguments.data.bias, arguments.data.residual, arguments.data.out};
}

template <HasEpilogue P>
kernels::Addends<std::int64_t> addend_strides(const P& problem, int dim) {
  return {problem.bias.stride(dim), problem.residual.stride(dim), problem.out.stride(dim)};
}

}  // namespace gemmet::detail::cuda
