#pragma once

#include <functional>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <memory>

namespace gemmet {

/// A sequence of calls on one Context that is launched as a whole. On NVIDIA it is a CUDA graph,
/// which costs the host one call. Other devices make the calls again at each launch.
class GEMMET_API Graph {
 public:
  /// Does the work of `calls` once, which makes its plans, and then captures it, with a
  /// workspace that the Graph owns. `calls` must enqueue the same work every time, and not
  /// allocate, wait or launch a Graph. The Graph keeps it, and what it refers to must live while
  /// that is launched.
  Graph(Context& ctx, std::function<void()> calls);

  /// Enqueues the work again, on what its operands hold by then. `ctx` is the Context that the
  /// Graph was made with, on any stream.
  void launch(Context& ctx) const;

 private:
  std::weak_ptr<const void> owner_;
  std::function<void()> replay_;
};

}  // namespace gemmet
