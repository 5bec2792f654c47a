#pragma once

// Python's values as the library's options.

#include <gemmet/cross_entropy.hpp>
#include <initializer_list>

#include "common.hpp"

namespace gemmet::python {

std::int64_t integer_of(Given value, std::string_view name);
int axis_of(Given value);
double real_of(Given value, std::string_view name);
std::complex<double> complex_of(Given value, std::string_view name);
bool flag_of(Given value, std::string_view name);
void* address_in(Given integer);

/// One integer, or a sequence of them.
Dims sizes_of(Given value, std::string_view name);
/// The same, with a message of its own for an array that is passed in place of its shape.
Dims shape_in(Given value, std::string_view name);
/// None is empty, which stands for the window.
Dims pool_stride_of(Given value);
/// Sizes, (before, after) pairs, "same" or "valid".
Padding padding_of(Given value);
/// None is the identity.
Activation activation_of(Given value);
LossReduction loss_reduction_of(Given value);

/// The index of a string among `words`.
int index_of(Given value, std::string_view name, std::initializer_list<std::string_view> words);

/// `words` name the enumerators in order.
template <class Enum>
Enum choice_of(Given value, std::string_view name, std::initializer_list<std::string_view> words) {
  return static_cast<Enum>(index_of(value, name, words));
}

}  // namespace gemmet::python
