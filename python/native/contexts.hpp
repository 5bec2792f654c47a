#pragma once

// The Contexts that Python's calls run on.

#include <list>
#include <memory>
#include <optional>

#include "common.hpp"
#include "scratch.hpp"

namespace gemmet::python {

/// While it lives, the GIL is released and a Context serves this call alone.
///
/// The CPU and each stream of a GPU have as many Contexts as they have had calls at once. One on a
/// GPU holds only kilobytes: larger scratch is the framework's, and its handles are the device's.
class ContextLease {
 public:
  /// `memory` is null for the CPU.
  ContextLease(Device device, NativeStream stream, const FrameworkMemory* memory);
  Context& context() { return loan_.held.front(); }

  struct Idle;

 private:
  /// Made and ended under the GIL, which guards the idle Contexts.
  struct Loan {
    Loan(Device device, NativeStream stream);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    Idle& idle;
    /// One Context, or none yet.
    std::list<Context> held;
    std::optional<FrameworkPool> pool;
  };

  struct Resume {
    void operator()(PyThreadState* thread) const {
      outliving_python([thread] { PyEval_RestoreThread(thread); });
    }
  };

  Loan loan_;
  std::unique_ptr<PyThreadState, Resume> released_{PyEval_SaveThread()};

  friend void release_memory();
};

/// For every Context, from its next call on.
void set_tuning(bool enabled);

/// Ends the idle Contexts, and frees all that the library holds beside them.
void release_memory();

}  // namespace gemmet::python
