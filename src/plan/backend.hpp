#pragma once

#include <gemmet/allocator.hpp>
#include <gemmet/device.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/cache.hpp"
#include "plan/deferred_frees.hpp"
#include "plan/handle_pool.hpp"
#include "plan/plan.hpp"
#include "plan/queue.hpp"

namespace gemmet::detail {

class Planner;

/// What rules know of a device. The figures are rough: they only have to rank plans.
struct DeviceTraits {
  std::string name;
  double bytes_per_second = 0;
  /// Of a large, aligned 16-bit product.
  double operations_per_second = 0;
  /// What one more kernel costs, however little it does.
  double launch_seconds = 0;
  /// Whether any plan depends on its operands' alignment.
  bool needs_alignment = false;
  /// Whether kernels load whole vectors of a ragged input, and so some of the gaps in it.
  bool reads_gaps = false;
  /// Of the last level.
  std::size_t cache_bytes = 0;
  int multiprocessors = 1;
  /// An NVIDIA card's compute capability, as 90 for 9.0, and its largest thread-block cluster.
  int architecture = 0;
  int most_cluster_blocks = 1;
};

/// One row of a back end's table: a way to run one kind of Problem.
struct Candidate {
  Kind kind;
  std::string_view name;
  /// Whether to try this row in its turn. Rows that say no are tried after all that say yes.
  bool (*rule)(const Problem&, const DeviceTraits&);
  Offer (*make)(const Problem&, const Planner&);
  /// For a row with several plans: the names by which `make` gives those after its first.
  std::vector<std::string> (*variants)(const Problem&, const Planner&) = nullptr;
  /// For a row that can be slow to plan or to run: roughly how long the tuner needs to try it.
  double (*least_seconds)(const Problem&) = nullptr;
};

constexpr bool always(const Problem& /*problem*/, const DeviceTraits& /*device*/) { return true; }
constexpr bool way_back(const Problem& /*problem*/, const DeviceTraits& /*device*/) {
  return false;
}

/// One device. It is shared by all threads, and lives as long as the process.
class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  Device device() const { return device_; }
  const DeviceTraits& traits() const { return traits_; }
  std::span<const Candidate> candidates() const { return candidates_; }
  PlanCache& cache() const { return cache_; }
  HandlePool& handles() const { return handles_; }
  DeferredFrees& deferred_frees() const { return deferred_frees_; }

  virtual std::unique_ptr<Queue> make_queue(std::optional<NativeStream> borrowed) const = 0;
  /// Unlike a user's, it waits for the device by itself before it frees a block.
  virtual std::shared_ptr<Allocator> default_allocator() const = 0;
  /// Frees what the device's libraries still hold for plans that are gone.
  virtual void release_caches() const {}

  /// Why no row can have a plan for a problem, where that is plain without asking them.
  virtual std::string lacks(const Problem& /*problem*/) const { return ""; }

  /// What tuned choices hold for: the hardware, and the libraries that a kind of plan may call.
  virtual std::string model() const { return traits_.name; }
  virtual std::string libraries_for(Kind /*kind*/) const { return ""; }
  /// The most that the tuner should ask for, where asking for too much is not simply refused.
  virtual std::size_t spare_bytes() const { return SIZE_MAX; }
  /// Two tuners on one device would disturb each other's timings.
  std::unique_lock<std::mutex> lock_for_timing() const { return std::unique_lock{timing_}; }

  /// Makes the device current on this thread, and returns what `leave` needs to undo that.
  virtual int enter() const { return 0; }
  virtual void leave(int /*previous*/) const noexcept {}

 protected:
  Backend(Device device, DeviceTraits traits, std::span<const Candidate> candidates)
      : device_(device), traits_(std::move(traits)), candidates_(candidates) {}

  std::mutex& timing() const { return timing_; }

 private:
  Device device_;
  DeviceTraits traits_;
  std::span<const Candidate> candidates_;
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
