#pragma once

// From the caller's Scalar to a plan's Factor.

#include <gemmet/scalar.hpp>
#include <string_view>

#include "families/epilogue.hpp"

namespace gemmet::detail {

/// The narrowest ScalarUse that admits each scalar.
inline ScalarUse alpha_use(const Scalar& alpha) {
  if (alpha.address() != nullptr) return ScalarUse::any;
  if (alpha.value() == 1.0) return ScalarUse::none;
  return alpha.value() == 0.0 ? ScalarUse::any : ScalarUse::host;
}

inline ScalarUse beta_use(const Scalar& beta) {
  if (beta.address() != nullptr) return ScalarUse::any;
  return beta.value() == 0.0 ? ScalarUse::none : ScalarUse::host;
}

/// Checks a scalar that is only converted to out's dtype, and so may have any size.
Factor element_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                  std::string_view out_name);
/// The same for one that is multiplied with, whose range is checked too.
Factor factor_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                 std::string_view out_name);
Scalars scalars_of(const Scalar& alpha, const Scalar& beta, const ConstView& out,
                   std::string_view out_name);

[[noreturn]] void refuse_beside_integers(std::string_view name);

}  // namespace gemmet::detail
