#pragma once

// Views of the frameworks' arrays.

#include <optional>

#include "common.hpp"

namespace gemmet::python {

/// One of the classes of _frameworks.py. It lives as long as the process.
class Framework;

struct Array {
  View view;
  const Framework* framework;
  /// What the view is of, which may be a stand-in for what was passed.
  nb::object owner;
};

bool is_array(Given value);
Array read_array(Given value, std::string_view name, bool is_written);

/// A new array of like's kind and device. With no dtype it has like's.
nb::object empty_array(const Array& like, const Dims& shape, const char* dtype, bool channels_last);
/// The framework's current stream on a GPU.
NativeStream current_stream(const Framework& framework, Device device);
void note_write(const Framework& framework, Given array);

}  // namespace gemmet::python
