#include "plan/cache.hpp"

#include <iterator>
#include <utility>

#include "core/fork_guard.hpp"

namespace gemmet::detail {

PlanPtr PlanCache::find(const Problem& problem) {
  const Key key{problem};
  const Lookup lookup{key.words(), key.hash()};
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  const auto found = index_.find(lookup);
  if (found == index_.end()) return nullptr;
  newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
  return found->second->plan;
}

PlanPtr PlanCache::insert(const Problem& problem, PlanPtr plan) {
  const Key key{problem};
  Entries outside;
  outside.push_back({{key.words().begin(), key.words().end()},
                     key.hash(),
                     plan,
                     sizeof(Entry) + key.words().size_bytes() + plan->held_bytes()});
  const auto entry = outside.begin();
  const Lookup lookup{entry->words, entry->hash};
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  if (const auto found = index_.find(lookup); found != index_.end()) {
    const PlanPtr& held = found->second->plan;
    if (plan->explanation() == nullptr || held->explanation() != nullptr) return held;
    evict(found->second, outside);
  }
  index_.emplace(lookup, entry);
  bytes_ += entry->bytes;
  ++insertions_;
  newest_first_.splice(newest_first_.begin(), outside, entry);
  trim(capacity_, outside, &*entry);
  return plan;
}

std::shared_ptr<PlanCache::Residence> PlanCache::residence(const Problem& problem,
                                                           const Plan& plan) {
  const Key key{problem};
  const Lookup lookup{key.words(), key.hash()};
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  const auto found = index_.find(lookup);
  if (found == index_.end() || found->second->plan.get() != &plan) return nullptr;
  std::shared_ptr<Residence>& residence = found->second->residence;
  if (!residence) residence = std::make_shared<Residence>();
  return residence;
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

void PlanCache::evict(Entries::iterator entry, Entries& evicted) {
  if (entry->residence) entry->residence->is_current_.store(false, std::memory_order_relaxed);
  ++evictions_;
  bytes_ -= entry->bytes;
  index_.erase({entry->words, entry->hash});
  evicted.splice(evicted.end(), newest_first_, entry);
}

void PlanCache::trim(std::size_t plans, Entries& evicted, const Entry* fresh) {
  std::size_t chances = newest_first_.size();
  while (newest_first_.size() > plans || bytes_ > most_bytes_) {
    const auto oldest = std::prev(newest_first_.end());
    const bool was_used = oldest->residence &&
                          oldest->residence->was_used_.exchange(false, std::memory_order_relaxed);
    if (chances > 0 && (was_used || &*oldest == fresh)) {
      --chances;
      newest_first_.splice(newest_first_.begin(), newest_first_, oldest);
    } else {
      evict(oldest, evicted);
    }
  }
}

}  // namespace gemmet::detail
