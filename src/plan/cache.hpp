#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <mutex>
#include <unordered_map>

#include "plan/plan.hpp"

namespace gemmet::detail {

/// A map from Problem to Plan that threads share, bounded in plans and in bytes. The plan unused
/// for longest goes first.
class PlanCache {
 public:
  /// Null on a miss. It does not allocate.
  PlanPtr find(const Problem& problem);
  /// Returns the plan that the cache holds afterwards: another thread's, if that came first. A plan
  /// with an explanation takes the place of one without.
  PlanPtr insert(const Problem& problem, PlanPtr plan);

  /// Changes whenever a plan comes or goes.
  std::uint64_t revision() const { return revision_.load(std::memory_order_relaxed); }
  std::size_t size() const;
  void set_capacity(std::size_t plans);
  void set_most_bytes(std::size_t bytes);
  void clear();

 private:
  struct Entry {
    Problem problem;
    PlanPtr plan;
    std::size_t bytes;
  };
  using Entries = std::list<Entry>;

  /// Hashed before the lock is taken.
  struct Key {
    explicit Key(const Problem& of) : problem(&of), hash(hash_of(of)) {}
    bool operator==(const Key& other) const { return *problem == *other.problem; }
    const Problem* problem;
    std::size_t hash;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const noexcept { return key.hash; }
  };

  /// Plans are moved to `evicted`, so that vendors' destructors run outside the lock.
  void trim(std::size_t plans, Entries& evicted);

  mutable std::mutex mutex_;
  Entries newest_first_;
  std::unordered_map<Key, Entries::iterator, KeyHash> index_;
  std::size_t capacity_ = 4096;
  std::size_t most_bytes_ = std::size_t{128} << 20U;
  std::size_t bytes_ = 0;
  std::atomic<std::uint64_t> revision_ = 0;
};

}  // namespace gemmet::detail
