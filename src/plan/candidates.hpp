#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/device_traits.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail {

class Planner;

/// One way that a back end runs the problems of a family.
template <class P>
struct CandidateFor {
  /// Tuning stores hold it, so it never changes.
  std::string_view name;
  /// Whether to try it in its turn. Candidates whose rule says no come after all the others.
  bool (*rule)(const P&, const DeviceTraits&);
  Offer (*make)(const P&, const Planner&);
  /// For one with several plans: the names by which `make` gives those after its first.
  std::vector<std::string> (*variants)(const P&, const Planner&) = nullptr;
  /// For one that can be slow to plan or to run: roughly how long the tuner needs to try it.
  double (*least_seconds)(const P&) = nullptr;
};

inline constexpr auto always = [](const auto& /*problem*/, const DeviceTraits& /*device*/) {
  return true;
};
inline constexpr auto fallback = [](const auto& /*problem*/, const DeviceTraits& /*device*/) {
  return false;
};

/// The same for generic code. It is handed only problems of its own family.
struct Candidate {
  std::string_view name;
  std::function<bool(const Problem&, const DeviceTraits&)> rule;
  std::function<Offer(const Problem&, const Planner&)> make;
  /// These two may be empty.
  std::function<std::vector<std::string>(const Problem&, const Planner&)> variants;
  std::function<double(const Problem&)> least_seconds;
};

/// The problems that a list of candidates is for, by whether they are batch-invariant.
enum class Serves : std::uint8_t {
  usual,
  /// All the list's plans give a row the same bits, whatever the batch, strides and alignment.
  invariant,
  both,
};

/// A back end's candidates, to which each of its family folders adds its own.
class CandidateTable {
 public:
  template <class P>
  void add(std::initializer_list<CandidateFor<P>> candidates, Serves serves = Serves::usual) {
    add<P>(nullptr, candidates, serves);
  }

  /// Only for the problems that `covers` accepts. The first list that covers a problem is used.
  template <class P>
  void add(bool (*covers)(const P&), std::initializer_list<CandidateFor<P>> candidates,
           Serves serves = Serves::usual) {
    List list{&P::declared_family, serves, erased(covers), {}};
    for (const CandidateFor<P>& one : candidates) {
      list.candidates.push_back({one.name, erased(one.rule), erased(one.make), erased(one.variants),
                                 erased(one.least_seconds)});
    }
    lists_.push_back(std::move(list));
  }

  /// Empty if the back end lacks the family.
  std::span<const Candidate> find(const Problem& problem) const {
    const Serves other = problem.batch_invariant ? Serves::usual : Serves::invariant;
    for (const List& list : lists_) {
      if (list.family == &problem.family() && list.serves != other &&
          (!list.covers || list.covers(problem))) {
        return list.candidates;
      }
    }
    return {};
  }

 private:
  struct List {
    const Family* family;
    Serves serves;
    std::function<bool(const Problem&)> covers;
    std::vector<Candidate> candidates;
  };

  template <class Result, class P, class... Rest>
  static std::function<Result(const Problem&, Rest...)> erased(Result (*typed)(const P&, Rest...)) {
    if (typed == nullptr) return nullptr;
    return [typed](const Problem& problem, Rest... rest) {
      return typed(static_cast<const P&>(problem), rest...);
    };
  }

  std::vector<List> lists_;
};

}  // namespace gemmet::detail
