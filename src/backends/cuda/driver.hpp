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

}  // namespace gemmet::detail::cuda
