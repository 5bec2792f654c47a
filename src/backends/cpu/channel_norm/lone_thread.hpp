#pragma once

#include "backends/common/channel_norm/params.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "core/element_types.hpp"

namespace gemmet::detail::cpu {

/// For f32 and f64.
template <class Real>
void multiply_by_derivative(Activation activation, const Real* inputs, int count, Real* gradients);

/// The Team of whole_groups.hpp, with one member.
struct LoneThread {
  static constexpr int lane = 0;
  static constexpr int size = 1;

  static channel_norm::Sums sum(const channel_norm::Sums& sums) { return sums; }
  static void wait_for_partials() {}
  static double maximum(double value) { return value; }

  template <class Real>
  Real activate(Real z) const {
    auto* const bytes = reinterpret_cast<std::byte*>(&z);
    row_activator(dtype_of<Real>)(activation, bytes, 1, bytes);
    return z;
  }
  template <class Real>
  Real gradient(Real z, Real dout) const {
    multiply_by_derivative(activation, &z, 1, &dout);
    return dout;
  }

  static double widened(double value, DType /*dtype*/) { return value; }
  static double fetch(const void* data, std::int64_t at, DType dtype) {
    switch (dtype) {
      case DType::f16: return static_cast<float>(static_cast<const Float16*>(data)[at]);
      case DType::bf16: return static_cast<float>(static_cast<const BFloat16*>(data)[at]);
      case DType::f32: return static_cast<const float*>(data)[at];
      default: return static_cast<const double*>(data)[at];
    }
  }

  static void store(void* data, std::int64_t at, DType dtype, double value) {
    const auto single = static_cast<float>(value);
    switch (dtype) {
      case DType::f16: static_cast<Float16*>(data)[at] = static_cast<Float16>(single); break;
      case DType::bf16: static_cast<BFloat16*>(data)[at] = static_cast<BFloat16>(single); break;
      case DType::f32: static_cast<float*>(data)[at] = single; break;
      default: static_cast<double*>(data)[at] = value;
    }
  }

  Activation activation;
};

}  // namespace gemmet::detail::cpu
