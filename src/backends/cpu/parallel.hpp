#pragma once

// Work is cut into parts by its size and thread_count() alone. Which threads then run the parts
// depends on the host's settings and on other callers, and changes no bit.

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "backends/cpu/team.hpp"

namespace gemmet::detail::cpu {

/// Calls `body(part)` for each of `parts`, which are at most thread_count(). It must not throw.
template <class Body>
void for_each_part(std::int64_t parts, const Body& body) {
  using std::chrono::milliseconds;
  const int threads =
      parts > 1 && Turn::is_needed() ? std::min(thread_count(), omp_get_max_threads()) : 1;
  for (std::int64_t first = 0; first < parts; ++first) {
    if (threads > 1 && first + 1 < parts) {
      // Work that fills a team waits a little for its turn. Behind a long call or a crowd, the
      // caller does a part itself and asks again.
      const bool waits = first == 0 && parts >= threads;
      if (const Turn turn{milliseconds{waits ? 20 : 0}}) {
        // The whole team is started, since OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1) num_threads(threads)
        for (std::int64_t part = first; part < parts; ++part) body(part);
        return;
      }
    }
    body(first);
  }
}

/// Calls `body(begin, end)` on `parts` nearly equal ranges that cover 0 to `count`.
template <class Body>
void for_each_range(std::int64_t count, std::int64_t parts, const Body& body) {
  if (parts < 2) return body(std::int64_t{0}, count);
  const auto start_of = [&](std::int64_t part) {
    return (part * (count / parts)) + std::min(part, count % parts);
  };
  for_each_part(parts, [&](std::int64_t part) { body(start_of(part), start_of(part + 1)); });
}

/// The same, on as many threads as the work repays waking. `cost` is roughly how many elements one
/// index touches.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t cost, const Body& body) {
  constexpr double least_per_thread = 1 << 15;
  const double wanted = static_cast<double>(count) * static_cast<double>(cost) / least_per_thread;
  const auto parts =
      wanted < 2 ? 1 : static_cast<std::int64_t>(std::min<double>(wanted, thread_count()));
  for_each_range(count, std::min(count, parts), body);
}

}  // namespace gemmet::detail::cpu
