#pragma once

// Sums that are kept in out may overflow on the way to a result that does not. So any addend that
// is large enough to cause that is left out, and a slow pass then adds those with a wider range.

#include <atomic>
#include <cmath>
#include <limits>
#include <type_traits>

#include "backends/cpu/indexing/lines.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cpu {

/// A sum absorbs smaller addends long before it nears the largest number.
template <class Real>
GEMMET_INLINE bool is_huge(Real addend) {
  const Real size = std::abs(addend);
  return (size >= static_cast<Real>(sizeof(Real) == 4 ? 0x1p64 : 0x1p960)) &
         (size <= std::numeric_limits<Real>::max());
}

/// The addend, or if it is huge minus zero, which changes no sum. `left_out` then becomes 1.
template <class T>
GEMMET_INLINE T unless_huge(T addend, int& left_out) {
  if constexpr (std::is_floating_point_v<T>) {
    left_out |= is_huge(addend) ? 1 : 0;
    return is_huge(addend) ? -T{0} : addend;
  } else {
    return addend;
  }
}

/// What a run's threads have left out.
class HugeAddends {
 public:
  void note(int left_out) {
    if (left_out != 0) exist_.store(true, std::memory_order_relaxed);
  }
  /// Once all others are in out.
  void add(const Lines& lines, const IndexingArguments& arguments) const;

 private:
  std::atomic<bool> exist_ = false;
};

}  // namespace gemmet::detail::cpu
