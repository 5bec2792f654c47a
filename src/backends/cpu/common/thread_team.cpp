#include "backends/cpu/common/thread_team.hpp"

#include <omp.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace gemmet::detail::cpu {
namespace {

/// Each has its own condition variable, so that a release wakes one thread and not hundreds.
struct Waiter {
  std::condition_variable wake;
  bool owns_lock = false;
  Waiter* next = nullptr;
};

std::mutex mutex;
bool is_taken = false;
Waiter* first_waiter = nullptr;
thread_local bool is_lock_holder = false;

/// The link that points to a waiter, or for null the end of the queue.
Waiter*& link_to(const Waiter* waiter) {
  Waiter** link = &first_waiter;
  while (*link != waiter) link = &(*link)->next;
  return *link;
}

bool acquire(std::optional<std::chrono::milliseconds> timeout) {
  std::unique_lock lock{mutex};
  if (!is_taken) return is_taken = true;
  if (timeout == std::chrono::milliseconds::zero()) return false;
  Waiter waiter;
  link_to(nullptr) = &waiter;
  const auto owns_lock = [&] { return waiter.owns_lock; };
  if (!timeout) {
    waiter.wake.wait(lock, owns_lock);
  } else if (!waiter.wake.wait_for(lock, *timeout, owns_lock)) {
    link_to(&waiter) = waiter.next;
  }
  return waiter.owns_lock;
}

/// Hands the lock to the first waiter. Returns whether there was one.
bool release() {
  const std::lock_guard lock{mutex};
  Waiter* const next = first_waiter;
  is_taken = next != nullptr;
  if (next == nullptr) return false;
  first_waiter = next->next;
  next->owns_lock = true;
  next->wake.notify_one();
  return true;
}

/// An idle team's threads live as long as its caller does. With hundreds of callers on a large
/// machine, those threads would pass the process's limit, and OpenMP then ends the process.
class IdleTeam {
 public:
  IdleTeam() = default;
  IdleTeam(const IdleTeam&) = delete;
  IdleTeam& operator=(const IdleTeam&) = delete;
  ~IdleTeam() { all_threads -= threads_; }

  void keep_or_end(bool others_wait) {
    constexpr int most_kept = 512;
    if (threads_ != 0) return;
    if (others_wait && all_threads >= most_kept) {
      omp_pause_resource_all(omp_pause_soft);
      return;
    }
    threads_ = thread_count() - 1;
    all_threads += threads_;
  }

 private:
  static inline std::atomic<int> all_threads = 0;
  int threads_ = 0;
};

}  // namespace

int thread_count() {
  static const int count = [] {
    // omp_set_num_threads holds for the thread that called it, so a new one sees the default.
    int initial = 1;
    std::thread{[&] { initial = omp_get_max_threads(); }}.join();
    return initial;
  }();
  return count;
}

bool TeamLock::is_needed() {
  return thread_count() > 1 && !is_lock_holder && omp_in_parallel() == 0;
}

TeamLock::TeamLock(std::optional<std::chrono::milliseconds> timeout)
    : is_held_(is_needed() && acquire(timeout)) {
  if (is_held_) is_lock_holder = true;
}

TeamLock::~TeamLock() {
  if (!is_held_) return;
  is_lock_holder = false;
  thread_local IdleTeam team;
  team.keep_or_end(release());
}

}  // namespace gemmet::detail::cpu
