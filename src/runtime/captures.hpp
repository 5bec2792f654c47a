#pragma once

// All that a captured call writes to belongs to its graph. So graphs replay beside each other and
// beside ordinary calls, and outlive the Context and the plan cache.

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/workspace.hpp"

namespace gemmet::detail {

/// What a graph holds for one Context's calls on one of its streams. Those run in order, and so
/// share one workspace and one counter.
class CaptureState {
 public:
  /// At least `bytes`, which is within `limit`. `ordinary` is the Context's own workspace.
  std::byte* workspace(const Backend& backend, Queue& queue, Workspace& ordinary, std::size_t bytes,
                       std::size_t limit);
  /// The zeroed word of Resources::counter.
  std::byte* counter(const Backend& backend);
  /// Kernel nodes may point into a plan, and into the handles that the queue has taken for it.
  void retain(const PlanPtr& plan, Queue& queue);

 private:
  Retained retained_;
  /// The last is the largest. Earlier nodes still point into the others.
  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::size_t size_ = 0;
  std::shared_ptr<std::byte> counter_;
};

/// The captures that a Context has had a part in. It owns none of their state.
class Captures {
 public:
  using Owned = std::vector<std::shared_ptr<CaptureState>>;

  /// For the capture that the queue's stream is in.
  CaptureState& current(const Backend& backend, Queue& queue);

  /// While it lives, new state goes to a caller that will own the graph's only executable, rather
  /// than to the driver, which would report its end only some time later.
  class Adoption {
   public:
    Adoption(Captures& captures, Owned& owned) : captures_(captures) { captures.owner_ = &owned; }
    Adoption(const Adoption&) = delete;
    Adoption& operator=(const Adoption&) = delete;
    ~Adoption() { captures_.owner_ = nullptr; }

   private:
    Captures& captures_;
  };

 private:
  struct Entry {
    std::uint64_t id;
    NativeStream stream;
    std::weak_ptr<CaptureState> state;
  };
  std::vector<Entry> entries_;
  Owned* owner_ = nullptr;
};

}  // namespace gemmet::detail
