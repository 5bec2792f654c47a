#pragma once

#include "ops/call.hpp"
#include "ops/scalars.hpp"

namespace gemmet::detail {

/// A backward pass still reads an alpha on the device after it has written its first gradient.
template <class P>
void check_alpha_apart(const Scalar& alpha, const Views<P>& views) {
  if (alpha.address() == nullptr) return;
  for (std::size_t i = 0; i < P::declared_family.roles.size(); ++i) {
    const Role& role = P::declared_family.roles[i];
    const ConstView* const view = operand_at(views, i);
    if (view != nullptr && role.is(Use::written)) element_of(alpha, "alpha", *view, role.name);
  }
}

}  // namespace gemmet::detail
