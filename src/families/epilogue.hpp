#pragma once

// What the families with alpha and beta share.

#include <complex>
#include <gemmet/activation.hpp>
#include <gemmet/plan.hpp>
#include <gemmet/precision.hpp>
#include <tuple>

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

/// A scalar as a plan gets it: `value`, or the element at `address` in the device's memory.
struct Factor {
  std::complex<double> value;
  const void* address = nullptr;
  DType dtype = DType::f32;
  bool conjugate = false;
};

struct Scalars {
  Factor alpha{.value = 1};
  Factor beta{.value = 0};
};

inline constexpr std::array<std::string_view, 3> scalar_use_names{"none", "host", "any"};

/// out = activation(alpha * result + beta * out + bias + residual), as far as planning knows it.
/// bias and residual are operands with out's shape, and every plan must be right when residual is
/// out itself.
struct Epilogue {
  ScalarUse alpha = ScalarUse::none;
  ScalarUse beta = ScalarUse::none;
  Activation activation{};

  bool has_activation() const { return activation.kind() != ActivationKind::identity; }
  bool has_scalars() const { return alpha != ScalarUse::none || beta != ScalarUse::none; }
  /// Vendors get only host scalars. An alpha of 0 is none of those, as they skip the product then.
  bool needs_own_scalars() const { return alpha == ScalarUse::any || beta == ScalarUse::any; }

  void attributes(AttributeVisitor& visit) {
    visit("alpha", alpha, scalar_use_names);
    visit("beta", beta, scalar_use_names);
    visit("activation", activation);
  }
  auto fields() const {
    const auto& [of_alpha, of_beta, function] = *this;
    return std::tie(of_alpha, of_beta, function);
  }
  friend bool operator==(const Epilogue&, const Epilogue&) = default;
};

/// A problem with the operands and the attribute that Epilogue describes.
template <class P>
concept HasEpilogue = requires(P problem) {
  problem.bias;
  problem.residual;
  problem.out;
  problem.epilogue;
};

/// Whether out is anything but the bare result.
template <HasEpilogue P>
bool has_epilogue(const P& problem) {
  return problem.bias || problem.residual || problem.epilogue.has_scalars() ||
         problem.epilogue.has_activation();
}

inline constexpr std::array<std::string_view, 3> precision_names{"strict", "tf32", "f32_split"};

inline std::string_view name_of(Precision precision) {
  return precision_names[static_cast<std::size_t>(precision)];
}

/// Only f32 arithmetic has more than one precision.
inline Precision precision_for(DType input, Precision asked) {
  return input == DType::f32 || input == DType::c64 ? asked : Precision::strict;
}

}  // namespace gemmet::detail
