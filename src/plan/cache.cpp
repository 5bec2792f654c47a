#include "plan/cache.hpp"

#include <iterator>
#include <utility>

#include "core/fork_guard.hpp"

namespace gemmet::detail {

PlanPtr PlanCache::find(const Problem& problem) {
  const Key key{problem};
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
  return found->second->plan;
}

PlanPtr PlanCache::insert(const Problem& problem, PlanPtr plan) {
  Entries outside;
  outside.push_back({problem, plan, sizeof(Entry) + plan->held_bytes()});
  const Key key{outside.front().problem};
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  const auto [position, is_new] = index_.emplace(key, outside.begin());
  if (!is_new) {
    Entry& held = *position->second;
    if (plan->explanation() == nullptr || held.plan->explanation() != nullptr) return held.plan;
    held.plan.swap(outside.front().plan);
    bytes_ -= std::exchange(held.bytes, outside.front().bytes);
    bytes_ += held.bytes;
    trim(capacity_, outside);
    return plan;
  }
  bytes_ += outside.front().bytes;
  newest_first_.splice(newest_first_.begin(), outside);
  trim(capacity_, outside);
  return plan;
}

std::size_t PlanCache::size() const {
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  return newest_first_.size();
}

void PlanCache::set_capacity(std::size_t plans) {
  Entries evicted;
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  capacity_ = plans;
  trim(plans, evicted);
}

void PlanCache::set_most_bytes(std::size_t bytes) {
  Entries evicted;
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  most_bytes_ = bytes;
  trim(capacity_, evicted);
}

void PlanCache::clear() {
  Entries evicted;
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  trim(0, evicted);
}

void PlanCache::trim(std::size_t plans, Entries& evicted) {
  ++revision_;
  while (newest_first_.size() > plans || bytes_ > most_bytes_) {
    bytes_ -= newest_first_.back().bytes;
    index_.erase(Key{newest_first_.back().problem});
    evicted.splice(evicted.end(), newest_first_, std::prev(newest_first_.end()));
  }
}

}  // namespace gemmet::detail
