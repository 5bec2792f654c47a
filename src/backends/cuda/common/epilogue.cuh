#pragma once

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/numbers.cuh"
#include "core/activation_math.hpp"

namespace gemmet::detail::cuda::kernels {

/// Selectors: each takes one operand's member from any struct that has a member of that name.
struct SelectBias {
  template <class Operands>
  __device__ __forceinline__ auto operator()(const Operands& operands) const {
    return operands.bias;
  }
};
struct SelectResidual {
  template <class Operands>
  __device__ __forceinline__ auto operator()(const Operands& operands) const {
    return operands.residual;
  }
};
struct SelectOut {
  template <class Operands>
  __device__ __forceinline__ auto operator()(const Operands& operands) const {
    return operands.out;
  }
};

/// Applies the epilogue to `Count` accumulators, in place. `load(select)` returns a Chunk of the
/// matching elements of one addend: `select(epilogue.data)` is its pointer, `select(strides)` its
/// stride, and so on. An absent addend is not loaded, and nor is out when beta is 0.
/// `IsRough` allows fast-math activations, for 16-bit results.
template <bool IsRough = false, int Count, class T, class Load>
__device__ __forceinline__ void apply_epilogue(const Epilogue& epilogue, T (&values)[Count],
                                               Load load) {
  const T alpha = value_of<T>(epilogue.alpha);
  const T beta = value_of<T>(epilogue.beta);
  if (!equals(alpha, 1)) {
#pragma unroll
    for (T& value : values) value = alpha * value;
  }
  const auto add = [&](const auto& addends, bool conjugate, const T* factor) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const T addend = widened(addends.values[i], conjugate);
      values[i] += factor != nullptr ? *factor * addend : addend;
    }
  };
  if (!equals(beta, 0)) add(load(SelectOut{}), epilogue.conjugate.out, &beta);
  if (epilogue.data.bias != nullptr) add(load(SelectBias{}), epilogue.conjugate.bias, nullptr);
  if (epilogue.data.residual != nullptr) {
    add(load(SelectResidual{}), epilogue.conjugate.residual, nullptr);
  }
  if constexpr (is_real<T>) {
    activate_all<IsRough>(epilogue.activation, static_cast<T>(epilogue.parameter), values, Count,
                          values);
  } else {
#pragma unroll
    for (T& value : values) value = conjugated_if(epilogue.conjugate.out, value);
  }
}

}  // namespace gemmet::detail::cuda::kernels
