#pragma once

// What the list of back ends knows of ROCm.

#include <memory>
#include <vector>

#include "plan/backend.hpp"
#include "vendor/library.hpp"

namespace gemmet::detail::rocm {

/// Each throws Unavailable, with the reason: for no device at all, or for one that cannot be used.
int device_count();
void require_usable(int index);

std::unique_ptr<Backend> make_backend(int index);
std::vector<vendor::LibraryStatus> libraries();

}  // namespace gemmet::detail::rocm
