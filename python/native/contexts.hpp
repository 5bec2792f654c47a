#pragma once

// The Contexts that Python's calls run on.

#include <memory>
#include <mutex>

#include "common.hpp"

namespace gemmet::python {

/// While it lives, the GIL is released and a Context serves this thread alone.
///
/// Each thread has its own on the CPU. Each stream of a GPU has one that all threads share, and
/// that lives as long as the process, since a captured graph may hold its workspace.
class ContextLease {
 public:
  ContextLease(Device device, NativeStream stream);
  Context& context() const { return *context_; }

  struct Shared;

 private:
  struct Resume {
    void operator()(PyThreadState* thread) const {
      outliving_python([thread] { PyEval_RestoreThread(thread); });
    }
  };

  /// Null for the CPU.
  Shared* shared_;
  std::unique_ptr<PyThreadState, Resume> released_{PyEval_SaveThread()};
  std::unique_lock<std::mutex> lock_;
  Context* context_ = nullptr;
};

/// For every Context, from its next call on.
void set_tuning(bool enabled);

}  // namespace gemmet::python
