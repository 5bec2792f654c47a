#pragma once

#include <atomic>
#include <cstdint>
#include <gemmet/context.hpp>
#include <list>
#include <map>
#include <optional>
#include <thread>
#include <tuple>
#include <vector>

#include "runtime/workspace.hpp"

namespace gemmet::detail {

/// A pool of Contexts for callers that have only a device and a stream. The CPU and each stream of
/// a GPU get as many Contexts as they have had concurrent calls.
///
/// It has no lock of its own, so that a caller that holds one already, such as Python's GIL, pays
/// for no other. The caller's lock must cover making and destroying a Lease, and `take_idle`. If
/// the process may fork, no other thread may hold that lock as it does: take it under a ForkGuard.
class StreamContexts {
  struct Idle {
    /// The most recently used comes first.
    std::list<Context> contexts;
    std::size_t workspace_bytes = 0;
    /// Whether it is in `reading_indices_`.
    bool reads_indices = false;
  };

 public:
  /// `on_new_stream` is called before a stream's first Context is made, to load libraries, say. It
  /// may release the caller's lock and take it again.
  explicit StreamContexts(void (*on_new_stream)(Device) = nullptr)
      : on_new_stream_(on_new_stream) {}

  /// Exclusive use of one Context. It must not outlive the pool.
  class Lease {
   public:
    /// Throws if any stream of the device has met an index out of range, as a graph reports that to
    /// the Context that was captured, wherever it is replayed.
    Lease(StreamContexts& owner, Device device, NativeStream stream);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    /// The Context, made now if none was idle. That can be slow, so call it outside the lock.
    Context& open();
    /// After `open`: takes all but small workspaces from `pool`, which must outlive the Lease.
    void set_workspace_pool(StreamPool& pool);

   private:
    StreamContexts& owner_;
    Idle& idle_;
    Device device_;
    NativeStream stream_;
    /// One Context, or none yet. Splicing a list's node allocates nothing.
    std::list<Context> held_;
  };

  /// For every Context, from its next `open` on. Until this is called, each follows GEMMET_TUNE.
  /// It needs no lock.
  void set_tuning(bool enabled);
  /// For every Context too, from its next `open` on.
  void set_batch_invariant(bool enabled) { is_batch_invariant_ = enabled; }
  bool is_batch_invariant() const { return is_batch_invariant_; }
  /// Removes the Contexts that are not leased, but for those that a graph reports to. Destroying
  /// them may synchronise a GPU, so do that outside the lock.
  std::list<Context> take_idle();

 private:
  using StreamId = std::tuple<DeviceKind, int, std::uintptr_t, std::thread::id>;

  Idle& idle_for(Device device, NativeStream stream);

  void (*on_new_stream_)(Device);
  /// Entries are never erased, as Leases refer to them.
  std::map<StreamId, Idle> idle_;
  /// The streams on which a kernel has read indices. It has room for all, so a Lease can end.
  std::vector<const Idle*> reading_indices_;
  std::atomic<std::optional<bool>> wanted_tuning_;
  std::atomic<bool> has_tuned_ = false;
  std::atomic<bool> is_batch_invariant_ = false;
};

}  // namespace gemmet::detail
