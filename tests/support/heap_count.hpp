#pragma once

#include <cstddef>

namespace gemmet::test {

/// How often this thread has called operator new.
std::size_t heap_allocations();

}  // namespace gemmet::test
