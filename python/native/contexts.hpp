#pragma once

// The Contexts that Python's calls run on.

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
  /// Null for the CPU.
  Shared* shared_;
  nb::gil_scoped_release released_;
  std::unique_lock<std::mutex> lock_;
  Context* context_ = nullptr;
};

/// For every Context, from its next call on.
void set_tuning(bool enabled);

}  // namespace gemmet::python
