#include "backends/cpu/team.hpp"

#include <omp.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace gemmet::detail::cpu {
namespace {

/// Each has its own condition variable, so that a turn wakes one thread and not hundreds.
struct Waiter {
  std::condition_variable wake;
  bool has_turn = false;
  Waiter* next = nullptr;
};

std::mutex mutex;
bool is_taken = false;
Waiter* first_waiter = nullptr;
thread_local bool holds_turn = false;

/// The link that points to a waiter, or for null the end of the queue.
Waiter*& link_to(const Waiter* waiter) {
  Waiter** link = &first_waiter;
  while (*link != waiter) link = &(*link)->next;
  return *link;
}

bool take_turn(std::optional<std::chrono::milliseconds> patience) {
  std::unique_lock lock{mutex};
  if (!is_taken) return is_taken = true;
  if (patience == std::chrono::milliseconds::zero()) return false;
  Waiter waiter;
  link_to(nullptr) = &waiter;
  const auto has_turn = [&] { return waiter.has_turn; };
  if (!patience) {
    waiter.wake.wait(lock, has_turn);
  } else if (!waiter.wake.wait_for(lock, *patience, has_turn)) {
    link_to(&waiter) = waiter.next;
  }
  return waiter.has_turn;
}

/// Returns whether anyone was waiting.
bool pass_turn() {
  const std::lock_guard lock{mutex};
  Waiter* const next = first_waiter;
  is_taken = next != nullptr;
  if (next == nullptr) return false;
  first_waiter = next->next;
  next->has_turn = true;
  next->wake.notify_one();
  return true;
}

/// A team sleeps for as long as its caller lives. With hundreds of callers on a large machine,
/// those threads would pass the process's limit, and OpenMP then ends the process.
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

bool Turn::is_needed() { return thread_count() > 1 && !holds_turn && omp_in_parallel() == 0; }

Turn::Turn(std::optional<std::chrono::milliseconds> patience)
    : is_held_(is_needed() && take_turn(patience)) {
  if (is_held_) holds_turn = true;
}

Turn::~Turn() {
  if (!is_held_) return;
  holds_turn = false;
  thread_local IdleTeam team;
  team.keep_or_end(pass_turn());
}

}  // namespace gemmet::detail::cpu
