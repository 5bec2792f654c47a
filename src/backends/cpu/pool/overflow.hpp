#pragma once

#include <atomic>
#include <cfenv>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "families/pool.hpp"

namespace gemmet::detail::cpu {

/// The sum of a window can overflow though its average cannot. The FE_OVERFLOW flag shows that at
/// no cost to the loops, and the averages are then recomputed in long double.
class OverflowGuard {
 public:
  explicit OverflowGuard(const PoolProblem& problem);

  /// `parallel_for` over a pooling's work. Returns whether it then recomputed out.
  template <class Body>
  bool run(const PoolArguments& arguments, std::int64_t count, std::int64_t cost,
           const Body& body) const {
    if (!averages_) {
      parallel_for(count, cost, body);
      return false;
    }
    std::atomic<bool> overflowed = false;
    parallel_for(count, cost, [&](std::int64_t begin, std::int64_t end) {
      // The flag is per thread, and the caller's earlier work may have raised it.
      std::fexcept_t earlier{};
      const bool was_raised = std::fetestexcept(FE_OVERFLOW) != 0;
      if (was_raised) {
        std::fegetexceptflag(&earlier, FE_OVERFLOW);
        std::feclearexcept(FE_OVERFLOW);
      }
      body(begin, end);
      if (std::fetestexcept(FE_OVERFLOW) != 0) overflowed = true;
      if (was_raised) std::fesetexceptflag(&earlier, FE_OVERFLOW);
    });
    if (overflowed) average_again(arguments);
    return overflowed;
  }

 private:
  void average_again(const PoolArguments& arguments) const;
  double mean_of(const std::byte* plane, const Dims& index) const;

  bool averages_;
  Pooling pooling_;
  DType dtype_;
  LoadRow load_;
  StoreRow store_;
};

}  // namespace gemmet::detail::cpu
