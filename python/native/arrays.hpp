#pragma once

// Views of the frameworks' arrays.

#include <nanobind/ndarray.h>

#include <optional>

#include "common.hpp"

namespace gemmet::python {

/// One of the classes of _frameworks.py. It lives as long as the process.
class Framework;
struct FrameworkMemory;

struct Array {
  View view;
  const Framework* framework;
  /// The array that owns the view's memory: the one passed, or a conversion of it.
  nb::object owner;
};

/// Describes an array with no call into Python, and gives 0 or else sets Python's exception.
using Describer = int (*)(void* array, nb::dlpack::dltensor* tensor);
/// That of a framework's capsule for DLPack's C exchange API, or null for any other object.
Describer describer_in(Given capsule);

bool is_array(Given value);
/// Throws InvalidArgument if it is not an array.
const Framework& framework_for(Given value, std::string_view name);
Array read_array(const Framework& framework, Given value, std::string_view name, bool is_written);
/// A view of the same memory as u8, or else the value itself.
nb::object as_bytes_if_boolean(Given value);

/// A new array of like's kind and device. The dtype is NumPy's name for one, the
/// framework's own, or None for like's. `order` lists its
/// dimensions from the outermost in memory, unless it is row-major.
nb::object empty_array(const Array& like, const Dims& shape, Given dtype,
                       const std::optional<Dims>& order);
/// The framework's current stream on a GPU.
NativeStream current_stream(const Framework& framework, Device device);
/// Null for one that has no GPU.
const FrameworkMemory* memory_of(const Framework& framework);
/// Increments a PyTorch tensor's version counter.
void note_write(const Framework& framework, Given array);

}  // namespace gemmet::python
