#pragma once

// What the list of back ends knows of CUDA. It is defined in builds with no CUDA toolkit too.

#include <memory>
#include <vector>

#include "plan/backend.hpp"
#include "vendor/library.hpp"

namespace gemmet::detail::cuda {

/// Throws Unavailable, with the reason, rather than return 0.
int device_count();
std::unique_ptr<Backend> make_backend(int index);
std::vector<vendor::LibraryStatus> libraries();
/// The device that managed memory was allocated on, or 0 if that is not known.
int device_of_managed(const void* address);

}  // namespace gemmet::detail::cuda
