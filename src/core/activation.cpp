#include <array>
#include <cmath>
#include <gemmet/activation.hpp>

#include "core/errors.hpp"

namespace gemmet {
namespace {

double finite(double value, std::string_view name) {
  if (!std::isfinite(value)) detail::refuse(name, "must be finite, not {}", value);
  return value;
}

}  // namespace

Activation Activation::clipped_relu(double ceiling) {
  if (std::isnan(ceiling) || ceiling < 0) {
    detail::refuse("ceiling", "must be 0 or more, not {}", ceiling);
  }
  return {ActivationKind::clipped_relu, ceiling};
}

Activation Activation::elu(double alpha) { return {ActivationKind::elu, finite(alpha, "alpha")}; }
Activation Activation::swish(double beta) { return {ActivationKind::swish, finite(beta, "beta")}; }

Activation Activation::leaky_relu(double negative_slope) {
  return {ActivationKind::leaky_relu, finite(negative_slope, "negative_slope")};
}

Activation Activation::parse(std::string_view name) {
  if (name == "silu") return silu();
  std::string known;
  for (const Activation activation :
       std::array{identity(), relu(), clipped_relu(), elu(), sigmoid(), tanh(), swish(), gelu(),
                  gelu_tanh(), leaky_relu(), hardswish(), hardsigmoid()}) {
    if (to_string(activation.kind()) == name) return activation;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", to_string(activation.kind()));
  }
  detail::refuse("activation", "'{}' is not one of {}, silu", name, known);
}

std::string_view to_string(ActivationKind kind) noexcept {
  switch (kind) {
    case ActivationKind::identity: return "identity";
    case ActivationKind::relu: return "relu";
    case ActivationKind::clipped_relu: return "clipped_relu";
    case ActivationKind::elu: return "elu";
    case ActivationKind::sigmoid: return "sigmoid";
    case ActivationKind::tanh: return "tanh";
    case ActivationKind::swish: return "swish";
    case ActivationKind::gelu: return "gelu";
    case ActivationKind::gelu_tanh: return "gelu_tanh";
    case ActivationKind::leaky_relu: return "leaky_relu";
    case ActivationKind::hardswish: return "hardswish";
    case ActivationKind::hardsigmoid: return "hardsigmoid";
  }
  return "unknown";
}

}  // namespace gemmet
