#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

namespace gemmet::detail::cpu {

/// Calls `body(begin, end)` on ranges that cover 0 to `count`, on several threads if the work
/// repays waking them. `cost` is roughly how many elements one index touches. `body` must not
/// throw.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t cost, const Body& body) {
  constexpr double least_per_thread = 1 << 15;
  const double wanted = static_cast<double>(count) * static_cast<double>(cost) / least_per_thread;
  if (wanted < 2 || count < 2 || omp_in_parallel() != 0) {
    body(std::int64_t{0}, count);
    return;
  }
  // The whole team is started, since OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel
  {
    const auto parts = static_cast<std::int64_t>(std::min<double>(wanted, omp_get_num_threads()));
    const std::int64_t part = omp_get_thread_num();
    const auto start_of = [&](std::int64_t index) {
      return (index * (count / parts)) + std::min(index, count % parts);
    };
    if (part < parts) body(start_of(part), start_of(part + 1));
  }
}

}  // namespace gemmet::detail::cpu
