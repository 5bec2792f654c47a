#pragma once

#include <atomic>
#include <cfenv>

#include "backends/cpu/lines.hpp"
#include "backends/cpu/parallel.hpp"
#include "plan/plan.hpp"
#include "plan/pooling.hpp"

namespace gemmet::detail::cpu {

/// The sum of a window can overflow though its average cannot. The processor's overflow flag tells
/// of that at no cost to the loops, and the averages are then taken again in long double.
class OverflowGuard {
 public:
  explicit OverflowGuard(const Problem& problem);

  /// `parallel_for` over a pooling's work.
  template <class Body>
  void run(const Arguments& arguments, std::int64_t count, std::int64_t cost,
           const Body& body) const {
    if (!averages_) return parallel_for(count, cost, body);
    std::atomic<bool> overflowed = false;
    parallel_for(count, cost, [&](std::int64_t begin, std::int64_t end) {
      // The flag is the thread's own, and may be up from earlier work of the caller's.
      std::fexcept_t earlier{};
      const bool was_up = std::fetestexcept(FE_OVERFLOW) != 0;
      if (was_up) {
        std::fegetexceptflag(&earlier, FE_OVERFLOW);
        std::feclearexcept(FE_OVERFLOW);
      }
      body(begin, end);
      if (std::fetestexcept(FE_OVERFLOW) != 0) overflowed = true;
      if (was_up) std::fesetexceptflag(&earlier, FE_OVERFLOW);
    });
    if (overflowed) average_again(arguments);
  }

 private:
  void average_again(const Arguments& arguments) const;
  double mean_of(const std::byte* plane, const Dims& index) const;

  bool averages_;
  Pooling pooling_;
  DType dtype_;
  Widen read_;
  Narrow write_;
};

}  // namespace gemmet::detail::cpu
