#pragma once

// The fast path: a repeated call is not reduced to a Problem again, and takes no lock.

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plan/cache.hpp"
#include "plan/key.hpp"

namespace gemmet::detail {

/// Turns a call's arguments into its problem's, where the two differ. It is mostly empty.
using Rebind = std::function<void(AnyArguments&)>;

struct RecentPlan {
  std::vector<std::uint64_t> words;
  const char* operation;
  PlanPtr plan;
  Rebind rebind;
  std::shared_ptr<PlanCache::Residence> residence;
  /// Since room was last made.
  mutable bool was_found = false;
};

/// One Context's plans, by the key of the call as it was passed. An entry holds for as long as the
/// shared cache keeps its plan.
class RecentPlans {
 public:
  /// Null on a miss.
  const RecentPlan* find(const Key& key) const {
    const auto found = entries_.find(key.hash());
    if (found == entries_.end()) return nullptr;
    const RecentPlan& entry = found->second;
    if (!std::ranges::equal(entry.words, key.words()) || !entry.residence->renew()) return nullptr;
    entry.was_found = true;
    return &entry;
  }

  /// When it is half full, a call has to come twice. So shapes that never repeat cost nothing here.
  bool admits_new_plans() const { return entries_.size() < most_entries / 2; }

  /// `evictions` is the shared cache's count, which bounds how many entries are stale.
  void insert(std::uint64_t hash, RecentPlan entry, std::uint64_t evictions) {
    // A stale entry keeps its evicted plan alive, but a sweep visits every entry.
    if (evictions - swept_at_ > entries_.size() / 8) {
      std::erase_if(entries_, [](const auto& one) { return !one.second.residence->is_current(); });
      swept_at_ = evictions;
    }
    // The entries in use stay, unless there is nothing else.
    while (entries_.size() >= most_entries) {
      std::erase_if(entries_,
                    [](const auto& one) { return !std::exchange(one.second.was_found, false); });
    }
    entries_.insert_or_assign(hash, std::move(entry));
  }

  void clear() { entries_.clear(); }

 private:
  static constexpr std::size_t most_entries = 512;
  std::unordered_map<std::uint64_t, RecentPlan> entries_;
  std::uint64_t swept_at_ = 0;
};

}  // namespace gemmet::detail
