#pragma once

#include <gemmet/tuning.hpp>
#include <memory>

#include "plan/backend.hpp"
#include "runtime/memory.hpp"
#include "tune/store.hpp"

namespace gemmet::detail {

/// How one Context gets a plan that is not cached: from its store, by measuring, or by rule.
class Chooser {
 public:
  /// Reads the environment. The store is opened only when a plan needs it.
  Chooser(const Backend& backend, Queue& queue, std::shared_ptr<MemorySource> memory,
          const TuningOptions& options);

  bool is_tuning() const { return is_tuning_; }
  void set_tuning(bool enabled);

  /// Plans are cached by this, so that Contexts with different stores keep theirs apart.
  /// It is 0 for one that has no store and has never tuned.
  std::uint32_t store_id() { return store_ || !wants_store_ ? store_id_ : open_store(); }

  /// The device is current, and nothing is being captured. Throws Unsupported if there is no plan.
  PlanPtr choose(const Problem& problem, bool tunes);

 private:
  std::uint32_t open_store();
  void report(Warnings& warnings) const;
  PlanPtr from_store(const Problem& problem, const std::optional<StoredChoice>& entry,
                     std::string& note) const;
  PlanPtr measure(const Problem& problem, const StoreKey& key, const PlanPtr& by_rule,
                  std::string& note);

  const Backend& backend_;
  Queue& queue_;
  std::shared_ptr<MemorySource> memory_;
  std::string path_;
  bool is_read_only_;
  double budget_seconds_;
  std::function<void(std::string_view)> on_warning_;
  bool is_tuning_ = false;
  bool wants_store_;
  std::shared_ptr<Store> store_;
  std::uint32_t store_id_ = 0;
  /// The tuner's own, so that it never touches the caller's stream.
  std::unique_ptr<Queue> tuning_queue_;
};

/// For a plan that was not measured in this process, it asks each candidate what it would offer.
Explanation explain(const Backend& backend, const Problem& problem, const Plan& plan);

}  // namespace gemmet::detail
