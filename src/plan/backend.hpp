#pragma once

#include <gemmet/allocator.hpp>
#include <gemmet/device.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "plan/cache.hpp"
#include "plan/candidates.hpp"
#include "plan/deferred_frees.hpp"
#include "plan/handle_pool.hpp"
#include "plan/plan.hpp"
#include "plan/queue.hpp"

namespace gemmet::detail {

/// One device. It is shared by all threads, and lives as long as the process.
class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  Device device() const { return device_; }
  const DeviceTraits& traits() const { return traits_; }
  /// In the order in which the planner tries them.
  std::span<const Candidate> candidates(const Problem& problem) const {
    return candidates_.find(problem);
  }
  PlanCache& cache() const { return cache_; }
  HandlePool& handles() const { return handles_; }
  DeferredFrees& deferred_frees() const { return deferred_frees_; }

  virtual std::unique_ptr<Queue> make_queue(std::optional<NativeStream> borrowed) const = 0;
  /// Unlike a user's, it waits for the device by itself before it frees a block.
  virtual std::shared_ptr<Allocator> default_allocator() const = 0;
  /// Frees what the device's libraries still hold for plans that are gone.
  virtual void release_caches() const {}

  /// Why no candidate can have a plan for a problem, where that is plain without asking them.
  virtual std::string lacks(const Problem& /*problem*/) const { return ""; }

  /// What tuned choices hold for: the hardware, and the libraries that a problem's plans may call.
  virtual std::string model() const { return traits_.name; }
  virtual std::string libraries_for(const Problem& /*problem*/) const { return ""; }
  /// The most that the tuner should ask for, where asking for too much is not simply refused.
  virtual std::size_t spare_bytes() const { return SIZE_MAX; }
  /// Two tuners on one device would disturb each other's timings.
  std::unique_lock<std::mutex> lock_for_timing() const { return std::unique_lock{timing_}; }

  /// Makes the device current on this thread, and returns what `leave` needs to undo that.
  virtual int enter() const { return 0; }
  virtual void leave(int /*previous*/) const noexcept {}

 protected:
  Backend(Device device, DeviceTraits traits, CandidateTable candidates)
      : device_(device), traits_(std::move(traits)), candidates_(std::move(candidates)) {}

  std::mutex& timing() const { return timing_; }

 private:
  Device device_;
  DeviceTraits traits_;
  CandidateTable candidates_;
  mutable PlanCache cache_;
  mutable HandlePool handles_;
  mutable DeferredFrees deferred_frees_;
  mutable std::mutex timing_;
};

/// Keeps a back end's device current.
class DeviceScope {
 public:
  explicit DeviceScope(const Backend& backend) : backend_(backend), previous_(backend.enter()) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { backend_.leave(previous_); }

 private:
  const Backend& backend_;
  int previous_;
};

}  // namespace gemmet::detail
