#pragma once

// The activations' derivatives, for the gradients' references.

#include "reference/sums.hpp"

namespace gemmet::reference {

/// At a kink it is PyTorch's.
inline double slope_of(Activation activation, double x) {
  if (activation.kind() == ActivationKind::identity) return 1;
  if (std::isnan(x)) return x;
  const double parameter = activation.parameter();
  const auto squared_sech = [](double u) { return 1 / (std::cosh(u) * std::cosh(u)); };
  const auto limit_of = [](double huge, double tiny) { return tiny == 0 ? 0 : huge * tiny; };
  switch (activation.kind()) {
    case ActivationKind::identity: return 1;
    case ActivationKind::relu: return x > 0 ? 1 : 0;
    case ActivationKind::clipped_relu: return x > 0 && x < parameter ? 1 : 0;
    case ActivationKind::elu: return x > 0 ? 1 : parameter * std::exp(x);
    case ActivationKind::sigmoid: return squared_sech(x / 2) / 4;
    case ActivationKind::tanh: return squared_sech(x);
    case ActivationKind::swish: {
      const double u = limit_of(x, parameter) / 2;
      return (1 + std::tanh(u) + limit_of(u, squared_sech(u))) / 2;
    }
    case ActivationKind::gelu:
      return (std::erfc(-x / std::numbers::sqrt2) / 2) +
             limit_of(x, std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
    case ActivationKind::gelu_tanh: {
      const double root = std::sqrt(2 / std::numbers::pi);
      const double u = root * (x + (0.044715 * x * x * x));
      const double steepness = root * (x + (3 * 0.044715 * x * x * x));
      return (1 + std::tanh(u) + limit_of(steepness, squared_sech(u))) / 2;
    }
    case ActivationKind::leaky_relu: return x > 0 ? 1 : parameter;
    case ActivationKind::hardswish: return x <= -3 ? 0 : (x >= 3 ? 1 : (x / 3) + 0.5);
    case ActivationKind::hardsigmoid: return std::abs(x) < 3 ? 1.0 / 6 : 0;
  }
  return x;
}

/// How far the derivative can move when x moves by `error`: across a kink, the whole jump.
inline double slope_error(Activation activation, double x, double error) {
  const double slope = slope_of(activation, x);
  return std::max(std::abs(slope_of(activation, x - error) - slope),
                  std::abs(slope_of(activation, x + error) - slope));
}

}  // namespace gemmet::reference
