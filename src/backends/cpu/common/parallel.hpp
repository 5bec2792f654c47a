#pragma once

// Work is cut into chunks by its size and thread_count() alone. Which threads run the chunks
// depends on the host's settings and on other callers, and never changes a result.

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "backends/cpu/common/stall_watch.hpp"
#include "backends/cpu/common/thread_team.hpp"

namespace gemmet::detail::cpu {

/// Calls `body(chunk)` for each of `chunks`, which are at most thread_count(). It must not throw.
template <class Body>
void parallel_chunks(std::int64_t chunks, const Body& body, Length length = Length::unknown) {
  using std::chrono::milliseconds;
  const bool wants_team = chunks > 1 && TeamLock::is_needed() &&
                          (length != Length::brief || !StallWatch::team_is_stalling());
  const int threads = wants_team ? std::min(thread_count(), omp_get_max_threads()) : 1;
  for (std::int64_t first = 0; first < chunks; ++first) {
    if (threads > 1 && first + 1 < chunks) {
      // Work that fills a team waits a little for the lock. Behind a long call or many waiters, the
      // caller runs a chunk itself and tries again.
      const bool waits = first == 0 && chunks >= threads;
      if (const TeamLock lock{milliseconds{waits ? 20 : 0}}) {
        StallWatch watch{length, chunks - first};
        // The whole team is started, since OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1) num_threads(threads)
        for (std::int64_t chunk = first; chunk < chunks; ++chunk) {
          if (chunk == first) watch.begin_own_chunk();
          body(chunk);
          if (chunk == first) watch.end_own_chunk();
        }
        return;
      }
    }
    body(first);
  }
}

/// Calls `body(begin, end)` on `chunks` nearly equal ranges that cover 0 to `count`.
template <class Body>
void parallel_ranges(std::int64_t count, std::int64_t chunks, const Body& body,
                     Length length = Length::unknown) {
  if (chunks < 2) return body(std::int64_t{0}, count);
  const auto start_of = [&](std::int64_t chunk) {
    return (chunk * (count / chunks)) + std::min(chunk, count % chunks);
  };
  parallel_chunks(
      chunks, [&](std::int64_t chunk) { body(start_of(chunk), start_of(chunk + 1)); }, length);
}

/// The same, on as many threads as are worth waking. `cost` is roughly how many elements one
/// index touches.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t cost, const Body& body) {
  constexpr double least_per_thread = 1 << 15;
  const double elements = static_cast<double>(count) * static_cast<double>(cost);
  const double wanted = elements / least_per_thread;
  const auto chunks =
      wanted < 2 ? 1 : static_cast<std::int64_t>(std::min<double>(wanted, thread_count()));
  parallel_ranges(count, std::min(count, chunks), body, length_of(4 * elements));
}

}  // namespace gemmet::detail::cpu
