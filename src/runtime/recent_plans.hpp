#pragma once

// A repeated call need not be reduced to a Problem again, nor take the shared cache's lock.

#include <algorithm>
#include <array>
#include <bit>
#include <gemmet/view.hpp>
#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace gemmet::detail {

/// All that decides a call's checks of shape and its plan, as it was passed.
class Signature {
 public:
  template <class Integer>
  void add(Integer value) {
    const auto word = static_cast<std::uint64_t>(value);
    words_[size_++] = word;
    sum_ = std::rotl(sum_, 11) + word;
  }

  /// The view may be null.
  void add_view(const ConstView* view) {
    if (view == nullptr) return add(0);
    const std::size_t alignment = std::min<std::size_t>(view->layout().alignment(), vector_bytes);
    add(alignment | (static_cast<unsigned>(view->dtype()) << 8U) |
        (static_cast<unsigned>(view->rank()) << 16U) | (view->is_conjugate() ? 1U << 24U : 0));
    for (int dim = 0; dim < view->rank(); ++dim) {
      add(view->shape()[dim]);
      add(view->strides()[dim]);
    }
  }

  std::span<const std::uint64_t> words() const { return {words_.data(), size_}; }
  std::uint64_t hash() const { return sum_ * 0x9e3779b97f4a7c15U; }

 private:
  static constexpr std::size_t most_option_words = 8;
  std::array<std::uint64_t, (all_slots.size() * (1 + (2 * max_rank))) + most_option_words> words_;
  std::size_t size_ = 0;
  std::uint64_t sum_ = 0;
};

/// One Context's last plans, by signature. An entry lasts for one revision of the shared cache,
/// so that the cache still sees which plans are in use before it drops any.
class RecentPlans {
 public:
  /// Null on a miss.
  const PlanPtr* find(const Signature& signature, std::uint64_t revision) const {
    const Entry& entry = entries_[index_of(signature)];
    return entry.revision == revision && std::ranges::equal(entry.words, signature.words())
               ? &entry.plan
               : nullptr;
  }

  void insert(const Signature& signature, std::uint64_t revision, PlanPtr plan) {
    Entry& entry = entries_[index_of(signature)];
    entry.words.assign(signature.words().begin(), signature.words().end());
    entry.revision = revision;
    entry.plan = std::move(plan);
  }

  void clear() { entries_ = {}; }

 private:
  struct Entry {
    std::uint64_t revision = 0;
    std::vector<std::uint64_t> words;
    PlanPtr plan;
  };

  static constexpr unsigned index_bits = 6;
  static std::size_t index_of(const Signature& signature) {
    return signature.hash() >> (64 - index_bits);
  }
  std::array<Entry, std::size_t{1} << index_bits> entries_;
};

}  // namespace gemmet::detail
