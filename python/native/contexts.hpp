#pragma once

// The Contexts that Python's calls run on: a StreamContexts whose lock is the GIL. `os.fork` holds
// the GIL, so a child never sees that pool half changed.

#include <optional>

#include "common.hpp"
#include "runtime/stream_contexts.hpp"
#include "scratch.hpp"

namespace gemmet::python {

/// Releases the GIL for as long as it lives.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() {
    outliving_python([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

/// While it lives, the GIL is released and a Context serves this call alone. One on a GPU holds
/// only kilobytes: a larger workspace is the framework's, and its handles are the device's.
class ContextLease {
 public:
  /// `memory` is null for the CPU.
  ContextLease(Device device, NativeStream stream, const FrameworkMemory* memory);
  Context& context() const { return context_; }

 private:
  // In this order, the lease is made and destroyed under the GIL, and the pool outlives it.
  std::optional<FrameworkPool> pool_;
  detail::StreamContexts::Lease lease_;
  GilRelease released_;
  Context& context_;
};

/// For every Context, from its next call on.
void set_tuning(bool enabled);
void set_batch_invariant(bool enabled);
bool is_batch_invariant();

/// Destroys the idle Contexts, and frees all else that the library holds.
void release_memory();

}  // namespace gemmet::python
