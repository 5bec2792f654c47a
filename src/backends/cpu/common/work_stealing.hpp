#pragma once

#include <array>
#include <atomic>

#include "backends/cpu/common/parallel.hpp"

namespace gemmet::detail::cpu {

/// Shares out tasks whose results do not depend on who runs them. A worker takes its own range in
/// order, which keeps its data in its cache from call to call, and then helps with the others'.
class WorkStealing {
 public:
  WorkStealing(std::int64_t tasks, std::int64_t workers)
      : range_count_(std::min<std::int64_t>(workers, most_ranges)) {
    for (std::int64_t range = 0; range < range_count_; ++range) {
      ranges_[range].next.store(tasks * range / range_count_, std::memory_order_relaxed);
      ranges_[range].end = tasks * (range + 1) / range_count_;
    }
  }

  /// Calls `body(task)` until no task is left.
  template <class Body>
  void work(std::int64_t worker, const Body& body) {
    for (std::int64_t turn = 0; turn < range_count_; ++turn) {
      auto& [next, end] = ranges_[(worker + turn) % range_count_];
      while (next.load(std::memory_order_relaxed) < end) {
        const std::int64_t task = next.fetch_add(1, std::memory_order_relaxed);
        if (task < end) body(task);
      }
    }
  }

 private:
  static constexpr std::int64_t most_ranges = 64;
  struct alignas(64) Range {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };

  std::int64_t range_count_;
  std::array<Range, most_ranges> ranges_;
};

}  // namespace gemmet::detail::cpu
