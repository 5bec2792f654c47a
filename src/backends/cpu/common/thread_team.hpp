#pragma once

// OpenMP gives each calling thread a team (a thread pool) of its own, and teams that run at once
// spin on each other's cores. So only one caller at a time starts a parallel region.

#include <chrono>
#include <optional>

#include "core/fork_guard.hpp"

namespace gemmet::detail::cpu {

/// The number of threads that all work is partitioned for: OMP_NUM_THREADS, or else the processors.
/// It ignores omp_set_num_threads, which PyTorch and other BLAS libraries call for themselves.
int thread_count();

/// Held while a parallel region runs. It is fair: callers get it in FIFO order.
class TeamLock {
 public:
  /// Waits for as long as it takes, or gives up after `timeout`.
  explicit TeamLock(std::optional<std::chrono::milliseconds> timeout = std::nullopt);
  TeamLock(const TeamLock&) = delete;
  TeamLock& operator=(const TeamLock&) = delete;
  ~TeamLock();

  explicit operator bool() const { return is_held_; }

  /// False where a parallel region would have only this thread.
  static bool is_needed();

 private:
  ForkGuard guard_;
  bool is_held_ = false;
};

}  // namespace gemmet::detail::cpu
