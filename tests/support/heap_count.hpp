#pragma once

#include <cstddef>

namespace gemmet::test {

/// How often this thread has called operator new.
std::size_t heap_allocations();

/// While it lives, one call of operator new from this program's own code on this thread throws.
class HeapFault {
 public:
  explicit HeapFault(std::size_t calls_to_spare);
  HeapFault(const HeapFault&) = delete;
  HeapFault& operator=(const HeapFault&) = delete;
  ~HeapFault();

  static bool has_struck();

  /// While one lives, nothing fails or counts. A vendor's library calls the program's own copies of
  /// the standard library's templates.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    std::size_t fuse_;
  };
};

}  // namespace gemmet::test
