#pragma once

#include <memory>
#include <vector>

#include "plan/backend.hpp"
#include "vendor/library.hpp"

namespace gemmet::detail::cpu {

std::unique_ptr<Backend> make_backend();
std::vector<vendor::LibraryStatus> libraries();

}  // namespace gemmet::detail::cpu
