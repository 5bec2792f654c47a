#pragma once

// OpenMP gives each calling thread a team of its own, and teams that run at once spin on each
// other's cores. So callers take turns.

#include <chrono>
#include <optional>

#include "core/fork_guard.hpp"

namespace gemmet::detail::cpu {

/// The number of threads that all work is cut for: OMP_NUM_THREADS, or else the processors. It
/// ignores omp_set_num_threads, which PyTorch and other BLAS libraries call for their own ends.
int thread_count();

/// The right to start a team. Callers get it in the order that they asked.
class Turn {
 public:
  /// Waits for as long as it takes, or gives up after `patience`.
  explicit Turn(std::optional<std::chrono::milliseconds> patience = std::nullopt);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  explicit operator bool() const { return is_held_; }

  /// False where a parallel region would have only this thread.
  static bool is_needed();

 private:
  ForkGuard guard_;
  bool is_held_ = false;
};

}  // namespace gemmet::detail::cpu
