#pragma once

#include <cstdint>
#include <gemmet/export.hpp>
#include <string_view>

namespace gemmet {

/// Which function an Activation is. Activation's factory functions give the formulas.
enum class ActivationKind : std::uint8_t {
  identity = 0,
  relu = 1,
  clipped_relu = 2,
  elu = 3,
  sigmoid = 4,
  tanh = 5,
  swish = 6,
  gelu = 7,
  gelu_tanh = 8,
  leaky_relu = 9,
  hardswish = 10,
  hardsigmoid = 11,
};

/// A function applied to each element of a result. All of them propagate NaN.
class GEMMET_API Activation {
 public:
  constexpr Activation() = default;

  /// x, which is also the default.
  static constexpr Activation identity() noexcept { return {}; }
  /// max(x, 0)
  static constexpr Activation relu() noexcept { return {ActivationKind::relu, 0}; }
  /// min(max(x, 0), ceiling). The ceiling is not negative.
  static Activation clipped_relu(double ceiling = 6);
  /// x if x > 0, else alpha * (exp(x) - 1)
  static Activation elu(double alpha = 1);
  /// 1 / (1 + exp(-x))
  static constexpr Activation sigmoid() noexcept { return {ActivationKind::sigmoid, 0}; }
  static constexpr Activation tanh() noexcept { return {ActivationKind::tanh, 0}; }
  /// x * sigmoid(beta * x)
  static Activation swish(double beta = 1);
  /// x * (1 + erf(x / sqrt(2))) / 2
  static constexpr Activation gelu() noexcept { return {ActivationKind::gelu, 0}; }
  /// x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2
  static constexpr Activation gelu_tanh() noexcept { return {ActivationKind::gelu_tanh, 0}; }
  /// swish with a beta of 1, by PyTorch's name.
  static constexpr Activation silu() noexcept { return {ActivationKind::swish, 1}; }
  /// x if x > 0, else negative_slope * x
  static Activation leaky_relu(double negative_slope = 0.01);
  /// x * hardsigmoid(x)
  static constexpr Activation hardswish() noexcept { return {ActivationKind::hardswish, 0}; }
  /// min(max(x + 3, 0), 6) / 6, as in PyTorch
  static constexpr Activation hardsigmoid() noexcept { return {ActivationKind::hardsigmoid, 0}; }
  /// The activation of this name, such as "gelu_tanh" or "silu", with its default parameter.
  static Activation parse(std::string_view name);

  constexpr ActivationKind kind() const noexcept { return kind_; }
  /// The ceiling, alpha, beta or slope; 0 for the kinds that have none.
  constexpr double parameter() const noexcept { return parameter_; }

  friend constexpr bool operator==(Activation left, Activation right) noexcept {
    return left.kind_ == right.kind_ && left.parameter_ == right.parameter_;
  }

 private:
  constexpr Activation(ActivationKind kind, double parameter) noexcept
      : kind_(kind), parameter_(parameter) {}
  ActivationKind kind_ = ActivationKind::identity;
  double parameter_ = 0;
};

/// The enumerator's name.
GEMMET_API std::string_view to_string(ActivationKind kind) noexcept;

}  // namespace gemmet
