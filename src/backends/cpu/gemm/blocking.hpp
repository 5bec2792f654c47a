#pragma once

// How the packed GEMM is cut among the threads, and for the caches.

#include "backends/cpu/gemm/gemm_form.hpp"
#include "backends/cpu/gemm/kernels/microkernel.hpp"

namespace gemmet::detail::cpu {

struct Blocking {
  /// A task is a rectangle of one C, for one thread.
  std::int64_t task_m;
  std::int64_t task_n;
  std::int64_t workers;
  /// A packed block of B is k by n, and stays in L2 while m rows of A pass it.
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  /// The rows of A that are packed at once, and those of C that are stored at once.
  std::int64_t pack_m;
  std::int64_t store_m;
  /// Whether B is the larger input of a task, and so the one to prefetch.
  bool streams_b;
  /// The estimated time of the slowest worker.
  double cycles;
};

/// Rows of A and C come in multiples of this, which every kernel's strips and transposes divide.
inline constexpr std::int64_t row_granule = 96;

Blocking choose_blocking(const MatmulProblem& problem, const GemmForm& form,
                         const Microkernel& kernel);

}  // namespace gemmet::detail::cpu
