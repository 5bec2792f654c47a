#pragma once

// The extension's functions. Their arguments are positional, and those left off the end are None.
// They are builtins, which is what torch.compile can be given a substitute for.

#include <functional>
#include <utility>

#include "call.hpp"

namespace gemmet::python {

enum class Role : std::uint8_t {
  /// It takes shapes, and hands symbolic ones to _torch/shapes.py.
  shape,
  /// It hands a call that PyTorch must see to _torch/operators.py. `kernels` has a twin that never
  /// does, which is a kernel as in Call.
  arrays,
  /// `backward` has a twin too, which first takes Call's dictionary of gradients.
  differentiable,
};

inline constexpr std::size_t max_arguments = 24;
using Body = std::function<nb::object(Call&, const Given*)>;

void define_entries(nb::module_& module, const char* name, Role role, Body body);

template <class... Parameters>
void define(nb::module_& module, const char* name, nb::object (*function)(Call&, Parameters...),
            Role role = Role::arrays) {
  static_assert(sizeof...(Parameters) <= max_arguments);
  define_entries(module, name, role, [function](Call& call, const Given* given) {
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return function(call, given[Index]...);
    }(std::index_sequence_for<Parameters...>{});
  });
}

template <class... Parameters>
void define(nb::module_& module, const char* name, nb::object (*function)(Parameters...)) {
  define_entries(module, name, Role::shape, [function](Call& /*call*/, const Given* given) {
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return function(given[Index]...);
    }(std::index_sequence_for<Parameters...>{});
  });
}

/// Says that autocast does not concern a function's calls in which this argument is given.
void skip_autocast_beside(Given function, std::size_t slot);

/// Sets Python's exception to the library's.
void set_error(const Error& error);

}  // namespace gemmet::python
