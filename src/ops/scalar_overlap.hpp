#pragma once

#include "ops/call.hpp"
#include "ops/scalars.hpp"

namespace gemmet::detail {

/// A call with several outputs still reads a scalar on the device after it has written the first.
template <class P>
void check_apart_from_outputs(const Scalar& scalar, std::string_view name, const Views<P>& views) {
  if (scalar.address() == nullptr) return;
  for (std::size_t i = 0; i < P::declared_family.roles.size(); ++i) {
    const Role& role = P::declared_family.roles[i];
    const ConstView* const view = operand_at(views, i);
    if (view != nullptr && role.is(Use::written)) element_of(scalar, name, *view, role.name);
  }
}

}  // namespace gemmet::detail
