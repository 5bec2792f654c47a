#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "plan/key.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail {

/// A map from Problem to Plan that threads share, bounded in plans and in bytes. The least recently
/// used plan goes first, but one that a Context has reused meanwhile gets a second chance.
class PlanCache {
 public:
  /// One plan's stay in the cache, which a Context consults without the lock.
  class Residence {
   public:
    bool is_current() const { return is_current_.load(std::memory_order_relaxed); }
    /// Notes a use, and returns is_current().
    bool renew() {
      // Loading first keeps the cache line shared among threads.
      if (!was_used_.load(std::memory_order_relaxed)) {
        was_used_.store(true, std::memory_order_relaxed);
      }
      return is_current();
    }

   private:
    friend class PlanCache;
    std::atomic<bool> is_current_ = true;
    std::atomic<bool> was_used_ = false;
  };

  /// Null on a miss. It does not allocate.
  PlanPtr find(const Problem& problem);
  /// Returns the plan that the cache holds afterwards: another thread's, if that came first. A plan
  /// with an explanation takes the place of one without.
  PlanPtr insert(const Problem& problem, PlanPtr plan);
  /// Null unless the cache holds this plan for the problem.
  std::shared_ptr<Residence> residence(const Problem& problem, const Plan& plan);

  /// How many plans have come so far, and how many have left.
  std::uint64_t insertions() const { return insertions_.load(std::memory_order_relaxed); }
  std::uint64_t evictions() const { return evictions_.load(std::memory_order_relaxed); }
  std::size_t size() const;
  void set_capacity(std::size_t plans);
  void set_most_bytes(std::size_t bytes);
  void clear();

 private:
  /// Hashed before the lock is taken.
  struct Lookup {
    std::span<const std::uint64_t> words;
    std::size_t hash;
    bool operator==(const Lookup& other) const { return std::ranges::equal(words, other.words); }
  };
  struct LookupHash {
    std::size_t operator()(const Lookup& lookup) const noexcept { return lookup.hash; }
  };

  struct Entry {
    std::vector<std::uint64_t> words;
    std::size_t hash;
    PlanPtr plan;
    std::size_t bytes;
    /// Null until a Context asks for it.
    std::shared_ptr<Residence> residence = nullptr;
  };
  using Entries = std::list<Entry>;

  /// Plans are moved to `evicted`, so that vendors' destructors run outside the lock.
  void evict(Entries::iterator entry, Entries& evicted);
  /// A plan that has just come, `fresh`, gets a second chance too.
  void trim(std::size_t plans, Entries& evicted, const Entry* fresh = nullptr);

  mutable std::mutex mutex_;
  Entries newest_first_;
  std::unordered_map<Lookup, Entries::iterator, LookupHash> index_;
  std::size_t capacity_ = 4096;
  std::size_t most_bytes_ = std::size_t{128} << 20U;
  std::size_t bytes_ = 0;
  std::atomic<std::uint64_t> insertions_ = 0;
  std::atomic<std::uint64_t> evictions_ = 0;
};

}  // namespace gemmet::detail
