#include "core/fork_guard.hpp"

#include <omp.h>
#include <pthread.h>

namespace gemmet::detail {
namespace {

// Guards are readers and `fork` is the writer, which a stream of calls must not starve.
pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
thread_local int depth = 0;
/// False for a `fork` from a signal handler under a guard, which would wait for itself.
thread_local bool has_closed_gate = false;

// Closing counts as a guard, so that other handlers of the same `fork` may call gemmet.
void close_gate() {
  has_closed_gate = depth++ == 0;
  if (has_closed_gate) pthread_rwlock_wrlock(&gate);
}

void open_in_parent() {
  --depth;
  if (has_closed_gate) pthread_rwlock_unlock(&gate);
}

/// The lock knows its writer by a thread id that the child lacks, and counts the parent's waiters.
void open_in_child() {
  --depth;
  if (has_closed_gate) gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

// At load time, since a `fork` could interrupt a registration on first use.
[[maybe_unused]] const int registered = [] {
  // The newest handler runs first. LLVM's OpenMP registers one on its first call, and that one
  // takes a lock which guarded work needs in order to finish.
  [[maybe_unused]] const volatile int first_call = omp_get_dynamic();
  return pthread_atfork(close_gate, open_in_parent, open_in_child);
}();

}  // namespace

ForkGuard::ForkGuard() noexcept {
  if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

ForkGuard::~ForkGuard() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

}  // namespace gemmet::detail
