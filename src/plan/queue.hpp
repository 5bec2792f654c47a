#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <gemmet/context.hpp>
#include <memory>
#include <string_view>
#include <unordered_set>

namespace gemmet::detail {

/// A point in some queue: on a GPU, an event.
class Marker {
 public:
  Marker() = default;
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;
  virtual ~Marker() = default;

  /// Blocks the host until the point has passed.
  virtual void synchronize() const = 0;
};

/// What a graph keeps alive.
using Retained = std::unordered_set<std::shared_ptr<const void>>;

/// A back end's side of a Context: its stream, and the vendors' handles that it has on loan.
/// Every call is made with the device current.
class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  virtual NativeStream stream() const = 0;
  virtual void set_stream(NativeStream stream) = 0;

  /// Called before each batch of work. Returns whether that work will be captured.
  virtual bool begin_work() = 0;
  /// Called after it. The handles that plans took go back to the device's pool.
  virtual void end_work() noexcept {}
  /// Throws, once, if work that has run since the last check met an index out of range.
  virtual void check_indices() {}
  /// Who may make such a report: nobody before a plan reads indices, then the queue's own work, and
  /// also the graphs that were captured from it, while they live.
  enum class IndexReporters : std::uint8_t { none, queue, graphs };
  virtual IndexReporters index_reporters() const { return IndexReporters::none; }
  /// Enqueues a copy of bytes to, from or within the device.
  virtual void transfer(void* destination, const void* source, std::size_t bytes) = 0;
  /// Null when all work so far is done.
  virtual std::shared_ptr<const Marker> record() = 0;
  virtual void wait(const Marker& marker) = 0;
  /// Returns a function that enqueues what `work` does, as cheaply as the device allows.
  virtual std::function<void()> capture(std::function<void()> work) { return work; }
  /// Returns a function that does what `work` enqueues, waits, and gives the device's seconds.
  virtual std::function<double()> timed(std::function<void()> work) = 0;

  /// Of the capture in progress. All its streams have the same, and no other capture has.
  virtual std::uint64_t capture_id() const { return 0; }
  /// Attaches a user object to that capture's graph. The driver calls `notify(data)` once the graph
  /// and its executables are destroyed and idle, on a thread that may not call the vendor. It is
  /// called too if this throws.
  virtual void on_graph_end(void (*notify)(void*), void* data) { notify(data); }
  /// Calls `work` in relaxed capture mode, in which it may allocate, and wait for other streams.
  virtual void relaxed(const std::function<void()>& work) { work(); }
  /// Adds the handles that plans have taken for captured work.
  virtual void retain_handles(Retained& /*retained*/) {}

  // A Tensor may be dropped on any thread, so these two may run beside all but set_stream.
  virtual bool is_capturing() const = 0;
  virtual void synchronize() const = 0;
};

/// Refuses an action, such as "allocate", that would invalidate a stream capture.
[[noreturn]] void throw_under_capture(std::string_view action);

}  // namespace gemmet::detail
