#include "support/heap_count.hpp"

#include <cstdlib>
#include <new>
#include <utility>

// The linker's bounds of this program's code. A vendor's library is not to be blamed for a fault.
extern "C" const char __executable_start;  // NOLINT(readability-identifier-naming)
extern "C" const char etext;

namespace {

thread_local std::size_t allocations = 0;
/// Counts down to the call that fails, and stays at 0.
thread_local std::size_t fuse = 0;

}  // namespace

namespace gemmet::test {

std::size_t heap_allocations() { return allocations; }

HeapFault::HeapFault(std::size_t calls_to_spare) { fuse = calls_to_spare + 1; }
HeapFault::~HeapFault() { fuse = 0; }
bool HeapFault::has_struck() { return fuse == 0; }

HeapFault::Pause::Pause() : fuse_(std::exchange(fuse, 0)) {}
HeapFault::Pause::~Pause() { fuse = fuse_; }

}  // namespace gemmet::test

void* operator new(std::size_t bytes) {
  ++allocations;
  const auto* const caller = static_cast<const char*>(__builtin_return_address(0));
  if (fuse > 0 && caller >= &__executable_start && caller < &etext && --fuse == 0) {
    throw std::bad_alloc();
  }
  void* const block = std::malloc(bytes == 0 ? 1 : bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
// std::stable_sort takes its buffer from here. A sanitizer's own version would not match free().
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes == 0 ? 1 : bytes);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
