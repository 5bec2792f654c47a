#include "core/fork_guard.hpp"

#include <omp.h>
#include <pthread.h>

namespace gemmet::detail {
namespace {

// Guards are readers and `fork` is the writer, which a stream of calls must not starve.
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
thread_local int depth = 0;
/// False for a `fork` from a signal handler under a guard, which would wait for itself.
thread_local bool holds_write_lock = false;

// Holding the write lock counts as a guard, so that other handlers of the same `fork` may call
// gemmet.
void lock_before_fork() {
  holds_write_lock = depth++ == 0;
  if (holds_write_lock) pthread_rwlock_wrlock(&fork_lock);
}

void unlock_in_parent() {
  --depth;
  if (holds_write_lock) pthread_rwlock_unlock(&fork_lock);
}

/// The lock knows its writer by a thread id that the child lacks, and counts the parent's waiters.
void reset_in_child() {
  --depth;
  if (holds_write_lock) fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

// At load time, since a `fork` could interrupt a registration on first use.
[[maybe_unused]] const int registered = [] {
  // The newest handler runs first. LLVM's OpenMP registers one on its first call, and that one
  // takes a lock which guarded work needs in order to finish.
  [[maybe_unused]] const volatile int first_call = omp_get_dynamic();
  return pthread_atfork(lock_before_fork, unlock_in_parent, reset_in_child);
}();

}  // namespace

ForkGuard::ForkGuard() noexcept {
  if (depth++ == 0) pthread_rwlock_rdlock(&fork_lock);
}

ForkGuard::~ForkGuard() {
  if (--depth == 0) pthread_rwlock_unlock(&fork_lock);
}

}  // namespace gemmet::detail
